"""Writes all that `gapline history` makes."""

from pathlib import Path

from gapline.base import files
from gapline.base.errors import GaplineError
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
    chosen = [one for one in every if workload in (None, one[0]) and (gpu or "").lower() in one[1].lower()]
    if (workload or gpu) and not chosen:
        known = ", ".join(f"{name} on {model or 'no GPU'}" for name, model, _ in every)
        raise GaplineError(f"No result matches that workload and GPU. There are: {known}.")
    page = history_page(chosen)
    pages = figure_files(page) | {PAGE: markdown(page)}
    try:
        store.write_database(history, out / DATABASE)
        for name, text in {CSV: store.as_csv(history), **pages}.items():
            files.write(out / name, text)
    except OSError as error:
        raise GaplineError(f"Cannot write to {out}: {error.strerror}. Give --out another folder.") from None
    return history
