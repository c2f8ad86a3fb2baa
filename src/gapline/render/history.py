"""The history's page, with a chart for each workload and GPU."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from gapline.base.text import code, prose, shorten, terminal
from gapline.base.units import duration, percent, time_unit
from gapline.history.trends import SMALLEST_RISE, rises
from gapline.render import markdown
from gapline.render.figure import canvas, svg
from gapline.render.palette import BLUE, RED
from gapline.render.suite.words import machine_name

PAGE = "history.md"

_COLUMNS, _MOST_PANELS, _MOST_RISES = 3, 36, 10


@svg
def chart(trend: pd.DataFrame) -> Figure:
    """A panel for each variant, from zero, so that noise looks small and a step looks its size."""
    series = list(trend.groupby("series", sort=False))[-_MOST_PANELS:]
    commits, risen = list(dict.fromkeys(trend["hash"])), rises(trend).index
    place = trend["hash"].map({commit: number for number, commit in enumerate(commits)})
    columns = min(_COLUMNS, len(series))
    rows = -(-len(series) // columns)
    figure = canvas(0.6 + 1.7 * rows)
    for number, (name, points) in enumerate(series):
        axes, at = figure.add_subplot(rows, columns, number + 1), place[points.index]
        unit, size = time_unit(points["median_ns"].max())
        times, marked = points["median_ns"] / size, points.index.isin(risen)
        axes.vlines(at, points["low_ns"] / size, points["high_ns"] / size, color=BLUE, alpha=0.35, linewidth=3)
        axes.plot(at, times, "o-", color=BLUE, markersize=3, linewidth=1)
        axes.plot(at[marked], times[marked], "^", color=RED, markersize=7)
        axes.set(ylim=(0, times.max() * 1.25), xlim=(-0.5, len(commits) - 0.5), ylabel=unit)
        axes.set_title(shorten(terminal(str(name)), 96 // columns), fontsize=9)
        axes.xaxis.set_major_locator(MaxNLocator(18 // columns, integer=True, min_n_ticks=1))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: commits[int(x)][:7] if 0 <= x < len(commits) else ""))
        axes.tick_params(axis="x", labelrotation=45, labelsize=7)
        axes.grid(axis="y")
    return figure


def _rise_table(steps: list[dict[Any, Any]]) -> str:
    rows = [
        [
            code(shorten(step["series"])),
            duration(step["median_ns_before"]),
            duration(step["median_ns"]),
            f"+{percent(step['rise'])}",
            f"{step['date'][:10]} {prose(shorten(step['subject'], 60))}",
            code(f"gapline diff {step['hash_before'][:10]} {step['hash'][:10]}"),
        ]
        for step in steps
    ]
    return markdown.table(["Variant", "Before", "After", "Rise", "Commit", "For the verdict and cause"], rows, "lrrrll")


def history_pages(trends: Sequence[tuple[str, str, pd.DataFrame]]) -> dict[str, str]:
    """The page and its figures, by their paths."""
    figures: dict[str, str] = {}
    sections, every = [], []
    for workload, gpu, trend in trends:
        stem = "trends/" + re.sub(r"\W+", "-", f"{workload[:60]} {gpu[:40]}".lower(), flags=re.ASCII).strip("-")
        path = f"{stem}.svg" if f"{stem}.svg" not in figures else f"{stem}-{len(figures)}.svg"
        figures[path], steps = chart(trend), rises(trend).to_dict("records")
        every += steps
        title = f"{code(workload)} on {machine_name(gpu)}"
        sections.append({"title": title, "path": path, "rises": steps and _rise_table(steps[:_MOST_RISES])})
    largest = max(every, key=lambda step: step["rise"], default=None)
    return figures | {
        PAGE: markdown.page("history.md.jinja", largest=largest, sections=sections, smallest=SMALLEST_RISE)
    }
