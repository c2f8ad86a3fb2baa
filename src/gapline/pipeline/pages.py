"""The steps from a recording to its page, and from all pages to the roll-ups. They need no GPU."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from gapline import tables
from gapline.base import files
from gapline.base.csv_text import csv_text
from gapline.base.errors import GaplineError
from gapline.capture.program import title
from gapline.pipeline.project import Command, Project
from gapline.pipeline.publish import PUBLISHED, SUMMARY
from gapline.render.files import figure_files, published_files
from gapline.report.suite.summary import Summary
from gapline.store import counters, recording


class Page(NamedTuple):
    files: dict[str, str]
    summary: dict[str, Any]  # JSON
    diagnosed: list[tuple[Any, Any]]  # each trace's diagnosis, and the text of its lines


def parse(recorded: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    stored = recording.load(recorded)
    if stored.manifest is None:
        return
    if stored.is_command:
        for case in stored.manifest["cases"]:
            tables.convert(stored.trace_of(case), out / stored.trace_of(case).name)
        return
    rows, _ = tables.convert(stored.trace, out)
    if stored.manifest["ceilings"] and not rows["calls"]:
        raise GaplineError(
            f"{stored.trace} holds no CUDA call, though the workload ran on the GPU. "
            "nsys is probably older than the driver: install a newer one."
        )


def page_of(project: Project, name: str, recorded: Path | None = None, parsed: Path | None = None) -> Page:
    """A workload's page, from its committed recording unless another is given."""
    from gapline.report.suite.command_page import command_page, diagnosed_case
    from gapline.report.suite.measured import Measured, Subject
    from gapline.report.suite.workload_page import unrecorded_page, workload_page

    stored = recording.load(recorded or project.recordings / name)
    source = project.as_recorded(name, stored.folder)
    subject = Subject(name, source.description, source.root, source.hashes)
    if stored.manifest is None or stored.is_command != isinstance(source, Command):
        diagnosed = []
        page, summary = unrecorded_page(subject, stored.outcome)
    elif isinstance(source, Command):
        paths = map(stored.trace_of, stored.manifest["cases"])
        traces = [tables.load(parsed / path.name) if parsed else tables.read(path, progress=False) for path in paths]
        measured, program = Measured(subject, stored.manifest, traces[0]), title(source.entry["cases"][0]["words"])
        diagnosed = [diagnosed_case(measured, trace) for trace in traces]
        page, summary = command_page(measured, stored.outcome, program, diagnosed)
    else:
        trace = tables.load(parsed) if parsed else tables.read(stored.trace, progress=False)
        measured = Measured(subject, stored.manifest, trace, counters.load(stored.folder))
        diagnosed = [(measured.diagnosis, measured.line_text)]
        page, summary = workload_page(measured, stored.outcome)
    # The roll-ups show some of a workload's figures, which are published with its own page.
    return Page(published_files({f"{name}.md": page}) | figure_files(summary), msgspec.to_builtins(summary), diagnosed)


def roll_ups(summaries: Sequence[dict[str, Any]]) -> dict[str, str]:
    """The files that span all workloads, by their paths from reports/."""
    from gapline.report.suite.index import RESULT_COLUMNS, roll_up_pages

    records = msgspec.convert(summaries, list[Summary])
    results = [row for each in records if each.recorded for row in each.recorded.results]
    return published_files(roll_up_pages(records)) | {"results.csv": csv_text(RESULT_COLUMNS, results)}


def report(project: Project, name: str, recorded: Path, parsed: Path, out: Path) -> None:
    from gapline.render.html import html_page
    from gapline.report.explorer.build import explorer
    from gapline.report.trace_report import trace_report

    page = page_of(project, name, recorded, parsed)
    for case, (diagnosis, line_text) in enumerate(page.diagnosed, 1):
        html = html_page(trace_report(diagnosis, name, line_text), explorer(diagnosis, line_text))
        files.write(out / ("report.html" if case == 1 else f"report-{case}.html"), html)
    files.write_folder(out / PUBLISHED, page.files)
    files.write_json(out / SUMMARY, page.summary | {"key": project.page_key(name, recorded)})


def _committed_summary(project: Project, name: str) -> Any:
    cached = project.results / name / "page" / SUMMARY
    if cached.exists() and (summary := files.read_json(cached))["key"] == project.page_key(name):
        return summary
    return page_of(project, name).summary


def roll_up(project: Project, fresh: Mapping[str, Path], out: Path) -> None:
    """Rolls up the pages just made, with the committed recordings of all the other workloads."""
    summaries = [
        files.read_json(fresh[name] / SUMMARY) if name in fresh else _committed_summary(project, name)
        for name in project.workloads
    ]
    files.write_folder(out, roll_ups(summaries))
