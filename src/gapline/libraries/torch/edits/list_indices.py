"""Indexes by a slice in place of a constant list, which PyTorch uploads, with a wait, each time that it is used.

x[:, [0]]      →      x[:, 0:1].clone()
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.model import Edit, Grade, Stage
from gapline.edits.rewriting import Editing, rewritten_at
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.syntax import below

_COMMENT = "A list as an index would be uploaded each time, with a wait for the GPU. A slice is not."


def offers(evidence: Evidence) -> Iterator[Edit]:
    if evidence.leads_of("torch") and (found := _lines(evidence)):
        apply = partial(rewritten, evidence)
        yield Edit("Index by slices in place of lists", found[0], Grade.ROUNDING, apply, stage=Stage.WAITS)


def _lines(evidence: Evidence) -> list[SourceLine]:
    uploading = sorted(evidence.lines_that("uploads"))
    return [line for line in uploading if _indices_at(Editing(evidence, evidence.sources, line.path), line.number)]


def lines(evidence: Evidence) -> list[SourceLine]:
    """Those that then upload nothing any more."""
    return [line for line in _lines(evidence) if _has_no_other_list(evidence, line)]


def _has_no_other_list(evidence: Evidence, line: SourceLine) -> bool:
    editing = Editing(evidence, evidence.sources, line.path)
    file = editing.file
    lists = [each for part in file.head_of(file.statement_at(line.number)) for each in below(part, cst.List)]
    return sum(isinstance(file.parent(each), cst.Index) for each in lists) == len(_indices_at(editing, line.number))


def rewritten(evidence: Evidence, sources: Sources) -> Sources:
    return rewritten_at(evidence, _lines(evidence), _rewrite, sources)


def _rewrite(editing: Editing, at: list[int]) -> None:
    """A list gives a copy and a slice a view, so that is copied."""
    found = dict(each for line in at for each in _indices_at(editing, line))
    for node, code in found.items():
        editing.replace(node, f"{code}.clone()")
    if found:
        editing.explain(next(iter(found)), _COMMENT)


def _indices_at(editing: Editing, line: int) -> list[tuple[cst.Subscript, str]]:
    """Each with its code as a slice."""
    file, found = editing.file, []
    for node in (each for part in file.head_of(file.statement_at(line)) for each in below(part, cst.Subscript)):
        indices = [getattr(each.slice, "value", None) for each in node.slice]
        picking = [each for each in indices if each is not None and not isinstance(each, cst.Ellipsis)]
        if len(picking) == 1 and (text := _as_a_slice(picking[0])) and _reads_a_tensor(editing, node):
            parts = [
                text if index is picking[0] else file.code(each.slice)
                for index, each in zip(indices, node.slice, strict=True)
            ]
            found.append((node, f"{file.code(node.value)}[{', '.join(parts)}]"))
    return found


def _as_a_slice(index: Any) -> str:
    items = [each.value for each in index.elements] if isinstance(index, cst.List) else []
    numbers = [number for number in map(_whole_number, items) if number is not None]
    if not numbers or numbers != list(range(numbers[0], numbers[0] + len(items))) or numbers[0] < 0 <= numbers[-1]:
        return ""
    return f"{numbers[0]}:{numbers[-1] + 1 or ''}"


def _whole_number(node: Any) -> int | None:
    is_negative = isinstance(node, cst.UnaryOperation) and isinstance(node.operator, cst.Minus)
    digits = node.expression if is_negative else node
    return digits.evaluated_value * (-1 if is_negative else 1) if isinstance(digits, cst.Integer) else None


def _reads_a_tensor(editing: Editing, node: cst.Subscript) -> bool:
    """A function that names nothing of PyTorch's may be given NumPy's arrays too."""
    file = editing.file
    names = file.variables_in(file.function_of(node) or file.module)
    is_for_torch = any(file.dotted(name).partition(".")[0] == "torch" for name in names)
    return editing.held(node.value).kind == "tensor" and is_for_torch and not file.is_stored_to(node)
