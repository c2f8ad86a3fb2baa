"""Drops a wait that nothing needs."""

import re
from collections.abc import Iterator
from functools import partial

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.spelling import REDUCING_METHODS, Spelling
from gapline.edits.syntax import PythonFile, below, method_name, only_part

# On one stream, and with copies that wait by themselves, the order of the work needs no wait.
_NEEDS_ORDER = (
    r"Stream\(|external_stream|per_thread|non_blocking|blocking\s*=\s*False|pinned|pin_memory\(|managed|mapped"
    r"|distributed|dlpack|elapsed_time"
)
_CLOCKS = re.compile(r"time\.(time|perf_counter|monotonic|process_time)|timeit\.|datetime\.")


def offers(spelling: Spelling, evidence: Evidence) -> Iterator[Edit]:
    for line in evidence.lines_of(spelling.library, "sync_in_loop", "alloc_in_loop"):
        name = _bare_call(spelling, Editing(evidence, evidence.sources, line.path), line.number)
        if name in spelling.waits:
            yield Edit(
                "Drop the wait", line, Grade.IDENTICAL, partial(_drop, spelling, evidence, line), stage=Stage.WAITS
            )
        elif name in ("torch.cuda.empty_cache", ".free_all_blocks"):
            yield Edit(
                "Keep the cached memory",
                line,
                Grade.IDENTICAL,
                partial(_drop, spelling, evidence, line),
                note="Other programs then get less of the GPU's memory.",
                stage=Stage.COPIES,
                setting="No `empty_cache()`",
                answers=tuple(evidence.leads_of(spelling.library, "alloc_in_loop")),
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
    if name in spelling.waits and _is_followed_by_a_readback(spelling, editing, statement):
        require_work_in_order(editing)  # Numba's own streams wait for the default one, and it for them
    elif name in spelling.waits:
        require_work_in_order(editing, r"|\bstream\b")
        _keep_clocks_right(editing, statement)
    inner = [each for each in below(call, cst.Call) if each is not call]
    if inner and name.endswith("block_until_ready"):
        editing.replace(call, "{0}", call.args[0].value if call.args else call.func.children[0])
    else:
        editing.remove(statement)
    if len(file.parent(statement).body) == 1 and not inner:
        editing.insert_after(statement, "pass")
    return editing.done()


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


def _keep_clocks_right(editing: Editing, wait: cst.CSTNode) -> None:
    """A time that is taken around the whole loop needs one wait after it. One inside a step needs this one."""
    file, loop, clocks = editing.file, editing.step_loop, list(_clocks(editing))
    can_move = loop in file.loops_around(wait) and not file.is_conditional(wait, loop)
    can_move &= not _computes(file, wait)
    for other, clock in clocks:
        if not can_move or other.facts(clock).visits or other.file.is_in(clock, loop):
            raise Refusal(f"{other.file.where(clock)} reads a clock, whose time would then leave out the GPU's work")
    if clocks:
        call = file.code(next(below(wait, cst.Call)))
        editing.insert_after(loop, f"{call}  # once, for the time that is taken of the loop")


def _computes(file: PythonFile, wait: cst.CSTNode) -> bool:
    """As `step(x).block_until_ready()` does, and `cupy.cuda.Device().synchronize()` does not."""
    return any(".cuda." not in file.dotted(call) for call in list(below(wait, cst.Call))[1:])


def _clocks(editing: Editing) -> Iterator[tuple[Editing, cst.Call]]:
    for path in editing.evidence.paths:
        other = Editing(editing.evidence, editing.sources, path)
        yield from (
            (other, call) for call in below(other.file.module, cst.Call) if _CLOCKS.match(other.file.dotted(call))
        )
