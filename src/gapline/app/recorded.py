"""From what nsys recorded to a trace that can be shared, for `run`, `try` and `fix`."""

import sqlite3
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from importlib import import_module
from pathlib import Path
from typing import IO, TYPE_CHECKING

from gapline.app.run_folder import RAW
from gapline.base.errors import GaplineError
from gapline.base.progress import on_terminal
from gapline.capture import jobs, nsys
from gapline.capture.launch import unseen
from gapline.capture.probing import Probing, probing
from gapline.capture.turns import Version
from gapline.capture.window import Window
from gapline.store.recording import TRACE
from gapline.trace.notes import TRACED_STEP, notes
from trace_tables.scratch import private_folder

if TYPE_CHECKING:
    from gapline.analysis.long_traces import Whole
    from gapline.trace.model import Trace

_WHOLE_RUN = Window(duration_s=60, stop=True)  # which bounds the trace, and the wait
_LIKE_THE_LAST_NOTE = """
    INSERT INTO NVTX_EVENTS (start, eventType, globalTid, domainId, text)
    SELECT start, eventType, globalTid, domainId, :note FROM NVTX_EVENTS JOIN StringIds ON id = textId
    WHERE value = 'end of steps' AND globalTid >> 24 & 0xFFFFFF = :pid ORDER BY start DESC LIMIT 1
"""


class ProgramFailed(Exception):
    """In a run that gapline added. The message goes on from "the program"."""


def read(work: Path, probed: Probing, *, undisturbed: bool = True) -> tuple["Trace", "Whole | None"]:
    """Also writes the scrubbed copy, first, so that it is there even if the trace cannot be read."""
    from gapline.analysis.long_traces import sampled
    from nsys_tidy.export import export
    from nsys_tidy.scrub import scrub
    from trace_tables.errors import TraceError

    with private_folder(work) as scratch:
        exported = scratch / "trace.sqlite"
        try:
            with ThreadPoolExecutor(1) as beside:  # the report's libraries load while nsys works
                beside.submit(import_module, "gapline.app.report")
                export(work / RAW, exported)
            _add_notes(exported, probed.steps.notes if probed.steps else {})
            scrub(exported, work / TRACE, quickly=True)
            with on_terminal() as show:
                trace, whole = sampled(exported, show)
        except (TraceError, GaplineError) as error:
            raise GaplineError(str(error).replace(str(exported), "The trace")) from None
    if probed.steps and undisturbed:
        probed.steps.require_recorded(int((notes(trace.marks)["name"] == TRACED_STEP).sum()))
    return trace, whole


def _add_notes(exported: Path, by_pid: Mapping[int, str]) -> None:
    """What the probe saw after the capture belongs in the trace, as a report needs nothing else."""
    for pid, note in by_pid.items():
        with closing(sqlite3.connect(exported)) as database, database:
            database.execute(_LIKE_THE_LAST_NOTE, {"pid": pid, "note": note})


@contextmanager
def in_scratch(
    version: Version,
    steps: int | None,
    work: Path,
    say: Callable[[str], None],
    *,
    lines: bool = True,
    observe: bool = False,
) -> Iterator[Probing]:
    """Records a run that the user did not ask for: by steps, and if it has none to find, whole."""
    with tempfile.TemporaryFile() as output:
        if steps:
            window = Window(stop=True, steps=steps, step_line=version.step_line)
            with _recording(version, window, work, output, say, lines, observe) as probed:
                if nsys.captured(work / RAW):
                    nsys.require_report(work / RAW)
                    yield probed
                    return
                say(f"{probed.why_not_captured(work / RAW)} The whole program is recorded instead.")
        with _recording(version, _WHOLE_RUN, work, output, say, lines, False) as probed:
            nsys.require_report(work / RAW)
            yield probed


@contextmanager
def _recording(
    version: Version,
    window: Window,
    work: Path,
    output: IO[bytes],
    say: Callable[[str], None],
    lines: bool,
    observe: bool,
) -> Iterator[Probing]:
    with probing(
        version.command,
        window,
        version.root,
        say,
        lines=lines,
        variables=version.variables,
        orders={"observe": observe},
    ) as probed:
        with version.sandbox() as sandbox, unseen(output) as streams:
            ending = probed.capture(work / RAW, [], sandbox=sandbox, streams=streams)
        if ending.failed:
            (work / RAW).unlink(missing_ok=True)
            raise ProgramFailed(jobs.failure(jobs.ending(ending.status), output, version.command))
        yield probed
