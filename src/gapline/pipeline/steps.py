"""The steps that the rules run, and their arguments. A step loads only what it needs."""

import atexit
import gc
import sys
from functools import cache
from pathlib import Path
from typing import Annotated

import typer

from gapline import settings
from gapline.base.errors import exit_on_error
from gapline.pipeline.project import Project

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

Out = Annotated[Path, typer.Option()]
Seconds = Annotated[float, typer.Option()]


@cache
def _project() -> Project:
    return Project(given=settings.handed_on())


def _by_workload(pages: list[Path]) -> dict[str, Path]:
    return {page.parent.name: page for page in pages}


@app.command()
def profile(name: str, out: Out, processes: Annotated[int, typer.Option()], time_limit_s: Seconds) -> None:
    """Check a workload, time it without the profiler, and run it under nsys."""
    from gapline.pipeline import record

    record.profile(_project().workloads[name], out, processes=processes, time_limit_s=time_limit_s)


@app.command()
def export(name: str, profiled: Path, out: Out) -> None:
    """Export and scrub the trace, and make a recording of it and the timings."""
    from gapline.pipeline import record

    record.export(profiled, _project().recordings / name, out)


@app.command()
def parse(recording: Path, out: Out) -> None:
    """Turn a recording's trace into tidy tables."""
    from gapline.pipeline import pages

    pages.parse(recording, out)


@app.command()
def report(name: str, recording: Path, tables: Path, out: Out) -> None:
    """Make a workload's page and figures."""
    from gapline.pipeline import pages

    pages.report(_project(), name, recording, tables, out)


@app.command()
def roll_up(page_folders: list[Path], out: Out) -> None:
    """Make the pages that span all workloads."""
    from gapline.pipeline import pages

    pages.roll_up(_project(), _by_workload(page_folders), out)


@app.command()
def publish(roll_ups: Path, page_folders: list[Path], mode: Annotated[str, typer.Option()]) -> None:
    """Update recordings/ and reports/, and exit with 1 if a workload failed."""
    from gapline.pipeline import publish

    sys.exit(publish.publish(_project(), _by_workload(page_folders), roll_ups, live=mode == "live"))


def run(arguments: list[str]) -> int:
    """One step's exit status. A process runs no more than one."""
    # A step is short, so searching all that it imports for cycles costs time and frees nothing of note.
    gc.disable()
    atexit.register(gc.freeze)
    try:
        with exit_on_error():
            app(arguments, prog_name="python -m gapline.pipeline")
    except SystemExit as ending:
        return int(ending.code or 0)
    return 0
