"""Whether a container that is passed to `jax.jit` holds only arrays and numbers, also after the observed steps."""

from typing import Any

import libcst as cst

from gapline.edits.callers import always, is_above_the_steps
from gapline.edits.containers import changes_within
from gapline.edits.model import Refusal
from gapline.edits.project import SETS_UP, functions_named
from gapline.edits.rewriting import Editing
from gapline.edits.syntax import alternatives, below
from gapline.edits.values import held_by
from gapline.libraries.jax.edits.whole_numbers import is_an_array

_GIVES_NUMBERS = ("jax", "optax", "math", "int", "float", "len")


def require_only_numbers(editing: Editing, tree: cst.CSTNode) -> None:
    """It may get a note later or with another option, such as the name of a checkpoint."""
    file, kind = editing.file, held_by(editing, tree).kind
    if kind not in ("collection", "tree") and (kind or not isinstance(tree, cst.Subscript)):
        return
    stores = [(own, each.node, value) for own, each in changes_within(editing, tree) for value in each.stored]
    values = file.values_of(tree) if isinstance(tree, cst.Name | cst.Attribute) else []
    stores += [(editing, each, each) for each in values if each and _entries(editing, each)]
    for own, node, value in stores:
        if not (_was_seen(own, node, value) or _is_of_numbers(own, value) or always(own, node, _ran_before_the_steps)):
            raise Refusal(f"{own.file.where(node)} may put into {file.code(tree)} what `jax.jit` cannot take")


def _ran_before_the_steps(editing: Editing, node: cst.CSTNode) -> bool | None:
    file = editing.file
    choices = (each for each in file.around(node) if isinstance(each, cst.If | cst.IfExp | cst.Try | cst.Match))
    if any("__name__" not in file.code(getattr(each, "test", each)) for each in choices):
        return False
    function = file.function_of(node)
    return (function and function.name.value in SETS_UP) or is_above_the_steps(editing, node) or None


def _was_seen(editing: Editing, store: cst.CSTNode, value: Any) -> bool:
    """Then what it stores is among what the tree was seen to hold."""
    file = editing.file
    ran = bool(editing.facts(store).visits) and not file.is_conditional(store, file.statement_of(store))
    return ran and len(alternatives(value)) == 1 and not _is_given(editing, value)


def _is_given(editing: Editing, value: Any) -> bool:
    """Another call may then give something else."""
    return isinstance(value, cst.Name) and editing.file.is_a_parameter(value)


def _entries(editing: Editing, node: cst.CSTNode) -> list[Any]:
    """Of a container that is written out, or the containers that it is joined from."""
    match node:
        case cst.Tuple() | cst.List() | cst.Dict():
            return [each.value for each in node.elements]
        case cst.Call() if editing.file.dotted(node) == "dict":
            return [each.value for each in node.args]
        case cst.BinaryOperation(left=left, right=right) if _entries(editing, left) or _entries(editing, right):
            return [left, right]
    return []


def _is_of_numbers(editing: Editing, node: Any, under: tuple[cst.CSTNode, ...] = ()) -> bool:
    """Surely an array, a number, None, or a tree of those."""
    if node is None or node in under:
        return node is not None
    file, held, under = editing.file, held_by(editing, node), (*under, node)
    if (held.leaves or held.is_a_number or held.kind in ("jax", "numpy")) and not _is_given(editing, node):
        return True
    parts: list[Any] = _entries(editing, node)
    match node:
        case cst.BaseNumber() | cst.Name(value="None" | "True" | "False") | cst.List() | cst.Dict() if not parts:
            return True
        case cst.BinaryOperation() | cst.Call() if is_an_array(editing, node):
            return True
        case cst.BinaryOperation(left=one, right=other) | cst.IfExp(body=one, orelse=other):
            parts = [one, other]
        case cst.UnaryOperation(expression=one) | cst.ListComp(elt=one):
            parts = [one]
        case cst.Subscript() | cst.DictComp():
            parts = [node.value]
        case cst.Name() | cst.Attribute():
            parts = [None] if _is_given(editing, node) else file.values_of(node)
        case cst.Call() if not parts:
            return _gives_numbers(editing, node, under)
    return bool(parts) and all(_is_of_numbers(editing, each, under) for each in parts)


def _gives_numbers(editing: Editing, call: cst.Call, under: tuple[cst.CSTNode, ...]) -> bool:
    if editing.file.dotted(call).partition(".")[0] in _GIVES_NUMBERS:
        return True
    called = functions_named(editing, editing.file.last_name(call.func))
    results = [(own, each.value) for own, function in called for each in below(function, cst.Return)]
    return bool(results) and all(_is_of_numbers(own, each, under) for own, each in results)
