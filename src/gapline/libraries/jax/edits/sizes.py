"""Which of the host's numbers `jax.jit` must know as it traces. It compiles anew for each value that they take."""

import re
from typing import Any

import libcst as cst

from gapline.edits.rewriting import Editing
from gapline.edits.syntax import PythonFile, below
from gapline.libraries.jax.edits.values import held_by, measured_by

_TAKES_SIZES = re.compile(r"\b(a?range|zeros|ones|eye|reshape|split|one_hot|permutation)$")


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
    return all(each.kind == "int" and each.same for each in helds) and _is_used_as_one(file, node)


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
    user = file.parent(node)
    if isinstance(user, cst.Arg):
        is_named_so = user.keyword and user.keyword.value in ("shape", "axis", "num", "num_classes")
        if is_named_so or _TAKES_SIZES.search(file.code(file.parent(user).func)):
            return True
    return isinstance(node, cst.Tuple) or isinstance(user, cst.Slice)
