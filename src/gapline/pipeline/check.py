"""Proves, with no GPU, that the committed reports are what the recordings give."""

import re
from collections.abc import Iterator
from typing import Any

from gapline.base import files, git
from gapline.base.parallel import forked_map
from gapline.pipeline.pages import page_of, roll_ups
from gapline.pipeline.project import Project
from gapline.pipeline.publish import orphan_pages
from gapline.store import recording


def problems(project: Project, *, allow_stale: bool) -> Iterator[str]:
    """A sentence for each thing that is amiss. Figures need only exist, as their bytes vary with matplotlib."""
    project.require_workloads()
    pages = list(forked_map(_files_and_summary, [(project, name) for name in project.workloads]))
    spanning, moved = roll_ups([summary for _, summary in pages]), _moved_lines(project)
    for name, text in {**spanning, **{name: text for own, _ in pages for name, text in own.items()}}.items():
        path = project.reports / name
        if not path.is_file():
            yield f"{path} is missing. Run: snakemake --cores 1 reports/all"
        elif path.suffix != ".svg" and not files.same_text(
            *(moved.sub(b"", each) for each in (git.checked_out(path), text.encode()))
        ):
            yield f"{path} does not match the recordings. Run: snakemake --cores 1 reports/all"
    for path in orphan_pages(project, spanning):
        yield f"{path} belongs to no workload. Run: snakemake --cores 1 reports/all"
    for _, summary in pages:
        name, status = summary["name"], summary["status"]
        out_of_date = status == "unrecorded" or (summary["recorded"] and summary["recorded"]["stale"])
        if status == "failed" or (out_of_date and not allow_stale):
            state = "failed" if status == "failed" else "is stale"
            reason = "" if status == "skipped" else f": {summary['reason'].removesuffix('.')}"
            yield f"{name} {state}{reason}. On a GPU, run: snakemake --cores 1 reports/{name}"


def _files_and_summary(job: tuple[Project, str]) -> tuple[dict[str, str], dict[str, Any]]:
    return page_of(*job)[:2]


def _moved_lines(project: Project) -> re.Pattern[bytes]:
    """Matches a line of a page that cites a file whose comments or layout changed. It may wait for the next run."""
    manifests = {name: recording.load(project.recordings / name).manifest for name in project.workloads}
    reworded = {file for name, each in manifests.items() if each for file in project.sources(name, each).reworded}
    cited = b"|".join(re.escape(file.encode()) for file in reworded) or b"(?!)"
    return re.compile(rb"^.*(?:%b):\d.*$" % cited, re.MULTILINE)
