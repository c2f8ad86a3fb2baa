"""The steps that the rules run, and their arguments. A step loads only what it needs."""

import argparse
import atexit
import gc
import inspect
from pathlib import Path

from gapline import settings
from gapline.base.errors import exit_on_error
from gapline.base.termination import cleaning_up
from gapline.pipeline.project import Project


def _by_workload(pages: list[Path]) -> dict[str, Path]:
    return {page.parent.name: page for page in pages}


def profile(project: Project, name: str, *, out: Path, processes: int, time_limit_s: float) -> None:
    """Check a workload, time it without the profiler, and run it under nsys."""
    from gapline.pipeline import record

    record.profile(project.workloads[name], out, processes=processes, time_limit_s=time_limit_s)


def export(project: Project, name: str, profiled: Path, *, out: Path) -> None:
    """Export and scrub the trace, and make a recording of it and the timings."""
    from gapline.pipeline import record

    record.export(profiled, project.recordings / name, out)


def counters(project: Project, name: str, recording: Path, *, out: Path, time_limit_s: float) -> None:
    """Copy a recording, and add Nsight Compute's counters if it has none."""
    from gapline.pipeline import counters

    counters.add(project, name, recording, out, time_limit_s)


def parse(project: Project, recording: Path, *, out: Path) -> None:
    """Turn a recording's trace into tidy tables."""
    from gapline.pipeline import pages

    pages.parse(recording, out)


def report(project: Project, name: str, recording: Path, tables: Path, *, out: Path) -> None:
    """Make a workload's page and figures."""
    from gapline.pipeline import pages

    pages.report(project, name, recording, tables, out)


def roll_up(project: Project, page_folders: list[Path], *, out: Path) -> None:
    """Make the pages that span all workloads."""
    from gapline.pipeline import pages

    pages.roll_up(project, _by_workload(page_folders), out)


def publish(project: Project, roll_ups: Path, page_folders: list[Path], *, recorded: str) -> int:
    """Update recordings/ and reports/, and exit with 1 if a workload failed."""
    from gapline.pipeline import publish

    return publish.publish(project, _by_workload(page_folders), roll_ups, recorded=recorded)


def _parser() -> argparse.ArgumentParser:
    """A step's parameters after the project are its arguments. Typer would take longer to load than most steps run."""
    parser = argparse.ArgumentParser(prog="python -m gapline.pipeline")
    commands = parser.add_subparsers(required=True)
    for step in (profile, export, counters, parse, report, roll_up, publish):
        command = commands.add_parser(step.__name__.replace("_", "-"), help=step.__doc__)
        command.set_defaults(step=step)
        for each in list(inspect.signature(step).parameters.values())[1:]:
            if each.kind is each.KEYWORD_ONLY:
                command.add_argument(f"--{each.name.replace('_', '-')}", type=each.annotation, required=True)
            elif each.annotation == list[Path]:
                command.add_argument(each.name, type=Path, nargs="+")
            else:
                command.add_argument(each.name, type=each.annotation)
    return parser


def run(arguments: list[str]) -> int:
    """One step's exit status. A process runs no more than one."""
    # A step is short, so searching all that it imports for cycles costs time and frees nothing of note.
    gc.disable()
    atexit.register(gc.freeze)
    try:
        given = vars(_parser().parse_args(arguments))
        with cleaning_up(), exit_on_error():
            return given.pop("step")(Project(given=settings.handed_on()), **given) or 0
    except SystemExit as ending:
        return int(ending.code or 0)
