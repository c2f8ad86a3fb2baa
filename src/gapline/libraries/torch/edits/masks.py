"""Sums under a mask with no wait for the number of rows that it picks."""

from collections.abc import Iterator
from functools import partial

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.model import Edit, Grade, Stage
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.syntax import method_call, method_name


def offers(evidence: Evidence) -> Iterator[Edit]:
    for line in evidence.lines_of("torch", "readback_in_loop"):
        if _masked_sums(Editing(evidence, evidence.sources, line.path), line.number):
            apply = partial(_with_where, evidence, line)
            yield Edit("Sum under the mask with `torch.where`", line, Grade.ROUNDING, apply, stage=Stage.COPIES)


def _masked_sums(editing: Editing, line: int) -> list[tuple[cst.Call, cst.Name, cst.CSTNode]]:
    """Of a whole variable, so that the rows left out were computed anyway, and give the gradient nothing new."""
    found = []
    for call in editing.file.calls_at(line):
        method = method_call(call)
        if (
            method
            and method.name in ("sum", "mean")
            and not call.args
            and isinstance(picked := method.receiver, cst.Subscript)
        ):
            mask = getattr(picked.slice[0].slice, "value", None) if len(picked.slice) == 1 else None
            if (
                isinstance(picked.value, cst.Name)
                and isinstance(mask, cst.Name)
                and editing.held(mask).kind in ("tensor", "")
            ):
                found.append((call, picked.value, mask))
    return found  # type: ignore[return-value]


def _with_where(evidence: Evidence, line: SourceLine, sources: Sources) -> Sources:
    editing = Editing(evidence, sources, line.path)
    for call, values, mask in _masked_sums(editing, editing.now(line)):
        name, rows = values.value, editing.file.code(mask)
        # Indexing lines a mask up with the first dimensions, and broadcasting with the last.
        spread = f"{rows}[(...,) + (None,) * ({name}.dim() - {rows}.dim())]"
        total = f"{editing.module_name('torch')}.where({spread}, {name}, 0).sum()"
        is_mean = method_name(call) == "mean"
        editing.replace(call, f"({total} / {spread}.expand_as({name}).sum())" if is_mean else total)
        editing.explain(call, "Indexing by a mask would wait for the GPU, to learn how many rows it picks.")
    return editing.done()
