"""From what nsys recorded to a trace that can be shared, for `run`, `try` and `fix`."""

import signal
import sqlite3
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gapline.app.kernels import prepare_to_judge
from gapline.app.run_folder import RAW
from gapline.base.errors import GaplineError
from gapline.base.progress import on_terminal
from gapline.capture import jobs, nsys
from gapline.capture.launch import POLL_S, unseen
from gapline.capture.probing import Probing, probing
from gapline.capture.program import Ending
from gapline.capture.turns import Version
from gapline.capture.window import Window
from gapline.store.recording import TRACE
from gapline.trace.notes import TRACED_STEP, notes
from trace_tables.errors import TraceError
from trace_tables.progress import Progress, silent
from trace_tables.scratch import private_folder

if TYPE_CHECKING:
    from gapline.analysis.long_traces import Whole
    from gapline.trace.model import Trace

_Read = tuple["Trace", "Whole | None"]

_WHOLE_RUN = Window(duration_s=60, stop=True)  # which bounds the trace, and the wait
_USUAL_STEPS = 10  # which hold the work that comes every few steps
_TAKING_THE_LIKELIEST = (
    "the program ended before its steps were timed. So it runs again, with the loop at {} as the step."
)
_LIKE_THE_LAST_NOTE = """
    INSERT INTO NVTX_EVENTS (start, eventType, globalTid, domainId, text)
    SELECT start, eventType, globalTid, domainId, :note FROM NVTX_EVENTS JOIN StringIds ON id = textId
    WHERE value = 'end of steps' AND globalTid >> 24 & 0xFFFFFF = :pid ORDER BY start DESC LIMIT 1
"""


class ProgramFailed(Exception):
    """In a run that gapline added. The message goes on from "the program"."""


class RunUnderNsys:
    """Its traces are in `folder`. Unless it is `kept`, they get no scrubbed copy.

    Once its steps are captured, nsys takes seconds to write them, while the program is watched. It is then stopped.
    gapline would only wait, so it loads its libraries and reads the trace meanwhile.
    """

    def __init__(self, probed: Probing, folder: Path, *, kept: bool = True, is_a_guess: bool = False) -> None:
        self.probed, self.folder, self._kept = probed, folder, kept
        self._is_named = bool(probed.window.step_line) and not is_a_guess  # the step's loop, by the user
        self._over = threading.Event()
        self._early: Future[None]
        self._trace: _Read | None = None
        self._notes_in_it: dict[int, str] = {}
        self.later_failure = ""  # of the program, once its steps had been captured

    def run(self, flags: Sequence[str] = (), **how: Any) -> Ending:
        """`how` is for `program.capture`."""
        with ThreadPoolExecutor(1) as beside:
            self._early = beside.submit(self._read_once_written)
            try:
                return self.probed.capture(self.folder / RAW, flags, **how)
            finally:
                self._over.set()

    @property
    def later_notes(self) -> Mapping[int, str]:
        """What the watch has found so far, by pid."""
        return self.probed.steps.notes if self.probed.steps else {}

    def read(self, *, undisturbed: bool = True) -> _Read:
        """Reads again only if the watch has found more."""
        self._over.set()
        self._early.result()
        prepare_to_judge(self.probed)
        if not self._trace or self._notes_in_it != self.later_notes:
            with on_terminal() as show:
                self._read(show)
        assert self._trace
        steps, (trace, whole) = self.probed.steps, self._trace
        if steps and undisturbed:
            steps.require_recorded(int((notes(trace.marks)["name"] == TRACED_STEP).sum()))
        return trace, whole

    def loop_with_no_work(self, trace: "Trace") -> str | None:
        """The line of a loop that gapline took for the step, if the trace shows that it is none."""
        from gapline.steps.workless import steps_lack_work

        steps = self.probed.steps
        if not steps or not self.probed.window.stop or self._is_named or "timed" not in steps.heard:
            return None
        return str(steps.heard["timed"]["line"]) if steps_lack_work(trace) else None

    def _read_once_written(self) -> None:
        prepare = cache(lambda: prepare_to_judge(self.probed))
        while (steps := self.probed.steps) and not self._over.wait(POLL_S):
            if steps.closed_at:  # any earlier, and it would slow the steps that are timed
                prepare()
                import_module("gapline.app.report")
                if nsys.written(self.folder / RAW):
                    with suppress(GaplineError):  # Ctrl-C reaches the export too. A lasting error comes again
                        self._read(silent)
                    return

    def _read(self, progress: Progress) -> None:
        """The scrubbed copy is written even if the trace cannot be read."""
        from gapline.analysis.long_traces import sampled
        from nsys_tidy.export import export
        from nsys_tidy.scrub import scrub

        with private_folder(self.folder) as scratch, ThreadPoolExecutor(1) as beside:
            exported = scratch / "trace.sqlite"
            try:
                exporting = beside.submit(export, self.folder / RAW, exported)
                import_module("gapline.app.report")
                exporting.result()
                _add_notes(exported, notes_now := dict(self.later_notes))
                scrubbing = beside.submit(scrub, exported, self.folder / TRACE, quickly=True) if self._kept else None
                read = sampled(exported, progress)
                if scrubbing:
                    scrubbing.result()
                self._trace, self._notes_in_it = read, notes_now
            except (TraceError, GaplineError) as error:
                raise GaplineError(str(error).replace(str(exported), "The trace")) from None


def _add_notes(exported: Path, by_pid: Mapping[int, str]) -> None:
    """What the probe saw after the capture belongs in the trace, as a report needs nothing else."""
    for pid, note in by_pid.items():
        with closing(sqlite3.connect(exported)) as database, database:
            database.execute(_LIKE_THE_LAST_NOTE, {"pid": pid, "note": note})


def looking_on(line: str) -> str:
    return (
        f"the steps at {line.removeprefix('@')} gave the GPU next to no work. So the program runs again, to find "
        "another loop. That run writes to none of your files."
    )


@contextmanager
def in_scratch(
    version: Version,
    steps: int | None,
    work: Path,
    say: Callable[[str], None],
    *,
    whole: bool = False,
    passed_over: Sequence[str] = (),
    lines: bool = True,
    observe: bool = False,
    kept: bool = True,
) -> Iterator[RunUnderNsys]:
    """Records a run that the user did not ask for: by steps, and if it has none to find, whole.

    The search for a loop may use up a short one, which is then named in a second run.
    With no number of `steps`, fewer are traced if they are slow. The loops at the lines `passed_over` are not taken.
    """
    window = _WHOLE_RUN if whole else Window(stop=True, steps=steps or _USUAL_STEPS, step_line=version.step_line)
    while True:
        (work / RAW).unlink(missing_ok=True)
        orders = {"observe": observe and bool(window.steps), "fewer_if_slow": not steps, "passed_over": passed_over}
        with probing(
            version.command, window, version.root, say, lines=lines, variables=version.variables, orders=orders
        ) as probed:
            captured = RunUnderNsys(probed, work, kept=kept, is_a_guess=window.step_line != version.step_line)
            _run_unseen(captured, version, work)
            if nsys.captured(work / RAW) or not probed.steps:
                nsys.require_report(work / RAW)
                yield captured
                return
            if (line := probed.steps.likeliest_loop) and not window.step_line and line not in passed_over:
                say(_TAKING_THE_LIKELIEST.format(line.removeprefix("@")))
                window = replace(window, step_line=line)
            else:
                say(f"{probed.why_not_captured(work / RAW)} The whole program is recorded instead.")
                window = _WHOLE_RUN


def _run_unseen(captured: RunUnderNsys, version: Version, work: Path) -> None:
    with tempfile.TemporaryFile() as output:
        with version.sandbox() as sandbox, unseen(output) as streams:
            ending = captured.run(sandbox=sandbox, streams=streams)
        if ending.failed:
            (work / RAW).unlink(missing_ok=True)
            (work / TRACE).unlink(missing_ok=True)
            raise ProgramFailed(jobs.failure(jobs.ending(ending.status), output, version.command))
        if ending.status not in (0, -signal.SIGKILL) or jobs.has_a_traceback(output):  # it may be killed as it exits
            captured.later_failure = jobs.failure("failed", output, version.command)
