"""Which of the host's numbers `jax.jit` must know as it traces. It compiles anew for each value that they take."""

import re
from typing import Any

import libcst as cst

from gapline.edits.model import Refusal
from gapline.edits.rewriting import Editing
from gapline.edits.syntax import PythonFile, below
from gapline.edits.values import held_by, measured_by
from gapline.libraries.jax.edits.whole_numbers import is_an_array, may_begin_to_move, sources_of

_TAKES_ONLY_SIZES = re.compile(r"\b(a?range|zeros|ones|eye)$")
_TAKES_SIZES = re.compile(rf"{_TAKES_ONLY_SIZES.pattern}|\b(reshape|split|one_hot|permutation|tile|repeat|top_k)$")


def is_a_size(editing: Editing, node: cst.CSTNode, changing: list[cst.Name]) -> bool:
    """A batch's may be one wherever it goes, as JAX's own would be. Any other number is one by its use."""
    file = editing.file
    if not changing or any(isinstance(each, cst.List | cst.Dict) for each in below(node, cst.BaseExpression)):
        return False
    if any(not measured_by(file, call) for call in below(node, cst.Call) if file.dotted(call) != "tuple"):
        return False
    if all(_measures_a_batch(editing, name) for name in changing):
        return True
    helds = [held_by(editing, file.whole_path(name)) for name in changing if not _measured_around(file, name)]
    is_one = all(each.kind == "int" and each.same for each in helds) and _is_used_as_one(file, node)
    if is_one and may_begin_to_move(editing, node):
        raise Refusal(f"{file.where(node)} takes a size that may come to differ in each step")
    return is_one


def is_a_late_setting(editing: Editing, node: cst.CSTNode) -> bool:
    """It was None so far. Unless it becomes an array, it may be text or a size, whose values must be written out."""
    sources = list(sources_of(editing, node))
    if all(_is_written_out(own, each) for own, each in sources):
        return True
    is_a_setting = any(isinstance(each, cst.BaseString | cst.Integer) for _, each in sources)
    if is_a_setting or not any(is_an_array(own, each) for own, each in sources):
        where, code = editing.file.where(node), editing.file.code(node)
        raise Refusal(f"{where} reads {code}, which may become what `jax.jit` cannot take")
    return False


def _is_written_out(editing: Editing, node: cst.CSTNode) -> bool:
    if isinstance(node, cst.Name | cst.Attribute) and editing.file.code(node) not in ("None", "True", "False"):
        values = editing.file.values_of(node)
        return bool(values) and all(values)
    return isinstance(node, cst.Name | cst.SimpleString | cst.BaseNumber | cst.IfExp | cst.UnaryOperation)


def _measures_a_batch(editing: Editing, name: cst.Name, is_followed: bool = True) -> bool:
    """As `x` does in `x.shape[0]`, and `rows` after `rows = len(x)`."""
    file = editing.file
    if measured := _measured_around(file, name):
        held = held_by(editing, measured)
        return held.kind == "jax" or (held.kind in ("numpy", "foreign array") and held.same)
    if not (is_followed and held_by(editing, name).kind == "int"):
        return False
    values = file.values_of(name)
    names = [each for value in values if value for each in file.variables_in(value) if file.dotted(each) != "len"]
    return all(values) and bool(names) and all(_measures_a_batch(editing, each, False) for each in names)


def _measured_around(file: PythonFile, name: cst.Name) -> Any:
    """`batch["x"]` for the `batch` of `len(batch["x"])`."""
    measured = (measured_by(file, each) for each in file.around(name))
    return next((each for each in measured if each and file.is_in(name, each)), None)


def _is_used_as_one(file: PythonFile, node: cst.CSTNode) -> bool:
    return isinstance(node, cst.Tuple) or stands_for_a_size(file, node)


def stands_for_a_size(file: PythonFile, node: cst.CSTNode) -> bool:
    user = file.parent(node)
    if not (isinstance(user, cst.Arg) and isinstance(call := file.parent(user), cst.Call)):
        return isinstance(user, cst.Slice)
    if user.keyword:
        return user.keyword.value in ("shape", "axis", "num", "num_classes")
    is_the_array = user is call.args[0] and bool(file.dotted(call))
    is_a_shape = isinstance(node, cst.Tuple) and file.dotted(call).startswith("jax.random.")
    takes_sizes = _TAKES_ONLY_SIZES if is_the_array else _TAKES_SIZES
    return is_a_shape or bool(takes_sizes.search(file.code(call.func)))
