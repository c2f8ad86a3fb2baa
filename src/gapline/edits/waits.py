"""Drops a wait that nothing needs."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import libcst as cst

from gapline.edits.clocks import clock_in_a_step, clocks_in
from gapline.edits.evidence import Evidence
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.project import files_in_use, require_one_end
from gapline.edits.rewriting import Editing, rewritten_at
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.spelling import REDUCING_METHODS, Spelling
from gapline.edits.syntax import PythonFile, below, method_name, only_part

# Memory that the host, or another library, works on while the GPU does.
_SHARES_MEMORY = (
    r"(?<!is_)pinned\w*\(|(empty|zeros)\w*\(.*pin_memory|(\.|[(=]['\"])cpu\b.*non_blocking"
    r"|\bblocking\s*=\s*False|_managed\b|(managed|mapped)_array|mpi4py|get_ipc_handle"
)
# On one stream, and with copies that wait by themselves, the order of the work needs no wait.
_NEEDS_ORDER = (
    rf"{_SHARES_MEMORY}|Stream\(|external_stream|per_thread|non_blocking|pinned|pin_memory\(|managed|mapped"
    r"|distributed|nccl|dlpack|elapsed_time|\.data\.ptr|data_ptr\(|device_ctypes_pointer"
)
_STANDS_IN = "This readback waits for the GPU, and the step needs that wait."
_FREEING = ("torch.cuda.empty_cache", ".free_all_blocks")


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
        branch = file.parent(file.parent(statement))
        if inner and file.code(call.func).endswith("block_until_ready"):
            editing.replace(call, "{0}", call.args[0].value if call.args else call.func.children[0])
        elif _does_nothing_else(file, branch):
            editing.remove(branch)
            removed.append(statement := branch)
        else:
            editing.remove(statement)
            removed.append(statement)
        if all(each in removed for each in file.parent(statement).body):
            editing.insert_after(statement, "pass")
    for code in filter(None, after_the_loop):
        editing.insert_after(editing.step_loop, f"{code}  # once, for the time that is taken of the loop")


def _does_nothing_else(file: PythonFile, branch: Any) -> bool:
    """As `if torch.cuda.is_available():` before a wait."""
    if not isinstance(branch, cst.If) or branch.orelse or isinstance(file.parent(branch), cst.If):
        return False
    asks_only = all(method_name(call) == "is_available" for call in below(branch.test, cst.Call))
    return len(branch.body.body) == 1 and asks_only and not any(below(branch.test, cst.NamedExpr))


def _what_makes_up_for(spelling: Spelling, editing: Editing, line: int) -> str:
    """The code of a wait after the loop, if it needs one."""
    statement = editing.file.statement_at(line)
    if (name := _bare_call(spelling, editing, line)) in _FREEING:
        return ""
    if name not in spelling.waits:
        raise Refusal("another edit has changed that line")
    try:
        require_work_in_order(editing, r"|\bstream\b")
        return _wait_for_clocks(editing, statement)
    except Refusal:
        if not (readback := _readback_after(spelling, editing, statement)):
            raise
    require_work_in_order(editing)  # Numba's own streams wait for the default one, and it for them
    editing.explain(readback, _STANDS_IN)
    return ""


def require_work_in_order(editing: Editing, more_signs: str = "") -> None:
    _require_none_of(editing, _NEEDS_ORDER + more_signs)


def require_no_need_of_its_wait(editing: Editing, readback: cst.CSTNode) -> None:
    if _STANDS_IN in editing.file.code(editing.file.statement_of(readback)):
        raise Refusal(f"{editing.file.where(readback)} waits for the GPU, and the step needs that wait")
    _require_none_of(editing, _SHARES_MEMORY)


def _require_none_of(editing: Editing, signs: str) -> None:
    for path in files_in_use(editing.evidence):
        text = (editing.sources.original(path) or b"").decode(errors="replace")
        if sign := re.search(signs, text):
            raise Refusal(f"{path} has `{sign[0]}`, so the wait may be what keeps its work in order")
    file = editing.file
    for name in _given_to_jax(editing):
        held, changes = editing.held(name), filter(file.is_changed_here, file.mentions(name))
        if held.kind == "numpy" and held.same and any(map(file.loops_around, changes)):
            raise Refusal(f"the step changes {name.value}, which JAX may still be copying")


def _given_to_jax(editing: Editing) -> Iterator[cst.Name]:
    file = editing.file
    for call in below(file.module, cst.Call):
        if editing.held(call.func).kind == "jitted" or file.dotted(call) in ("jax.device_put", "jax.numpy.asarray"):
            yield from (each.value for each in call.args if isinstance(each.value, cst.Name))


def _readback_after(spelling: Spelling, editing: Editing, wait: cst.CSTNode) -> cst.Call | None:
    """On the default stream, which waits for the same work before the host can do anything else."""
    file, block = editing.file, list(editing.file.parent(wait).body)
    following = block[block.index(wait) + 1 :][:1]
    call = next(below(wait, cst.Call))
    if not following or call.args or not spelling.name_of(file, call).endswith("synchronize"):
        return None
    value = getattr(only_part(following[0]), "value", None)
    read = value.value if isinstance(value, cst.Subscript) else value
    if not isinstance(read, cst.Call) or not (spelling.read_back(file, read) or method_name(read) == "get"):
        return None
    others = [each for each in below(read, cst.Call) if not file.dotted(each).startswith(f"{spelling.arrays}.")]
    is_only_that = all(each is read or method_name(each) in REDUCING_METHODS for each in others)
    on_the_host = any(editing.held(name).kind in ("numpy", "collection") for name in file.variables_in(read))
    line = editing.sources.originally(SourceLine(file.path, file.line(read)))
    was_seen = line in editing.evidence.lines_of(spelling.library, "readback_in_loop")
    return read if is_only_that and was_seen and not on_the_host else None


def _wait_for_clocks(editing: Editing, wait: cst.CSTNode) -> str:
    """A time that is taken around the whole loop needs one wait after it. One inside a step needs this one."""
    file, loop, call = editing.file, editing.step_loop, next(below(wait, cst.Call))
    if not (clocks := [other.file.where(clock) for other, clock in clocks_in(editing)]):
        return ""
    can_move = loop in file.loops_around(wait) and not file.is_conditional(wait, loop) and not _computes(file, wait)
    if clock := clock_in_a_step(editing, loop) if can_move else clocks[0]:
        raise Refusal(f"{clock} reads a clock, whose time would then leave out the GPU's work")
    require_one_end(editing, loop, file.variables_in(call))
    return file.code(call)


def _computes(file: PythonFile, wait: cst.CSTNode) -> bool:
    """As `step(x).block_until_ready()` does, and `cupy.cuda.Device().synchronize()` does not."""
    return any(".cuda." not in file.dotted(call) for call in list(below(wait, cst.Call))[1:])
