"""Stores under a mask with no wait for the number of elements that it picks.

x[mask] = y[mask] * 2      →      x[...] = where(mask, y * 2, x)
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import libcst as cst

from gapline.edits.array_calls import is_elementwise_everywhere
from gapline.edits.evidence import Evidence
from gapline.edits.model import Edit, Grade, Stage
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.spelling import Spelling
from gapline.edits.syntax import only_part

_COMMENT = "Indexing by a mask would wait for the GPU, to learn how many elements it picks."
_SAFE_ANYWHERE = (cst.Add, cst.Subtract, cst.Multiply, cst.Divide, cst.Power)  # also on what the mask leaves out
_IN_PLACE = {cst.AddAssign: "+", cst.SubtractAssign: "-", cst.MultiplyAssign: "*", cst.DivideAssign: "/"}


class _Store(NamedTuple):
    statement: Any
    target: cst.Subscript
    picked: list[cst.Subscript]  # on its right


def offers(spelling: Spelling, evidence: Evidence) -> Iterator[Edit]:
    if found := lines(spelling, evidence):
        apply = partial(rewritten, spelling, evidence)
        yield Edit("Store under the mask with `where`", found[0], Grade.ROUNDING, apply, stage=Stage.COPIES)


def lines(spelling: Spelling, evidence: Evidence) -> list[SourceLine]:
    waiting = evidence.lines_of(spelling.library, "readback_in_loop")
    return [line for line in waiting if _store_at(Editing(evidence, evidence.sources, line.path), line.number)]


def rewritten(spelling: Spelling, evidence: Evidence, sources: Sources) -> Sources:
    for line in lines(spelling, evidence):
        editing = Editing(evidence, sources, line.path)
        if store := _store_at(editing, editing.now(line)):
            editing.change(store.statement, partial(_with_where, editing, store, _module(spelling, editing)))
            for each in store.picked:
                editing.change(each, lambda picked: picked.value)
            editing.explain(store.statement, _COMMENT)
            sources = editing.done()
    return sources


def _module(spelling: Spelling, editing: Editing) -> str:
    """A file that may do without CuPy gets NumPy's function, which hands CuPy's arrays on."""
    is_optional = spelling.library == "cupy" and not editing.file.surely_imports("cupy")
    return editing.module_name("numpy", "np") if is_optional else editing.module_name(spelling.arrays)


def _with_where(editing: Editing, store: _Store, module: str, changed: Any) -> cst.BaseSmallStatement:
    code = editing.file.code
    array, mask, value = code(store.target.value), code(store.target.slice[0].slice), code(changed.value)
    if isinstance(changed, cst.AugAssign):
        value = f"{array} {_IN_PLACE[type(changed.operator)]} ({value})"
    return editing.statements(f"{array}[...] = {module}.where({mask}, {value}, {array})")[0].body[0]  # type: ignore[no-any-return]


def _store_at(editing: Editing, line: int) -> _Store | None:
    """Autograd would take a gradient through what is left out too, and that may not be finite."""
    part = only_part(editing.file.statement_at(line))
    if isinstance(part, cst.Assign) and len(part.targets) == 1:
        target = part.targets[0].target
    elif isinstance(part, cst.AugAssign) and type(part.operator) in _IN_PLACE:
        target = part.target
    else:
        return None
    if not _is_masked(editing, target) or "autograd" in editing.facts(part).does:
        return None
    picked = _picked_in(editing, part.value, editing.file.code(target.slice[0]))  # type: ignore[attr-defined]
    return None if picked is None else _Store(part, target, picked)  # type: ignore[arg-type]


def _is_masked(editing: Editing, node: Any) -> bool:
    """By one truth for each element. A mask of whole rows would line up with other dimensions in `where`."""
    if not (isinstance(node, cst.Subscript) and len(node.slice) == 1 and isinstance(node.slice[0].slice, cst.Index)):
        return False
    array, mask = editing.held(node.value), node.slice[0].slice.value
    if isinstance(mask, cst.Comparison):
        sides = [mask.left, *(each.comparator for each in mask.comparisons)]
        arrays = [each for each in sides if not _is_a_number(editing, each)]
        return bool(array.shape and arrays) and all(editing.held(each).shape == array.shape for each in arrays)
    return bool(array.shape) and editing.held(mask).is_a_mask and editing.held(mask).shape == array.shape


def _is_a_number(editing: Editing, node: Any) -> bool:
    return isinstance(node, cst.BaseNumber) or editing.held(node).is_a_number


def _picked_in(editing: Editing, node: Any, mask: str) -> list[cst.Subscript] | None:
    """None, unless it is element-wise arithmetic on numbers and on what that mask picks."""
    if isinstance(node, cst.Subscript):
        return [node] if _is_masked(editing, node) and editing.file.code(node.slice[0]) == mask else None
    if isinstance(node, cst.BinaryOperation) and isinstance(node.operator, _SAFE_ANYWHERE):
        parts = [node.left, node.right]
    elif isinstance(node, cst.UnaryOperation) and isinstance(node.operator, cst.Minus):
        parts = [node.expression]
    elif isinstance(node, cst.Call) and is_elementwise_everywhere(editing.file.dotted(node).partition(".")[2], node):
        parts = [each.value for each in node.args]
    else:
        return [] if _is_a_number(editing, node) else None
    found = [_picked_in(editing, part, mask) for part in parts]
    return None if None in found else [each for some in found for each in some or ()]
