"""The steps from a recording to its page, and from all pages to the roll-ups. They need no GPU."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gapline import tables
from gapline.base import files
from gapline.base.errors import GaplineError
from gapline.pipeline.project import Command, Project
from gapline.pipeline.publish import PUBLISHED, SUMMARY
from gapline.store import recording

if TYPE_CHECKING:
    from gapline.render.suite.page import Page


def parse(recorded: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    stored = recording.load(recorded)
    if stored.manifest is None:
        return
    if stored.is_command:
        for case in stored.manifest["cases"]:
            tables.convert(stored.trace_of(case), out / stored.trace_of(case).name)
        return
    parsed = tables.convert(stored.trace, out)
    if stored.manifest["ceilings"] and not parsed["calls"].num_rows:
        raise GaplineError(
            f"{stored.trace} holds no CUDA call, though the workload ran on the GPU. "
            "nsys is probably older than the driver: install a newer one."
        )


def page_of(project: Project, name: str, recorded: Path | None = None, parsed: Path | None = None) -> "Page":
    """A workload's page, from its committed recording unless another is given."""
    from gapline.render.suite.command_page import command_page
    from gapline.render.suite.page import workload_page

    stored = recording.load(recorded or project.recordings / name)
    source = project.as_recorded(name, stored.folder)
    if stored.manifest is None or stored.is_command != isinstance(source, Command):
        return workload_page(source, stored, None)
    if isinstance(source, Command):
        paths = map(stored.trace_of, stored.manifest["cases"])
        traces = [tables.load(parsed / path.name) if parsed else tables.read(path, progress=False) for path in paths]
        return command_page(source, stored, traces)
    return workload_page(source, stored, tables.load(parsed) if parsed else tables.read(stored.trace, progress=False))


def report(project: Project, name: str, recorded: Path, parsed: Path, out: Path) -> None:
    page = page_of(project, name, recorded, parsed)
    files.write_folder(out / PUBLISHED, page.files)
    files.write_json(out / SUMMARY, page.summary | {"key": project.page_key(name, recorded)})


def _committed_summary(project: Project, name: str) -> Any:
    cached = project.results / name / "page" / SUMMARY
    if cached.exists() and (summary := files.read_json(cached))["key"] == project.page_key(name):
        return summary
    return page_of(project, name).summary


def roll_up(project: Project, fresh: Mapping[str, Path], out: Path) -> None:
    """Rolls up the pages just made, with the committed recordings of all the other workloads."""
    from gapline.render.suite.roll_ups import roll_ups

    summaries = [
        files.read_json(fresh[name] / SUMMARY) if name in fresh else _committed_summary(project, name)
        for name in project.workloads
    ]
    files.write_folder(out, roll_ups(summaries))
