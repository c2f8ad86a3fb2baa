"""Whether `jax.jit` can decide a branch as it traces, when an array's values are hidden."""

import re
from typing import Any

import libcst as cst

from gapline.edits.rewriting import Editing
from gapline.edits.syntax import PythonFile, keyword, root_name
from gapline.edits.values import held_by, is_a_path, measured_by
from gapline.libraries.jax.edits.sizes import stands_for_a_size
from gapline.libraries.jax.edits.whole_numbers import sources_of

_SEARCHES = re.compile(r"jax\.numpy\.(unique\w*|(flat)?nonzero|(arg)?where|compress|extract|setdiff1d)")
_MAKES_A_MASK = re.compile(r"jax\.(numpy\.(is|logical_)\w+|random\.bernoulli)")


def condition_of(node: cst.CSTNode) -> Any:
    if isinstance(node, cst.BooleanOperation):
        return node.left
    if isinstance(node, cst.Match):
        return node.subject
    return node.test if isinstance(node, cst.If | cst.IfExp | cst.CompIf | cst.While | cst.Assert) else None


def needs_a_hidden_value(editing: Editing, node: cst.CSTNode) -> bool:
    """For Python's own arithmetic, for a list's item, or for a shape, which a mask or a search decides too."""
    file, user = editing.file, editing.file.parent(node)
    if isinstance(node, cst.Call) and _SEARCHES.fullmatch(name := file.dotted(node)):
        return not keyword(node, "size") and (not name.endswith(".where") or len(node.args) == 1)
    if not isinstance(node, cst.BaseExpression) or (isinstance(user, cst.Arg) and node is not user.value):
        return False
    if isinstance(user, cst.Index):
        indexed = file.parent(file.parent(user)).value
        is_of_the_host = held_by(editing, indexed).kind in ("collection", "numpy") or isinstance(indexed, cst.List)
        is_needed = is_of_the_host or _is_a_mask(editing, node)
    else:
        is_for_python = isinstance(user, cst.Arg) and file.dotted(file.parent(user)).startswith("math.")
        is_needed = is_for_python or stands_for_a_size(file, node)
    return is_needed and not is_known_to_a_trace(editing, node)


def _is_a_mask(editing: Editing, index: cst.CSTNode) -> bool:
    return any(
        isinstance(each, cst.Comparison) or own.held(each).is_a_mask or _MAKES_A_MASK.fullmatch(own.file.dotted(each))
        for own, each in sources_of(editing, index)
    )


def reads_an_array(editing: Editing, test: Any) -> bool:
    if is_known_to_a_trace(editing, test):
        return False
    match test:
        case cst.BooleanOperation(left=left, right=right):
            return reads_an_array(editing, left) or reads_an_array(editing, right)
        case cst.UnaryOperation(expression=inner):
            return reads_an_array(editing, inner)
        case cst.Comparison(left=left, comparisons=others):
            return any(reads_an_array(editing, each) for each in (left, *(each.comparator for each in others)))
    root = root_name(test.func if isinstance(test, cst.Call) else test)
    is_of_jax = editing.file.dotted(test).startswith("jax.numpy.") or (root and held_by(editing, root).kind == "jax")
    return bool(is_of_jax) and not re.search(r"dtype|shape|ndim|size|isscalar", editing.file.code(test))


def is_known_to_a_trace(editing: Editing, node: Any, under: tuple[str, ...] = ()) -> bool:
    """Whatever the options are, as it is made of shapes, text, and settings, which `require_pure` holds constant."""
    parts: list[Any]
    match node:
        case cst.Integer() | cst.Float() | cst.SimpleString() | cst.Name(value="True" | "False" | "None"):
            return True
        case cst.Comparison(comparisons=[cst.ComparisonTarget(comparator=other)]) if _is_text_or_none(other):
            return True
        case cst.Comparison(left=left, comparisons=others):
            parts = [left, *(each.comparator for each in others)]
        case cst.BooleanOperation(left=left, right=right) | cst.BinaryOperation(left=left, right=right):
            parts = [left, right]
        case cst.UnaryOperation(expression=inner):
            parts = [inner]
        case cst.Tuple() | cst.List() | cst.Set():
            parts = [each.value for each in node.elements]
        case cst.Subscript(value=cst.Attribute(attr=cst.Name(value="shape")) as shape, slice=[index]):
            parts = [shape, getattr(index.slice, "value", None)]
        case cst.Call() if editing.file.dotted(node) == "range" or editing.file.dotted(node).startswith("math."):
            parts = [each.value for each in node.args]
        case cst.Name() if editing.file.owner(node) and node.value not in under:
            parts = [] if _was_a_size(editing, node) else _values_of_a_local(editing.file, node)
            under = (*under, node.value)
        case _:
            return bool(node) and (_is_a_shape(editing, node) or _is_a_setting(editing, node))
    return all(is_known_to_a_trace(editing, each, under) for each in parts)


def _was_a_size(editing: Editing, name: cst.Name) -> bool:
    """A parameter that gave a shape in code that ran. Were it hidden, the edit would fail when it is tried."""
    file, mentions = editing.file, editing.file.mentions(name)
    if [type(file.parent(each)) for each in mentions if file.is_bound_here(each)] != [cst.Param]:
        return False
    ran = (each for each in mentions if editing.facts(each).visits and not any(map(_is_a_choice, file.around(each))))
    uses = (file.parent(user) if isinstance(user := file.parent(each), cst.Element) else each for each in ran)
    return any(isinstance(each, cst.Tuple) and stands_for_a_size(file, each) for each in uses)


def _is_a_choice(node: cst.CSTNode) -> bool:
    return isinstance(node, cst.IfExp | cst.BooleanOperation)


def _values_of_a_local(file: PythonFile, name: cst.Name) -> list[Any]:
    """Or what they are unpacked or counted from, as by `rows, _ = x.shape`. None for a parameter's."""
    values = []
    for target in filter(file.is_bound_here, file.mentions(name)):
        whole = file.parent(file.parent(target)) if isinstance(file.parent(target), cst.Element) else target
        binder = file.parent(whole)
        value = binder.iter if isinstance(binder, cst.For | cst.CompFor) else file.assigned_to(whole)
        values.append(None if isinstance(binder, cst.Param) else value)
    return values or [None]


def _is_text_or_none(node: Any) -> bool:
    """No array is compared with those by its values."""
    if isinstance(node, cst.Tuple | cst.List | cst.Set):
        return all(_is_text_or_none(each.value) for each in node.elements)
    return isinstance(node, cst.SimpleString) or (isinstance(node, cst.Name) and node.value == "None")


def _is_a_shape(editing: Editing, node: cst.CSTNode) -> bool:
    """A `size` may as well be a field of a tree, whose numbers are traced."""
    is_a_field = isinstance(node, cst.Attribute) and node.attr.value == "size"
    return bool(measured_by(editing.file, node)) and not is_a_field


def _is_a_setting(editing: Editing, node: cst.CSTNode) -> bool:
    """A number in a global or in `self`. One in an argument may be traced."""
    root = root_name(node)
    if editing.file.dotted(node) in ("math.pi", "numpy.pi", "jax.numpy.pi"):
        return True
    if not (root and is_a_path(editing, node) and held_by(editing, node).is_a_number):
        return False
    return editing.file.owner(root) is None or (root.value == "self" and not held_by(editing, root).leaves)
