"""Finds edits, and keeps those that it has run, checked and timed: the library behind gapline fix."""

import os
import shlex
import signal
import stat
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gapline.analysis.diagnosis import Diagnosis
from gapline.app import run_folder
from gapline.app.diagnosing import Diagnosed, RunsToAdd, diagnosed
from gapline.app.recorded import ProgramFailed
from gapline.app.report import write_report
from gapline.base import files
from gapline.base.errors import GaplineError
from gapline.base.progress import tell
from gapline.base.prose import say
from gapline.base.verdict import Change
from gapline.capture import nsys, signals
from gapline.capture.program import title
from gapline.edits.model import Edit, Grade
from gapline.edits.sources import SourceLine, Sources
from gapline.experiments.laboratory import Laboratory
from gapline.experiments.offers import carried_out
from gapline.experiments.search import Gain, Measured, PatchedProgramFailed, Search, UnchangedProgramFailed
from gapline.render.json import record_json
from gapline.render.terminal import plain_text, summary
from gapline.report.fix import FORMAT, Dropped, Fixing, Kept, Promise, fix_section
from gapline.report.names import with_code
from gapline.report.trial import Saving
from trace_tables.scratch import private_folder

PATCH, RESULT = "fix.patch", "fix.json"
_USUAL_BUDGET_S, _BUDGET_IN_DIAGNOSES = 170, 10  # the second is for a program that is slow to start
_TOO_SHORT = "the program has no loop that runs for long enough to time an edit in"
_NO_GRAPH = "A CUDA graph was tried and dropped, as {}. {}"
_LARGER_BATCHES = "More work in each launch, as from larger batches, spreads the cost."
_NO_GPU_WORK = "the program was not seen to use a GPU"
_NOT_OBSERVED = "the loop ended, or stood still, before gapline had seen what its lines do. Let it run for longer"

_Promises = dict[tuple[str, SourceLine], tuple[Promise, ...]]  # by an edit's title and line


class _OutOfTime(BaseException):
    pass


def fix(
    command: Sequence[str], out: Path, adding: RunsToAdd, allowed: Grade, budget_s: float | None, *, apply: bool
) -> int:
    """Writes the patch, its figures and the report into `out`, and gives the exit code."""
    began = time.monotonic()
    nsys.program()
    with adding.of("fix", command) as (program,), run_folder.claimed(out, tell) as work:
        sources = Sources(program.root)
        tell("the program will run many times, each in a scratch place of its own. It writes to none of your files.")
        try:
            first = diagnosed(program, sources, adding.steps, work)
        except ProgramFailed as failure:
            tell(f"the program {failure}.")
            return 1
        laboratory = Laboratory(program, first.evidence, first.load_s, tell)
        search = Search(laboratory, sources, allowed, tell)
        budget_s = budget_s or max(_USUAL_BUDGET_S, _BUDGET_IN_DIAGNOSES * first.load_s)
        promises = _promises(first, sources)
        stopped = _search(search, first, promises, adding.steps, began + budget_s - time.monotonic())
        patch = search.best.patch(_from_here(program.root))
        result = _result(search, first, promises, stopped)
        section = fix_section(result, patch.decode(errors="replace"))
        report = write_report(_as_tried(first, search), work, first.whole, name=title(command), patch=section)
        lost = stopped == "interrupted" and not patch
        folder = run_folder.publish(work, out, "fix", tell, "interrupted" * lost)
        if patch:
            files.write(folder / PATCH, patch)
        elif not lost:
            (folder / PATCH).unlink(missing_ok=True)
        if not (lost and (folder / RESULT).exists()):
            files.write(folder / RESULT, record_json(result))
    if not patch:
        print(summary(report), end="\n\n", file=sys.stderr)
    print(plain_text(fix_section(result, "")))
    _hand_over(search.best, folder, apply=apply and stopped != "interrupted")
    return 128 + signal.SIGINT if stopped == "interrupted" else 0


def _search(search: Search, first: Diagnosed, promises: _Promises, steps: int | None, seconds: float) -> str:
    """Gives why it stopped early, if it did. Each further diagnosis adds to the promises."""

    def diagnose_again(sources: Sources) -> list[Edit]:
        tell("diagnosing the patched program, as one fix uncovers the next.")
        with private_folder() as work:
            again = diagnosed(search.laboratory.version(sources), sources, steps, work, again=True)
            kept = {(gain.edit.title, gain.edit.line) for gain in search.gains}
            promises.update({edit: own for edit, own in _promises(again, sources).items() if edit not in kept})
            return again.edits

    try:
        with _time_limit(seconds):
            search.run(first.edits, diagnose_again)
    except _OutOfTime:
        return "" if search.has_tried_all else "the time was up. A larger --budget tries more"
    except KeyboardInterrupt:
        return "interrupted"
    except UnchangedProgramFailed as failure:
        return f"the program {failure}"
    except (ProgramFailed, PatchedProgramFailed) as failure:  # the first is of a further diagnosis
        search.withdraw(f"in a later run, the patched program {failure}")
        return "the patched program failed"
    except GaplineError as error:  # what has been gained stands
        return str(error).removesuffix(".")
    except Exception as error:
        tell(f"{traceback.format_exc()}That is a fault of gapline's. What has been gained so far stands.")
        return f"gapline failed, with {type(error).__name__}"
    return _why_nothing_was_offered(first)


def _why_nothing_was_offered(first: Diagnosed) -> str:
    """If that was not for lack of a fitting edit."""
    if first.failure and not first.evidence.observed.steps:
        return f"while gapline watched what its lines do, the program {first.failure}"
    if first.diagnosis.trace.devices.empty and not first.edits:
        return _NO_GPU_WORK
    if first.evidence.observed.steps:
        return ""
    return _NOT_OBSERVED if first.evidence.loop else _TOO_SHORT


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    def stop(*_: object) -> None:
        raise _OutOfTime

    before = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, min(max(seconds, 1e-3), 1e8))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def _promises(found: Diagnosed, version: Sources) -> _Promises:
    return {
        (edit.title, edit.line): tuple(
            Promise(each.pattern, each.location, each.step.step_ns, None if each.upper_bound else each.promised_ns)
            for each in carried_out(edit, found.diagnosis, version, found.evidence.loop)
        )
        for edit in found.edits
    }


def _as_tried(first: Diagnosed, search: Search) -> Diagnosis:
    """Where the graph was dropped, its findings promise nothing. One that was never timed may be made by hand."""
    advice = {
        finding: say(
            _NO_GRAPH, with_code(reason), _LARGER_BATCHES if search.was_timed_in_vain(edit) else finding.advice
        )
        for edit in first.edits
        if edit.replays and (reason := search.dropped.get((edit.title, edit.line)))
        for finding in carried_out(edit, first.diagnosis, first.evidence.sources, first.evidence.loop)
    }
    return first.diagnosis.with_no_promise(advice)


def _result(search: Search, first: Diagnosed, promises: _Promises, stopped: str) -> Fixing:
    untried = {(edit.title, edit.line): "the search stopped before it was decided" for edit in search.waiting}
    dropped = tuple(
        Dropped(title, str(line), reason, promises[title, line])
        for (title, line), reason in (untried | search.dropped).items()
    )
    whole = search.whole or Measured(first.evidence.step_ns, Change(0, 0, 0), True)
    gains = [search.gains[0]._replace(own=whole)] if len(search.gains) == 1 else search.gains
    return Fixing(
        format=FORMAT,
        loop=first.evidence.loop.removeprefix("@"),
        base_step_ns=whole.base_ns,
        step_ns=whole.base_ns * (1 + whole.change.estimate),
        steady=whole.is_steady,
        kept=tuple(_kept(gain, promises) for gain in gains),
        dropped=dropped,
        stopped=stopped,
    )


def _kept(gain: Gain, promises: _Promises) -> Kept:
    saving = Saving.of(gain.own.base_ns, gain.own.change)
    return Kept(
        title=gain.edit.title,
        location=str(gain.edit.line),
        saving=saving,
        grade=gain.checked.grade,
        compared=gain.checked.compared,
        warm_up_ns=round(gain.warm_up_ns),
        payback_steps=round(gain.warm_up_ns / saving.ns),
        note=gain.edit.note,
        promises=promises[gain.edit.title, gain.edit.line],
    )


def _from_here(root: Path) -> str:
    """Where the user's files lie outside this folder, the patch is for theirs."""
    return root.resolve().relative_to(Path.cwd()).as_posix() if root.resolve().is_relative_to(Path.cwd()) else ""


def _hand_over(best: Sources, folder: Path, *, apply: bool) -> None:
    elsewhere = "" if _from_here(best.root) else f" -d {shlex.quote(str(best.root))}"
    options = f"-p1{elsewhere} < {shlex.quote(str(folder / PATCH))}"
    if not best.changed:
        tell(f"wrote {folder / 'report.md'}. There is no patch.")
    elif not apply:
        tell(f"wrote {folder / 'report.md'}. To apply the patch: patch {options}")
    else:
        _apply(best, folder / PATCH)
        tell(f"applied {folder / PATCH}. To undo it: patch -R {options}")


def _apply(best: Sources, patch: Path) -> None:
    """To all its files, or to none."""
    now = Sources(best.root)
    for path in best.changed:
        if obstacle := _why_not_to_write(path, best, now):
            raise GaplineError(f"{path} {obstacle}, so {patch} was not applied.")
    with signals.put_off():
        for path in sorted(best.changed, key=now.exists):  # new files first
            files.rewrite((best.root / path).resolve(), best.changed[path])


def _why_not_to_write(path: str, best: Sources, now: Sources) -> str:
    file = (best.root / path).resolve()
    if now.original(path) != best.original(path):
        return "has changed since gapline read it"
    if not file.is_relative_to(best.root.resolve()):
        return "is a link to a file outside the project, which others may share"
    is_read_only = file.exists() and not file.stat().st_mode & stat.S_IWUSR
    return "is read-only" if is_read_only or not os.access(file.parent, os.W_OK) else ""
