"""Drops a wait that nothing needs."""

import re
from collections.abc import Iterator
from functools import partial

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.spelling import Spelling
from gapline.edits.syntax import below, only_part

# On one stream, and with copies that wait by themselves, the order of the work needs no wait.
_NEEDS_ORDER = re.compile(
    r"Stream\(|\bstream\b|non_blocking|blocking\s*=\s*False|pinned|pin_memory\(|managed|mapped|distributed|dlpack"
)
_CLOCKS = re.compile(r"(time|timeit|datetime)\.")


def offers(spelling: Spelling, evidence: Evidence) -> Iterator[Edit]:
    for line in evidence.lines_of(spelling.library, "sync_in_loop", "alloc_in_loop"):
        name = _bare_call(spelling, Editing(evidence, evidence.sources, line.path), line.number)
        if name in spelling.waits:
            yield Edit(
                "Drop the wait", line, Grade.IDENTICAL, partial(_drop, spelling, evidence, line), stage=Stage.WAITS
            )
        elif name in ("torch.cuda.empty_cache", ".free_all_blocks"):
            apply, note = partial(_drop, spelling, evidence, line), "Other programs then get less of the GPU's memory."
            yield Edit(
                "Keep the cached memory",
                line,
                Grade.IDENTICAL,
                apply,
                note,
                Stage.COPIES,
                "No `empty_cache()`",
                tuple(evidence.leads_of(spelling.library, "alloc_in_loop")),
            )


def _bare_call(spelling: Spelling, editing: Editing, line: int) -> str:
    statement = only_part(editing.file.statement_at(line))
    return spelling.name_of(editing.file, statement.value) if isinstance(statement, cst.Expr) else ""


def _drop(spelling: Spelling, evidence: Evidence, line: SourceLine, sources: Sources) -> Sources:
    editing = Editing(evidence, sources, line.path)
    file, statement = editing.file, editing.file.statement_at(editing.now(line))
    if not (name := _bare_call(spelling, editing, editing.now(line))):
        raise Refusal("another edit has changed that line")
    call = next(below(statement, cst.Call))
    if name in spelling.waits:
        _require_needless(editing, statement)
    inner = [each for each in below(call, cst.Call) if each is not call]
    if inner and name.endswith("block_until_ready"):
        editing.replace(call, "{0}", call.args[0].value if call.args else inner[0])
    else:
        editing.remove(statement)
    if len(file.parent(statement).body) == 1 and not inner:
        editing.insert_after(statement, "pass")
    return editing.done()


def _require_needless(editing: Editing, wait: cst.CSTNode) -> None:
    for path in editing.evidence.paths:
        if sign := _NEEDS_ORDER.search((editing.sources.original(path) or b"").decode(errors="replace")):
            raise Refusal(f"{path} has `{sign[0]}`, so the wait may be what keeps its work in order")
    for path in editing.evidence.paths:
        other = Editing(editing.evidence, editing.sources, path)
        for call in below(other.file.module, cst.Call):
            near = path == editing.file.path and any(
                other.file.is_in(call, loop) for loop in other.file.loops_around(wait)[:1]
            )
            if _CLOCKS.match(other.file.dotted(call)) and (near or other.facts(call).visits):
                raise Refusal(f"{other.file.where(call)} reads a clock, whose time would then leave out the GPU's work")
