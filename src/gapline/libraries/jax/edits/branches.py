"""Whether `jax.jit` can decide a branch as it traces, when an array's values are hidden."""

import re
from typing import Any

import libcst as cst

from gapline.edits.rewriting import Editing
from gapline.edits.syntax import root_name
from gapline.libraries.jax.edits.values import held_by, is_a_path, measured_by


def condition_of(node: cst.CSTNode) -> Any:
    if isinstance(node, cst.BooleanOperation):
        return node.left
    return node.test if isinstance(node, cst.If | cst.IfExp | cst.While | cst.Assert) else None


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


def is_known_to_a_trace(editing: Editing, node: Any) -> bool:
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
        case _:
            return bool(node) and (_is_a_shape(editing, node) or _is_a_setting(editing, node))
    return all(is_known_to_a_trace(editing, each) for each in parts)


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
    if not (root and is_a_path(editing, node) and held_by(editing, node).is_a_number):
        return False
    return editing.file.owner(root) is None or (root.value == "self" and not held_by(editing, root).leaves)
