"""Writes all that `gapline history` makes."""

from pathlib import Path

from gapline.app.diff import diff
from gapline.base import files
from gapline.base.errors import GaplineError, writing_to
from gapline.base.parallel import forked_map
from gapline.base.progress import on_terminal
from gapline.compare.result import Diff
from gapline.history import store
from gapline.history.commits import History, read_history
from gapline.history.trends import trends
from gapline.render.files import figure_files
from gapline.render.markdown import markdown
from gapline.report.history import history_page

DATABASE, CSV, PAGE = "history.sqlite", "history.csv", "history.md"


def build(ref: str, out: Path, workload: str | None = None, gpu: str | None = None) -> History:
    """`workload` and `gpu` choose the charts. The database and the CSV always hold everything."""
    history = read_history(ref)
    every = list(trends(history))
    chosen = [one for one in every if workload in (None, one.workload) and (gpu or "").lower() in one.gpu.lower()]
    if (workload or gpu) and not chosen:
        known = ", ".join(f"{one.workload} on {one.gpu or 'no GPU'}" for one in every)
        raise GaplineError(f"No result matches that workload and GPU. There are: {known}.")
    pairs, diffs = sorted({pair for trend in chosen for pair in trend.pairs}), {}
    with on_terminal() as show:
        for done, ((base, head), result) in enumerate(zip(pairs, forked_map(_judged, pairs), strict=True), 1):
            show("Comparing commits", done / len(pairs))
            if isinstance(result, Diff):
                diffs[base, head] = result
            else:
                history.warnings.append(f"No verdict on {head[:7]}. {result}")
    page = history_page(chosen, diffs)
    pages = figure_files(page) | {PAGE: markdown(page)}
    with writing_to(out):
        store.write_database(history, out / DATABASE)
        for name, text in {CSV: store.as_csv(history), **pages}.items():
            files.write(out / name, text)
    return history


def _judged(pair: tuple[str, str]) -> Diff | str:
    """By the diff itself, so that the two cannot disagree. Or else why it refuses."""
    try:
        return diff(*pair)
    except GaplineError as error:
        return str(error)
