"""Profiles any command, and reports on it: the library behind gapline run."""

import os
import shutil
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from gapline.app import recorded, run_folder
from gapline.app.counters import count
from gapline.app.kernels import has_own_kernels, judge_own
from gapline.app.recorded import RunUnderNsys
from gapline.app.run_folder import RAW
from gapline.base.errors import GaplineError
from gapline.base.progress import tell
from gapline.capture import driver, held_writes, jobs, nsys, program, signals
from gapline.capture.launch import require_runnable
from gapline.capture.probe.ranks import Rank, rank
from gapline.capture.probing import FORKED, Probing, probing
from gapline.capture.program import Ending
from gapline.capture.sandbox import Isolation, Sandbox, held_back
from gapline.capture.turns import Version
from gapline.capture.window import Window
from gapline.store import run_failure
from gapline.store.counters import Launch
from gapline.store.recording import TRACE

if TYPE_CHECKING:
    from gapline.report.model import Report
    from gapline.trace.model import Trace


def source_root(command: Sequence[str]) -> Path:
    """Where the user's files are: this folder, unless the script lies outside it."""
    script = next((Path(word) for word in command if word.endswith(".py") and os.path.isfile(word)), None)  # noqa: PTH113
    return script.resolve().parent if script and not script.resolve().is_relative_to(Path.cwd()) else Path()


@dataclass(frozen=True)
class RunOptions:
    flags: Sequence[str] = ()  # for nsys
    lines: bool = True
    counters: bool = False
    in_place: bool = False  # a program that will be stopped writes to the user's files all the same
    network: bool = False  # for any run that gapline adds


def run(command: Sequence[str], out: Path, window: Window, source: Path, options: RunOptions) -> int:
    """Writes the traces and the report into `out`, and gives the exit code."""
    own = own if (own := rank()) and own.size > 1 else None
    run_failure.outdate(out / f"rank-{own.number}" if own and window.steps else out)
    _check(command, window, options)
    with ExitStack() as stack:
        work = _claim(stack, out, own, window)
        run_failure.outdate(work.parent)
        meeting = out / ".meeting" if own else None
        if meeting and own and own.number == 0:
            shutil.rmtree(meeting, ignore_errors=True)
            stack.callback(shutil.rmtree, meeting, ignore_errors=True)
        # Ranks that separate runs of gapline start may need each other's files.
        sandbox = stack.enter_context(held_back(source)) if window.stop and not (own or options.in_place) else None
        if sandbox:  # at the very end, so that a second run finds the files as the first did, and also after Ctrl-C
            stack.callback(_put_in_place, sandbox, out)
        orders = {"watch": bool(sandbox) or not window.stop}  # in place, each further step may overwrite more
        probed = stack.enter_context(
            probing(command, window, source, tell, lines=options.lines, meeting=meeting, orders=orders)
        )
        again = Version(command, source, isolation=Isolation(options.network))
        result = _Result(again, options, work, own if window.steps else None)
        captured = RunUnderNsys(probed, work)
        ending = captured.run(
            options.flags,
            sandbox=sandbox,
            say=tell,
            while_watched=lambda: result.report_early(captured),
            after_steps=lambda: result.report(captured, Ending()),
        )
        result.report(captured, ending)
        crash = jobs.ending(ending.status) if ending.failed and not ending.passed_signal else ""
        for folder in {work.parent, result.folder or work.parent}:
            run_failure.note(folder, crash)
            if not crash and (result.error or folder != result.folder):
                run_failure.outdate(folder)
    if result.error and not ending.failed:
        raise result.error
    if result.error:
        tell(f"there is no report. {result.error}")
    status = _verdict(ending, sandboxed=bool(sandbox))
    if result.why_no_counters and not status:
        raise GaplineError(f"The report has no counters: {result.why_no_counters}")
    return status


def _check(command: Sequence[str], window: Window, options: RunOptions) -> None:
    require_runnable(command)
    if options.counters and window.steps and not window.stop:
        raise GaplineError("--counters runs the program a second time, so the first must end. Leave out --no-stop.")
    if options.counters and (own := rank()) and own.size > 1:
        raise GaplineError("--counters would leave the other ranks waiting. Count a run of one process.")
    nsys.program()
    if driver.first_gpu() is None:
        tell("there is no GPU, so only NVTX ranges are recorded.")
    elif options.lines and not window.steps and Path(shutil.which(command[0]) or "").resolve().name == "python3.11":
        tell("on Python 3.11, line marks slow all Python code. Use --steps, Python 3.12 or later, or --no-lines.")


def _claim(stack: ExitStack, out: Path, own: Rank | None, window: Window) -> Path:
    """A rank has a folder of its own with --steps, and also if it turns out to share `out` with another."""
    if not (own and window.steps):
        try:
            return stack.enter_context(run_folder.claimed(out, tell))
        except run_folder.FolderInUse:
            if not own:
                raise
    return stack.enter_context(run_folder.claimed(out / f"rank-{own.number}", tell))


@signals.put_off()
def _put_in_place(sandbox: Sandbox, out: Path) -> None:
    if sandbox.ended_by_itself and (left := held_writes.put_in_place(sandbox)):
        tell(
            "some files that the program wrote could not be put in place, as something else had changed them "
            f"meanwhile, or the disk is full. They are in {held_writes.keep(left, sandbox, out)}."
        )


@dataclass
class _Result:
    again: Version  # the program, for any run that gapline adds
    options: RunOptions
    work: Path
    rank: Rank | None
    error: GaplineError | None = None
    folder: Path | None = None  # that got it
    why_no_counters: str = ""
    began: float = field(default_factory=time.monotonic)
    _early: "Report | None" = None
    _reported: bool = False

    def report_early(self, captured: RunUnderNsys) -> None:
        """A watch can be long, and seldom finds anything. So only a report that needs the GPU again waits for it."""
        if self.options.counters or has_own_kernels(captured.probed):
            return
        with suppress(GaplineError):  # a lasting error comes again
            if not captured.loop_with_no_work(captured.read()[0]):
                report = self._write(captured, Ending())
                captured.folder, self._early = self._publish(""), report
                tell(f"{captured.folder / 'report.md'} is ready. The loop is still watched, for rare work.")

    def report(self, captured: RunUnderNsys, ending: Ending) -> None:
        """Only once. An error waits for the program's end, so that it does not bring that about."""
        if self._reported:
            return
        self._reported = True
        try:
            if self._early:
                self._show(self._write(captured, Ending()) if captured.later_notes else self._early, captured, Ending())
                return
            with ExitStack() as stack:
                if why := captured.probed.why_not_captured(self.work / RAW):
                    captured = stack.enter_context(self._whole_run(captured.probed, ending, why))
                nsys.require_report(self.work / RAW)
                self._report(captured, ending)
        except recorded.ProgramFailed as failure:
            self.error = GaplineError(f"Nothing was captured: in its second run, the program {failure}.")
        except GaplineError as error:
            self.error = error
            if (self.work / RAW).exists():
                self._publish("failed")

    def _whole_run(self, first: Probing, ending: Ending, why: str) -> AbstractContextManager[RunUnderNsys]:
        """Nothing has recorded the first run, so only a second can show what a short program does."""
        if ending.failed and not ending.passed_signal:  # no option of gapline's would have helped
            why = "the program ended before that could begin."
        if ending.status or ending.passed_signal or self.rank or not first.steps:
            raise GaplineError(f"Nothing was captured: {why}")
        tell(f"{why} So the program runs again, to be recorded whole. That run writes to none of your files.")
        return recorded.in_scratch(self.again, None, self.work, tell, whole=True, lines=self.options.lines)

    def _report(self, captured: RunUnderNsys, ending: Ending) -> None:
        probed, (trace, _) = captured.probed, captured.read(undisturbed=ending.undisturbed)
        may_look_on = ending.undisturbed and not (self.rank or probed.orders.passed_over)
        if may_look_on and (line := captured.loop_with_no_work(trace)):
            tell(recorded.looking_on(line))
            with recorded.in_scratch(
                self.again, probed.window.steps, self.work, tell, passed_over=[line], lines=self.options.lines
            ) as second:
                self._report(second, ending)
            return
        report = self._write(captured, ending)
        self._publish("" if ending.undisturbed else "interrupted" if ending.passed_signal else "failed")
        self._show(report, captured, ending)

    def _write(self, captured: RunUnderNsys, ending: Ending) -> "Report":
        from gapline.analysis.diagnosis import diagnose
        from gapline.app.report import write_report

        probed, (trace, whole) = captured.probed, captured.read(undisturbed=ending.undisturbed)
        title = program.title(self.again.command)
        if ending.failed:
            title += f" (it {jobs.ending(ending.status)})"
        elif probed.why_cut_short(ending) or ending.passed_signal:
            title += " (the capture was cut short)"
        counted = self._count(probed, trace) if self.options.counters and ending.undisturbed else None
        own = judge_own(trace, probed, captured.folder, tell)
        diagnosis = diagnose(trace, source=self.again.root, kernels=own, counted=counted)
        return write_report(diagnosis, captured.folder, whole, name=title)

    def _show(self, report: "Report", captured: RunUnderNsys, ending: Ending) -> None:
        from gapline.render.terminal import summary

        assert self.folder
        print(summary(report), file=sys.stderr)
        for hint in filter(None, self._hints(captured, ending)):
            tell(hint)
        tell(f"wrote {self.folder / 'report.md'}. Open {self.folder / 'report.html'} to explore the timeline.")

    def _count(self, probed: Probing, trace: "Trace") -> list[Launch]:
        try:
            return count(self.again, probed, self.began, tell, trace, self.work)
        except GaplineError as error:
            self.why_no_counters = str(error)
            return []

    def _publish(self, mishap: str) -> Path:
        usual = self.work.parent
        self.folder = out = run_folder.publish(self.work, usual, "run", tell, mishap)
        if out == usual and self.rank and self.rank.number == 0:
            run_folder.remove_other_ranks(usual.parent, self.rank.size)
        tell(f"{out / RAW} holds your whole environment, with any secrets in it. Keep it to yourself.")
        if (out / TRACE).exists():
            tell(f"{out / TRACE} is a scrubbed copy, and safe to share.")
        return out

    def _hints(self, captured: RunUnderNsys, ending: Ending) -> Iterator[str | None]:
        probed, window, (trace, _) = captured.probed, captured.probed.window, captured.read(undisturbed=False)
        yield probed.why_cut_short(ending)
        if window == Window() and trace.calls["name"].isin(["cudaProfilerStart", "cuProfilerStart"]).any():
            yield "this is the whole run, with its start-up. --profiler-api captures only what the program marks."
        if trace.devices.empty and driver.first_gpu() and ending.status < 0:
            yield "a killed program takes its CUDA events with it. Try --steps or --duration, which end sooner."
        if trace.devices.empty and probed.forked:
            yield FORKED
        if not (window.steps or ending.failed or (trace.marks["domain"] == "lines").any()):
            yield probed.why_no_lines()
        if self.rank and self.rank.number == 0:
            yield f"each rank has a report of its own. To join them: gapline report {self.work.parents[1]}"


def _verdict(ending: Ending, *, sandboxed: bool) -> int:
    if ending.stopped:
        dropped = " Your files are as they were: what it wrote has been dropped." * sandboxed
        tell(f"the program was stopped, as the capture was over.{dropped} --no-stop lets it run on.")
    elif ending.passed_signal and ending.status:
        tell(f"the program was interrupted by {signal.Signals(ending.passed_signal).name}.")
        return 128 + ending.passed_signal
    elif ending.failed:
        hint = " If it works alone, it may need --in-place." * sandboxed
        tell(f"the program failed: it {jobs.ending(ending.status)}.{hint}")
    return int(ending.failed)
