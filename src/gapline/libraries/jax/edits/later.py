"""What may change after the observed steps: a container that a trace keeps, or one that is passed in."""

from collections.abc import Callable
from typing import Any

import libcst as cst

from gapline.edits.model import Refusal
from gapline.edits.project import editings_in_use, files_in_use, functions_named, module_of, require_unchanging_parts
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine
from gapline.edits.syntax import LOOPS, alternatives, below
from gapline.libraries.jax.edits.containers import changes_within
from gapline.libraries.jax.edits.values import held_by
from gapline.libraries.jax.edits.whole_numbers import is_an_array

_NEVER_CHANGED_IN_PLACE = ("int", "float", "text", "jax", "jitted", "pure")
_SETS_UP = ("__init__", "__post_init__", "setup")
_GIVES_NUMBERS = ("jax", "optax", "math", "int", "float", "len")


def require_constant_contents(editing: Editing, name: cst.Name, anchor: cst.CSTNode) -> None:
    """Of the variable, or of the last attribute that is read of it here."""
    file, read = editing.file, _last_attribute(editing, name)
    imported, own_modules = file.dotted(name), set(map(module_of, files_in_use(editing.evidence)))
    is_a_librarys = bool(imported) and own_modules.isdisjoint(imported.split("."))
    if is_a_librarys or held_by(editing, read).kind in _NEVER_CHANGED_IN_PLACE:
        return
    for own, (changed, _) in changes_within(editing, read):
        is_a_new_value = held_by(own, changed).kind in _NEVER_CHANGED_IN_PLACE
        if not (is_a_new_value or _always(own, changed, lambda own, node: _runs_without_a_trace(own, node, anchor))):
            raise Refusal(
                f"{own.file.where(changed)} may change {file.code(read)}, and a trace would keep it as it was"
            )


def require_constant_reads(editing: Editing, function: Any, anchor: cst.CSTNode) -> None:
    """An object's attribute is not traced, even if the object is a local, as in `for group in groups: group.rate`."""
    file = editing.file
    for name in filter(file.is_read_here, file.variables_in(function)):
        owner, held = file.owner(name), held_by(editing, name)
        if not (owner and file.is_in(owner, function)):
            require_constant_contents(editing, name, anchor)
        elif _last_attribute(editing, name) is not name and not (held.kind == "jax" or held.leaves):
            require_constant_contents(editing, name, anchor)
            if not any(isinstance(file.parent(each), cst.Param) for each in file.mentions(name)):
                require_unchanging_parts(editing, name, function)


def require_only_numbers(editing: Editing, tree: cst.CSTNode) -> None:
    """It may get a note later or with another option, such as the name of a checkpoint."""
    file, kind = editing.file, held_by(editing, tree).kind
    if kind not in ("collection", "tree") and (kind or not isinstance(tree, cst.Subscript)):
        return
    stores = [(own, each.node, value) for own, each in changes_within(editing, tree) for value in each.stored]
    values = file.values_of(tree) if isinstance(tree, cst.Name | cst.Attribute) else []
    stores += [(editing, each, each) for each in values if each and _entries(editing, each)]
    for own, node, value in stores:
        if not (_was_seen(own, node, value) or _is_of_numbers(own, value) or _always(own, node, _ran_before_the_steps)):
            raise Refusal(f"{own.file.where(node)} may put into {file.code(tree)} what `jax.jit` cannot take")


def _last_attribute(editing: Editing, name: cst.Name) -> cst.CSTNode:
    """`self.groups` of `self.groups[0].get("rate")`."""
    file, node = editing.file, editing.file.whole_path(name)
    while node is not name and not (isinstance(node, cst.Attribute) and not file.is_called(node)):
        node = node.value
    return node  # type: ignore[no-any-return]


def _always(
    editing: Editing,
    node: cst.CSTNode,
    holds: Callable[[Editing, cst.CSTNode], bool | None],
    under: tuple[str, ...] = (),
) -> bool:
    """Where `holds` cannot tell, it is asked of each call of the function around the node."""
    if (answer := holds(editing, node)) is not None:
        return answer
    function = editing.file.function_of(node)
    if not function or function.name.value in (*_SETS_UP, *under):
        return bool(function)
    name, calls = function.name.value, []
    for own in editings_in_use(editing, rf"\b{name}\b"):
        paths = (own.file.with_its_owner(each) for each in below(own.file.module, cst.Name) if each.value == name)
        calls += [(own, e) for e in paths if not isinstance(own.file.parent(e), cst.FunctionDef | cst.ImportAlias)]
    return bool(calls) and all(own.file.is_called(e) and _always(own, e, holds, (*under, name)) for own, e in calls)


def _runs_without_a_trace(editing: Editing, node: cst.CSTNode, anchor: cst.CSTNode) -> bool | None:
    """A function that is defined just before its loop is traced anew whenever that loop begins."""
    file = editing.file
    if file.is_in(node, anchor) and isinstance(anchor, LOOPS):
        return False
    if any(isinstance(each, cst.Lambda) for each in file.around(node)):
        return False
    if file.function_of(node):
        return None
    return isinstance(anchor, LOOPS) or _is_above_the_steps(editing, [node, *file.loops_around(node)][-1])


def _ran_before_the_steps(editing: Editing, node: cst.CSTNode) -> bool | None:
    file = editing.file
    choices = (each for each in file.around(node) if isinstance(each, cst.If | cst.IfExp | cst.Try | cst.Match))
    if any("__name__" not in file.code(getattr(each, "test", each)) for each in choices):
        return False
    return _is_above_the_steps(editing, node) or None


def _is_above_the_steps(editing: Editing, node: cst.CSTNode) -> bool:
    """In a function or a script that was running as the steps were seen, or at the top of an imported file."""
    file, function = editing.file, editing.file.function_of(node)
    outer = [editing.now(e) for e in map(SourceLine.parse, editing.evidence.observed.outer) if e.path == file.path]
    running = [line for line in outer if file.function_of(file.statement_at(line)) is function]
    return file.lines(node)[-1] < min(running) if running else function is None


def _was_seen(editing: Editing, store: cst.CSTNode, value: Any) -> bool:
    """Then what it stores is among what the tree was seen to hold."""
    file = editing.file
    ran = bool(editing.facts(store).visits) and not file.is_conditional(store, file.statement_of(store))
    return ran and len(alternatives(value)) == 1 and not _is_given(editing, value)


def _is_given(editing: Editing, value: Any) -> bool:
    """Another call may then give something else."""
    mentions = editing.file.mentions(value) if isinstance(value, cst.Name) else []
    return any(isinstance(editing.file.parent(each), cst.Param) for each in mentions)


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
    called = functions_named(editing, editing.file.code(call.func).rpartition(".")[2])
    results = [(own, each.value) for own, function in called for each in below(function, cst.Return)]
    return bool(results) and all(_is_of_numbers(own, each, under) for own, each in results)
