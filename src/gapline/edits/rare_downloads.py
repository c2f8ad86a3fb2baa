"""Downloads an array only in the steps that use it.

host = grid.get()             if step % 100 == 0:
if step % 100 == 0:      →        host = grid.get()
    plot(host)                    plot(host)
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import libcst as cst

from gapline.edits.clocks import clock_in_a_step, clocks_in
from gapline.edits.evidence import Evidence
from gapline.edits.launches import launch_in
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.project import holders_of, readers_elsewhere, require_one_end
from gapline.edits.reductions import Download, download_at, uses_of
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.spelling import Spelling
from gapline.edits.syntax import below, only_part
from gapline.edits.waits import require_work_in_order

_LEAVING = (cst.Break, cst.Continue, cst.Raise)


def offers(spelling: Spelling, evidence: Evidence) -> Iterator[Edit]:
    """One edit for all, as any download that is left waits as the others did."""
    lines = []
    for line in evidence.lines_of(spelling.library) if evidence.observed.steps else ():
        editing = Editing(evidence, evidence.sources, line.path)
        download = download_at(spelling, editing, line.number)
        if download and download.name and not any(map(editing.runs_in_every_step, uses_of(editing, download))):
            lines.append(line)
    if lines:
        apply = partial(_move_all, spelling, evidence, lines)
        yield Edit("Download the array only where it is used", lines[0], Grade.IDENTICAL, apply, stage=Stage.COPIES)


def _move_all(spelling: Spelling, evidence: Evidence, lines: list[SourceLine], sources: Sources) -> Sources:
    refusals = []
    for line in sorted(lines, reverse=True):
        editing = Editing(evidence, sources, line.path)
        try:
            sources = _move(editing, download_at(spelling, editing, editing.now(line)))
        except Refusal as refusal:
            refusals.append(refusal)
    if len(refusals) == len(lines):
        raise refusals[0]
    return sources


def _move(editing: Editing, download: Download | None) -> Sources:
    """Into the one `if` below it that uses it, and to the loop's end."""
    if not (download and download.name):
        raise Refusal("another edit has taken its download away")
    file, loop, statement = editing.file, editing.step_loop, editing.file.statement_of(download.call)
    if not only_part(statement) or file.parent(file.parent(statement)) is not loop:
        raise Refusal("it is no statement of the loop itself")
    below_it = list(loop.body.body)[list(loop.body.body).index(statement) + 1 :]
    uses = uses_of(editing, download)
    branch = next((each for each in below_it if isinstance(each, cst.If) and _holds_any(editing, each, uses)), None)
    after = [use for use in uses if file.function_of(use) is file.function_of(loop) and _is_below(editing, use, loop)]
    for use in uses:
        if not (use in after or (branch and file.is_in(use, branch.body) and not _is_written(editing, use))):
            raise Refusal(f"{file.where(use)} may need {download.name.value} of any step")
    _require_the_same_array(editing, download, below_it, branch)
    _require_no_need_of_its_wait(editing, download.name)
    is_needed_at_the_end = bool(after) or any(clocks_in(editing))
    fails_with_no_steps = after and sum(map(file.is_bound_here, file.mentions(download.name))) == 1
    fails_with_no_steps = fails_with_no_steps and not download.into_a_buffer
    needed = file.variables_in(download.array) if is_needed_at_the_end and not fails_with_no_steps else []
    require_one_end(editing, loop, needed)
    code = file.code(only_part(statement) or statement)
    if branch:
        editing.insert_before(branch.body.body[0], f"# Downloaded only in the steps that use it.\n{code}")
    editing.remove(statement)
    if not is_needed_at_the_end:
        return editing.done().retiring(download.name.value)
    editing.insert_after(loop, f"{code}  # once, as the last step left it")
    return editing.done().retiring(f"{download.name.value} in the loop")


def _is_below(editing: Editing, node: cst.CSTNode, loop: cst.CSTNode) -> bool:
    return editing.file.line(node) > editing.file.lines(loop)[-1]


def _holds_any(editing: Editing, branch: cst.If, uses: list[cst.Name]) -> bool:
    return isinstance(branch.body, cst.IndentedBlock) and any(editing.file.is_in(use, branch) for use in uses)


def _is_written(editing: Editing, name: cst.Name) -> bool:
    return editing.file.is_bound_here(name) or editing.file.is_changed_here(name)


def _require_the_same_array(editing: Editing, download: Download, below_it: list[Any], branch: Any) -> None:
    """From the download to the loop's end. Any call but in the branch might launch a kernel that writes there."""
    file, loop, array = editing.file, editing.step_loop, download.array
    if not isinstance(array, cst.Name) or len(loop.body.body) == 1:
        raise Refusal(f"any code may change {file.code(array)}")
    later = [*below_it, *([loop.test] if isinstance(loop, cst.While) else ())]
    owners = [each for holder in holders_of(editing, array) for each in file.mentions(holder)]
    owners = [each for each in owners if file.is_changed_here(each) or file.is_called(file.whole_path(each))]
    for mention in [*file.mentions_with_aliases(array), *owners]:
        if file.function_of(mention) is not file.function_of(loop) or any(file.is_in(mention, e) for e in later):
            raise Refusal(f"{file.where(mention)} may change {array.value} before it is downloaded")
    for call in (each for statement in below_it for each in below(statement, cst.Call)):
        may_launch = launch_in(call) or not (branch and file.is_in(call, branch.body))
        if may_launch and not file.dotted(call).isalpha():
            raise Refusal(f"{file.where(call)} may change {array.value} before it is downloaded")
    if way_out := next((node for node in below(loop, cst.CSTNode) if isinstance(node, _LEAVING)), None):
        raise Refusal(f"{file.where(way_out)} may end a step before or after its download")


def _require_no_need_of_its_wait(editing: Editing, name: cst.Name) -> None:
    require_work_in_order(editing, r"|\bstream\b")
    if readers := readers_elsewhere(editing, name):
        raise Refusal(f"{readers[0]} may read {name.value} too")
    if clock := clock_in_a_step(editing, editing.step_loop):
        raise Refusal(f"{clock} reads a clock, whose time would then leave out the GPU's work")
