"""Drops a wait that nothing needs."""

import re
from collections.abc import Iterator
from functools import partial

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.rewriting import Editing, rewritten_at
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.spelling import REDUCING_METHODS, Spelling
from gapline.edits.syntax import PythonFile, below, method_name, only_part

# On one stream, and with copies that wait by themselves, the order of the work needs no wait.
_NEEDS_ORDER = (
    r"Stream\(|external_stream|per_thread|non_blocking|blocking\s*=\s*False|pinned|pin_memory\(|managed|mapped"
    r"|distributed|dlpack|elapsed_time"
)
_FREEING = ("torch.cuda.empty_cache", ".free_all_blocks")
_CLOCKS = re.compile(r"time\.(time|perf_counter|monotonic|process_time)|timeit\.|datetime\.")


def offers(spelling: Spelling, evidence: Evidence) -> Iterator[Edit]:
    """One edit for all waits, as any that is left costs what the others did."""
    named = evidence.lines_of(spelling.library, "sync_in_loop", "alloc_in_loop")
    traced = [SourceLine.parse(line) for line, facts in evidence.traced.items() if "waits" in facts.does]
    lines = dict.fromkeys([*named, *(line for line in traced if str(line) in evidence.observed.lines)])
    calls = {line: _bare_call(spelling, Editing(evidence, evidence.sources, line.path), line.number) for line in lines}
    if (waits := [line for line in lines if calls[line] in spelling.waits]) and waits[0] in named:
        apply = partial(_drop_all, spelling, evidence, waits)
        leads = evidence.leads_of(spelling.library, "sync_in_loop")
        answers = tuple(lead for lead in leads if set(lead.lines) & set(waits))
        yield Edit("Drop the wait", waits[0], Grade.IDENTICAL, apply, stage=Stage.WAITS, answers=answers)
    for line in named:
        if calls[line] in _FREEING:
            yield Edit(
                "Keep the cached memory",
                line,
                Grade.IDENTICAL,
                partial(_drop_all, spelling, evidence, [line]),
                note="Other programs then get less of the GPU's memory.",
                stage=Stage.COPIES,
                setting="No `empty_cache()`",
                answers=tuple(evidence.leads_of(spelling.library, "alloc_in_loop")),
            )


def _bare_call(spelling: Spelling, editing: Editing, line: int) -> str:
    statement = only_part(editing.file.statement_at(line))
    return spelling.name_of(editing.file, statement.value) if isinstance(statement, cst.Expr) else ""


def _drop_all(spelling: Spelling, evidence: Evidence, lines: list[SourceLine], sources: Sources) -> Sources:
    refusals: list[Refusal] = []
    changed = rewritten_at(evidence, lines, partial(_drop_in_a_file, spelling, refusals), sources)
    if len(refusals) == len(lines):
        raise refusals[0]
    return changed


def _drop_in_a_file(spelling: Spelling, refusals: list[Refusal], editing: Editing, lines: list[int]) -> None:
    file, removed, after_the_loop = editing.file, [], dict[str, None]()
    for line in lines:
        statement = file.statement_at(line)
        try:
            after_the_loop[_what_makes_up_for(spelling, editing, line)] = None
        except Refusal as refusal:
            refusals.append(refusal)
            continue
        call, *inner = below(statement, cst.Call)
        if inner and file.code(call.func).endswith("block_until_ready"):
            editing.replace(call, "{0}", call.args[0].value if call.args else call.func.children[0])
        else:
            editing.remove(statement)
            removed.append(statement)
            if all(each in removed for each in file.parent(statement).body):
                editing.insert_after(statement, "pass")
    for code in filter(None, after_the_loop):
        editing.insert_after(editing.step_loop, f"{code}  # once, for the time that is taken of the loop")


def _what_makes_up_for(spelling: Spelling, editing: Editing, line: int) -> str:
    """The code of a wait after the loop, if it needs one."""
    statement = editing.file.statement_at(line)
    if (name := _bare_call(spelling, editing, line)) in _FREEING:
        return ""
    if name not in spelling.waits:
        raise Refusal("another edit has changed that line")
    if _is_followed_by_a_readback(spelling, editing, statement):
        require_work_in_order(editing)  # Numba's own streams wait for the default one, and it for them
        return ""
    require_work_in_order(editing, r"|\bstream\b")
    return _wait_for_clocks(editing, statement)


def require_work_in_order(editing: Editing, more_signs: str = "") -> None:
    for path in editing.evidence.paths:
        text = (editing.sources.original(path) or b"").decode(errors="replace")
        if sign := re.search(_NEEDS_ORDER + more_signs, text):
            raise Refusal(f"{path} has `{sign[0]}`, so the wait may be what keeps its work in order")


def _is_followed_by_a_readback(spelling: Spelling, editing: Editing, wait: cst.CSTNode) -> bool:
    """On the default stream, which waits for the same work before the host can do anything else."""
    file, block = editing.file, list(editing.file.parent(wait).body)
    following = block[block.index(wait) + 1 :][:1]
    call = next(below(wait, cst.Call))
    if not following or call.args or not spelling.name_of(file, call).endswith("synchronize"):
        return False
    value = getattr(only_part(following[0]), "value", None)
    read = value.value if isinstance(value, cst.Subscript) else value
    if not isinstance(read, cst.Call) or not (spelling.read_back(file, read) or method_name(read) == "get"):
        return False
    others = [each for each in below(read, cst.Call) if not file.dotted(each).startswith(f"{spelling.arrays}.")]
    is_only_that = all(each is read or method_name(each) in REDUCING_METHODS for each in others)
    on_the_host = any(editing.held(name).kind in ("numpy", "collection") for name in file.variables_in(read))
    line = editing.sources.originally(SourceLine(file.path, file.line(read)))
    return is_only_that and not on_the_host and line in editing.evidence.lines_of(spelling.library, "readback_in_loop")


def _wait_for_clocks(editing: Editing, wait: cst.CSTNode) -> str:
    """A time that is taken around the whole loop needs one wait after it. One inside a step needs this one."""
    file, loop, clocks = editing.file, editing.step_loop, list(clocks_in(editing))
    can_move = loop in file.loops_around(wait) and not file.is_conditional(wait, loop)
    can_move &= not _computes(file, wait)
    for other, clock in clocks:
        if not can_move or other.facts(clock).visits or other.file.is_in(clock, loop):
            raise Refusal(f"{other.file.where(clock)} reads a clock, whose time would then leave out the GPU's work")
    return file.code(next(below(wait, cst.Call))) if clocks else ""


def _computes(file: PythonFile, wait: cst.CSTNode) -> bool:
    """As `step(x).block_until_ready()` does, and `cupy.cuda.Device().synchronize()` does not."""
    return any(".cuda." not in file.dotted(call) for call in list(below(wait, cst.Call))[1:])


def clocks_in(editing: Editing) -> Iterator[tuple[Editing, cst.Call]]:
    for path in editing.evidence.paths:
        other = Editing(editing.evidence, editing.sources, path)
        yield from (
            (other, call) for call in below(other.file.module, cst.Call) if _CLOCKS.match(other.file.dotted(call))
        )
