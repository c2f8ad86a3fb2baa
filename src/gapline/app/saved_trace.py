"""The library behind gapline report. It imports little until the trace is being read."""

import os
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gapline.analysis.long_traces import sampled
from gapline.base.progress import on_terminal
from gapline.steps.table import with_steps
from gapline.store import traces
from gapline.store.recording import MANIFEST, TRACE
from gapline.trace.model import Trace
from trace_tables.progress import READING_EVENTS

if TYPE_CHECKING:
    from gapline.report.model import Report


def trace_and_folder(given: str) -> tuple[str | Path, Path]:
    """The trace that a user means, and where its report goes unless they say: a run's folder is both."""
    if not os.path.isfile(inside := Path(given, TRACE)):  # noqa: PTH113
        return given, Path("gapline-report")
    # A recording is committed, and holds nothing else.
    return inside, Path("gapline-report" if inside.with_name(MANIFEST).exists() else given)


def report_on(
    path: Path,
    out: Path,
    *,
    name: str,
    source: Path,
    perfetto: bool = False,
    before_writing: Callable[[], None] = lambda: None,
    **settings: Any,
) -> "Report":
    """Reads a trace and writes its report. The settings are those of `diagnose`."""
    with on_terminal() as show:

        def meanwhile(stage: str, share: float | None) -> None:
            """Other threads read the events, which takes about as long as this import."""
            show(stage, share)
            if stage == READING_EVENTS:
                import_module("gapline.app.report")

        if settings.get("isolate"):  # every experiment counts
            trace, whole = Trace.of(with_steps(traces.read(path, show))), None
        else:
            trace, whole = sampled(path, meanwhile, settings.get("from_s"), settings.get("to_s"))
        from gapline.analysis.diagnosis import diagnose
        from gapline.app.report import suggestions, write_report

        if whole:
            settings.update(from_s=None, to_s=None)
        before_writing()
        show("Diagnosing", None)
        diagnosis = diagnose(trace, source=source, **settings)
        suggested = suggestions(source, diagnosis)
        return write_report(diagnosis, out, whole, name=name, perfetto=perfetto, suggested=suggested)
