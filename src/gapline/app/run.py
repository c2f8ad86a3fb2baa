"""Profiles any command, and reports on it: the library behind gapline run."""

import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gapline.base.errors import GaplineError
from gapline.base.text import terminal
from gapline.capture import driver, jobs, nsys, probe, program, sockets
from gapline.capture.probe.ranks import rank
from gapline.capture.steps import Steps
from gapline.capture.window import Window
from gapline.store.recording import TRACE

if TYPE_CHECKING:
    from gapline.trace.model import Trace

RAW = "trace.nsys-rep"

_REPORT_FILES = ("report.md", "findings.csv", "timeline.svg", "finding-[0-9].svg", "sweep-[0-9].svg", TRACE, RAW)


def _say(message: str) -> None:
    """On the error stream, as the program's output may be data."""
    print(f"gapline: {terminal(message)}", file=sys.stderr, flush=True)


def source_root(command: Sequence[str]) -> Path:
    """Where the user's files are: this folder, unless the script lies outside it."""
    script = next((Path(word) for word in command if word.endswith(".py") and os.path.isfile(word)), None)  # noqa: PTH113
    return script.resolve().parent if script and not script.resolve().is_relative_to(Path.cwd()) else Path()


def run(command: Sequence[str], out: Path, window: Window, flags: Sequence[str], source: Path, *, marks: bool) -> int:  # noqa: C901
    """Writes the traces and the report into `out`, and gives the exit code."""
    program.require_runnable(command)
    nsys.program()
    gpu = driver.first_gpu() is not None
    if not gpu:
        _say("there is no GPU, so only NVTX ranges are recorded.")
    elif marks and not window.steps and Path(shutil.which(command[0]) or "").resolve().name == "python3.11":
        _say("on Python 3.11, line marks slow all Python code. Use --steps, Python 3.12 or later, or --no-lines.")
    meeting, own = out.absolute() / ".meeting", rank()
    if window.steps and own and own.size > 1:
        out = out / f"rank-{own.number}"
    with _private_folder(out) as scratch, sockets.listening() as listener:
        if not (own and own.number):
            shutil.rmtree(meeting, ignore_errors=True)
        draft, reported = Path(scratch, RAW), False
        steps = Steps(listener, window.steps, window.step_line, _say) if window.steps else None
        address = listener.getsockname()
        orders = probe.Orders(str(source.resolve()), marks, window.steps, window.step_line, gpu, address, str(meeting))

        def report(ending: program.Ending) -> None:
            nonlocal reported
            reported = True
            if steps and not steps.opened:
                raise GaplineError(f"Nothing was captured. {steps.why_none}")
            if window.why_unopened and not nsys.captured(draft):
                raise GaplineError(f"Nothing was captured: {window.why_unopened}.")
            nsys.require_report(draft)
            _replace_traces(draft, out)
            _report(out, Path(scratch), source, program.title(command), window, ending)
            if steps and steps.shortfall:
                _say(steps.shortfall)

        ending = program.capture(
            command,
            draft,
            [*nsys.overridden(window.flags, flags), *flags],
            environment=window.environment | (probe.environment(orders) if marks or steps else {}),
            stop=window.stop,
            steps=steps,
            after_steps=lambda: report(program.Ending()),
        )
        if not (own and own.number):
            shutil.rmtree(meeting, ignore_errors=True)
        try:
            if not reported:
                report(ending)
        except GaplineError as error:
            if not ending.failed:
                raise
            _say(f"there is no report. {error}")
    return _verdict(ending)


def _private_folder(out: Path) -> tempfile.TemporaryDirectory[str]:
    try:
        if not out.exists():
            out.mkdir(parents=True)
            (out / ".gitignore").write_text(f"{RAW}\n")
        scratch = tempfile.TemporaryDirectory(prefix=".capture-", dir=out)
        Path(scratch.name, ".gitignore").write_text("*\n")  # a kill leaves the unscrubbed export here
        return scratch
    except OSError as error:
        raise GaplineError(f"Cannot write to {out}: {error.strerror}. Choose another folder with --out.") from None


def _replace_traces(draft: Path, out: Path) -> None:
    if (out / RAW).exists():  # an earlier run's report must not pass for this one's
        for path in [path for pattern in _REPORT_FILES for path in out.glob(pattern)]:
            path.unlink()
    draft.chmod(0o600)
    draft.replace(out / RAW)
    _say(f"{out / RAW} holds your whole environment, with any secrets in it. Keep it to yourself.")


def _report(out: Path, scratch: Path, source: Path, title: str, window: Window, ending: program.Ending) -> None:
    from nsys_tidy.export import export
    from nsys_tidy.scrub import scrub
    from trace_tables.errors import TraceError

    exported = scratch / "trace.sqlite"
    try:
        export(out / RAW, exported)
        scrub(exported, out / TRACE)
    except TraceError as error:
        raise GaplineError(str(error)) from None
    _say(f"{out / TRACE} is a scrubbed copy, and safe to share.")
    from gapline.app.report import write_report
    from gapline.render.terminal import summary
    from gapline.tables import read

    try:
        trace = read(exported)
    except GaplineError as error:
        raise GaplineError(str(error).replace(str(exported), "The trace")) from None
    failure = f" (it {jobs.ending(ending.status)})" if ending.failed else ""
    print(summary(write_report(trace, out, name=title + failure, source=source)), file=sys.stderr)
    for hint in _hints(trace, window, ending):
        _say(hint)
    _say(f"wrote {out / 'report.md'}")


def _hints(trace: "Trace", window: Window, ending: program.Ending) -> Iterator[str]:
    if window == Window() and trace.calls["name"].isin(["cudaProfilerStart", "cuProfilerStart"]).any():
        yield "this is the whole run, with its start-up. --profiler-api captures only the part that the program marks."
    if trace.devices.empty and driver.first_gpu() and ending.status < 0:
        yield "a program that is killed takes its CUDA events with it. Try --duration, to end the capture before that."


def _verdict(ending: program.Ending) -> int:
    if ending.stopped:
        _say("the program was stopped, as the capture was over. --no-stop lets it run on.")
    elif ending.passed_signal and ending.status:
        _say(f"the program was interrupted by {signal.Signals(ending.passed_signal).name}.")
        return 128 + ending.passed_signal
    elif ending.failed:
        _say(f"the program failed: it {jobs.ending(ending.status)}.")
    return int(ending.failed)
