"""Proves, with no GPU, that the committed reports are what the recordings give."""

from collections.abc import Iterator

from gapline.base import files, git
from gapline.pipeline.pages import page_of, roll_ups
from gapline.pipeline.project import Project
from gapline.pipeline.publish import orphan_pages


def problems(project: Project, *, allow_stale: bool) -> Iterator[str]:
    """A sentence for each thing that is amiss. Figures need only exist, as their bytes vary with matplotlib."""
    project.require_workloads()
    pages = [page_of(project, name) for name in project.workloads]
    spanning = roll_ups([page.summary for page in pages])
    for name, text in {**spanning, **{name: text for page in pages for name, text in page.files.items()}}.items():
        path = project.reports / name
        if not path.is_file():
            yield f"{path} is missing. Run: snakemake --cores 1 reports/all"
        elif path.suffix != ".svg" and not files.same_text(git.checked_out(path), text.encode()):
            yield f"{path} does not match the recordings. Run: snakemake --cores 1 reports/all"
    for path in orphan_pages(project, spanning):
        yield f"{path} belongs to no workload. Run: snakemake --cores 1 reports/all"
    for summary in (page.summary for page in pages):
        name, status = summary["name"], summary["status"]
        out_of_date = status == "unrecorded" or (summary["recorded"] and summary["recorded"]["stale"])
        if status == "failed" or (out_of_date and not allow_stale):
            state = "failed" if status == "failed" else "is stale"
            reason = "" if status == "skipped" else f": {summary['reason'].removesuffix('.')}"
            yield f"{name} {state}{reason}. On a GPU, run: snakemake --cores 1 reports/{name}"
