"""Profiles any command, and reports on it: the library behind gapline run."""

import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gapline.app import run_folder
from gapline.app.counters import count
from gapline.app.run_folder import RAW
from gapline.base.errors import GaplineError
from gapline.base.progress import on_terminal
from gapline.base.text import terminal
from gapline.capture import driver, jobs, nsys, program
from gapline.capture.probe.ranks import Rank, rank
from gapline.capture.probing import FORKED, Probing, probing
from gapline.capture.window import Window
from gapline.store import run_failure
from gapline.store.counters import Launch
from gapline.store.recording import TRACE
from gapline.trace.notes import TRACED_STEP, notes
from trace_tables.scratch import private_folder

if TYPE_CHECKING:
    from gapline.analysis.long_traces import Whole
    from gapline.trace.model import Trace


def tell(message: str) -> None:
    """On the error stream, as the program's output may be data."""
    print(f"gapline: {terminal(message)}", file=sys.stderr, flush=True)


def source_root(command: Sequence[str]) -> Path:
    """Where the user's files are: this folder, unless the script lies outside it."""
    script = next((Path(word) for word in command if word.endswith(".py") and os.path.isfile(word)), None)  # noqa: PTH113
    return script.resolve().parent if script and not script.resolve().is_relative_to(Path.cwd()) else Path()


def run(
    command: Sequence[str],
    out: Path,
    window: Window,
    flags: Sequence[str],
    source: Path,
    *,
    marks: bool,
    counters: bool = False,
) -> int:
    """Writes the traces and the report into `out`, and gives the exit code."""
    own = own if (own := rank()) and own.size > 1 else None
    run_failure.outdate(out / f"rank-{own.number}" if own and window.steps else out)
    program.require_runnable(command)
    if counters and window.steps and not window.stop:
        raise GaplineError("--counters runs the program a second time, so the first must end. Leave out --no-stop.")
    nsys.program()
    if driver.first_gpu() is None:
        tell("there is no GPU, so only NVTX ranges are recorded.")
    elif marks and not window.steps and Path(shutil.which(command[0]) or "").resolve().name == "python3.11":
        tell("on Python 3.11, line marks slow all Python code. Use --steps, Python 3.12 or later, or --no-lines.")
    with ExitStack() as stack:
        work = _claim(stack, out, own, window)
        run_failure.outdate(work.parent)
        meeting = out / ".meeting" if own else None
        if meeting and own and own.number == 0:
            shutil.rmtree(meeting, ignore_errors=True)
            stack.callback(shutil.rmtree, meeting, ignore_errors=True)
        probed = stack.enter_context(probing(command, window, source, tell, lines=marks, meeting=meeting))
        capture = _Capture(probed, work / RAW, source, program.title(command), own if window.steps else None)
        capture.count = partial(count, command, time.monotonic(), tell) if counters else None
        ending = program.capture(
            probed.command,
            capture.draft,
            [*nsys.overridden(window.flags, flags), *flags],
            environment=probed.environment,
            stop=window.stop,
            steps=probed.steps,
            after_steps=lambda: capture.report(program.Ending()),
        )
        capture.report(ending)
        crash = jobs.ending(ending.status) if ending.failed and not ending.passed_signal else ""
        for folder in {work.parent, capture.folder or work.parent}:
            run_failure.note(folder, crash or run_failure.UNCAPTURED * bool(capture.error))
    if capture.error and not ending.failed:
        raise capture.error
    if capture.error:
        tell(f"there is no report. {capture.error}")
    return _verdict(ending)


def _claim(stack: ExitStack, out: Path, own: Rank | None, window: Window) -> Path:
    """A rank has a folder of its own with --steps, and also if it turns out to share `out` with another."""
    if not (own and window.steps):
        try:
            return stack.enter_context(run_folder.claimed(out, tell))
        except run_folder.FolderInUse:
            if not own:
                raise
    return stack.enter_context(run_folder.claimed(out / f"rank-{own.number}", tell))


@dataclass
class _Capture:
    probed: Probing
    draft: Path
    source: Path
    title: str
    rank: Rank | None
    count: Callable[["Trace", Path], list[Launch]] | None = None
    error: GaplineError | None = None
    folder: Path | None = None  # that got it
    _reported: bool = False

    def report(self, ending: program.Ending) -> None:
        """Only once. An error waits for the program's end, so that it does not bring that about."""
        if not self._reported:
            self._reported = True
            try:
                self._report(self._keep(ending), ending)
            except GaplineError as error:
                self.error = error

    def _keep(self, ending: program.Ending) -> Path:
        if why := self.probed.why_not_captured(self.draft):
            crashed = ending.failed and not ending.passed_signal  # no option of gapline's would have helped
            raise GaplineError(
                f"Nothing was captured: {'the program ended before that could begin.' if crashed else why}"
            )
        nsys.require_report(self.draft)
        usual = self.draft.parent.parent
        self.folder = out = run_folder.folder_for(usual, failed=ending.failed and not ending.passed_signal)
        run_folder.replace_capture(self.draft, out)
        if out != usual:
            tell(f"the program failed, so the report in {usual} is still that of the run before.")
        elif self.rank and self.rank.number == 0:
            run_folder.remove_other_ranks(usual.parent, self.rank.size)
        tell(f"{out / RAW} holds your whole environment, with any secrets in it. Keep it to yourself.")
        return out

    def _report(self, out: Path, ending: program.Ending) -> None:
        (trace, whole), cut_short = _read(out), self.probed.why_cut_short(ending)
        from gapline.app.report import write_report
        from gapline.render.terminal import summary

        undisturbed = not (ending.failed or ending.passed_signal)
        if self.probed.steps and undisturbed:
            self.probed.steps.require_recorded(int((notes(trace.marks)["name"] == TRACED_STEP).sum()))
        if ending.failed:
            self.title += f" (it {jobs.ending(ending.status)})"
        elif cut_short or ending.passed_signal:
            self.title += " (the capture was cut short)"
        counted = self.count(trace, out) if self.count and undisturbed else []
        report = write_report(trace, out, whole, name=self.title, source=self.source, counted=counted)
        print(summary(report), file=sys.stderr)
        for hint in filter(None, [cut_short, *self._hints(trace, ending)]):
            tell(hint)
        tell(f"wrote {out / 'report.md'}. Open {out / 'report.html'} to explore the timeline.")

    def _hints(self, trace: "Trace", ending: program.Ending) -> Iterator[str | None]:
        window = self.probed.window
        if window == Window() and trace.calls["name"].isin(["cudaProfilerStart", "cuProfilerStart"]).any():
            yield "this is the whole run, with its start-up. --profiler-api captures only what the program marks."
        if trace.devices.empty and driver.first_gpu() and ending.status < 0:
            yield "a killed program takes its CUDA events with it. Try --steps or --duration, which end sooner."
        if trace.devices.empty and self.probed.forked:
            yield FORKED
        if not (window.steps or ending.failed or (trace.marks["domain"] == "lines").any()):
            yield self.probed.why_no_lines()
        if self.rank and self.rank.number == 0:
            yield f"each rank has a report of its own. To join them: gapline report {self.draft.parents[2]}"


def _read(out: Path) -> tuple["Trace", "Whole | None"]:
    """Also writes the scrubbed copy, first, so that it is there even if the trace cannot be read."""
    from nsys_tidy.export import export
    from nsys_tidy.scrub import scrub
    from trace_tables.errors import TraceError

    with private_folder(out) as scratch:
        exported = scratch / "trace.sqlite"
        try:
            export(out / RAW, exported)
            scrub(exported, out / TRACE)
        except TraceError as error:
            raise GaplineError(str(error)) from None
        tell(f"{out / TRACE} is a scrubbed copy, and safe to share.")
        from gapline.analysis.long_traces import sampled

        try:
            with on_terminal() as show:
                return sampled(exported, show)
        except GaplineError as error:
            raise GaplineError(str(error).replace(str(exported), "The trace")) from None


def _verdict(ending: program.Ending) -> int:
    if ending.stopped:
        tell("the program was stopped, as the capture was over. --no-stop lets it run on.")
    elif ending.passed_signal and ending.status:
        tell(f"the program was interrupted by {signal.Signals(ending.passed_signal).name}.")
        return 128 + ending.passed_signal
    elif ending.failed:
        tell(f"the program failed: it {jobs.ending(ending.status)}.")
    return int(ending.failed)
