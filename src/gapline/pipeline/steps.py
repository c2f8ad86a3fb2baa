"""The steps that the rules run, and their arguments. A step loads only what it needs."""

import argparse
import atexit
import gc
import inspect
import sys
from pathlib import Path
from typing import get_args, get_origin

from gapline import settings
from gapline.base.errors import exit_on_error
from gapline.base.termination import cleaning_up
from gapline.pipeline.project import Project


def profile(project: Project, name: str, *, out: Path, processes: int, time_limit_s: float) -> None:
    """Check a workload, time it without the profiler, and run it under nsys."""
    from gapline.pipeline import record

    record.profile(project, name, out, processes=processes, time_limit_s=time_limit_s)


def export(project: Project, name: str, profiled: Path, *, out: Path) -> None:
    """Export and scrub the trace, and make a recording of it and the timings."""
    from gapline.pipeline.export import export

    export(project, name, profiled, out)


def counters(project: Project, name: str, recording: Path, *, out: Path, time_limit_s: float) -> None:
    """Copy a recording, and add Nsight Compute's counters if it has none."""
    from gapline.pipeline import counters

    counters.add(project, name, recording, out, time_limit_s)


def report(project: Project, news: list[Path]) -> None:
    """Draft the pages and roll-ups that are out of date. Each of the news is results/NAME/FOLDER."""
    from gapline.pipeline import drafts

    drafts.draft(project, {folder.parent.name: folder for folder in news})


def publish(project: Project, names: list[str], *, recorded: str) -> None:
    """Update recordings/ and reports/, and exit with 1 if a workload failed."""
    from gapline.pipeline import publish

    sys.exit(publish.publish(project, names, recorded=recorded))


def _parser() -> argparse.ArgumentParser:
    """A step's parameters after the project are its arguments. Typer would take longer to load than most steps run."""
    parser = argparse.ArgumentParser(prog="python -m gapline.pipeline")
    commands = parser.add_subparsers(required=True)
    for step in (profile, export, counters, report, publish):
        command = commands.add_parser(step.__name__, help=step.__doc__)
        command.set_defaults(step=step)
        for each in list(inspect.signature(step).parameters.values())[1:]:
            if each.kind is each.KEYWORD_ONLY:
                command.add_argument(f"--{each.name.replace('_', '-')}", type=each.annotation, required=True)
            elif get_origin(each.annotation) is list:
                command.add_argument(each.name, type=get_args(each.annotation)[0], nargs="*")
            else:
                command.add_argument(each.name, type=each.annotation)
    return parser


def run(arguments: list[str]) -> None:
    # A step is short, so searching all that it imports for cycles costs time and frees nothing of note.
    gc.disable()
    atexit.register(gc.freeze)
    given = vars(_parser().parse_args(arguments))
    with cleaning_up(), exit_on_error():
        given.pop("step")(Project(given=settings.handed_on()), **given)
