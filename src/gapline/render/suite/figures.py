"""The charts that have logarithmic axes, drawn by matplotlib."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from gapline.base.text import shorten, terminal
from gapline.base.units import number, time_unit
from gapline.render import figure, palette

_MARKERS = "osD^v<>"


def _name(text: str) -> str:
    return shorten(terminal(text), 32)


def _round_time(ns: float, _position: object) -> str:
    unit, size = time_unit(ns)
    return f"{ns / size:g} {unit}"


def _plain_log_ticks(axis: Axis, label: Any = lambda value, _: f"{value:,.10g}") -> None:
    axis.set_major_formatter(FuncFormatter(label))
    axis.set_minor_locator(NullLocator())


@figure.svg
def scaling(cases: pd.DataFrame, axis: str) -> Figure:
    drawing = figure.canvas(3.2)
    axes = drawing.subplots()
    seen: list[str] = []
    for variant, line in cases.groupby("variant", sort=False):
        role = line["role"].iloc[0]
        style = {"marker": _MARKERS[len(seen) % len(_MARKERS)], "linestyle": ("-", "--", ":")[seen.count(role) % 3]}
        axes.loglog(
            line["size"], line["median_ns"], color=palette.ROLE_COLOURS[role], label=f" {_name(str(variant))}", **style
        )
        seen.append(role)
    _plain_log_ticks(axes.xaxis)
    _plain_log_ticks(axes.yaxis, _round_time)
    axes.set(xlabel=_name(axis), title="Time for one call")
    axes.grid()
    drawing.legend(loc="outside right center")
    return drawing


@figure.svg
def roofline(points: Sequence[Mapping[str, Any]], bytes_per_s: float, flops_per_s: Mapping[str, float]) -> Figure:
    """Each workload's best kernel and its library call, under the ceilings."""
    drawing = figure.canvas(4.6)
    axes = drawing.subplots()
    intensities = [point["intensity"] for point in points]
    ridges = [peak / bytes_per_s for peak in flops_per_s.values()]
    span = np.array(sorted([min(*intensities, *ridges) / 2, *ridges, max(*intensities, *ridges) * 3]))
    for precision, peak in flops_per_s.items():
        axes.loglog(span, np.minimum(span * bytes_per_s, peak) / 1e12, color=palette.INK, linewidth=1.2)
        label = f"{precision}: {number(peak / 1e12)} TFLOP/s"
        axes.annotate(label, (span[-1], peak / 1e12), (0, 4), textcoords="offset points", ha="right")
    columns: list[list[Mapping[str, Any]]] = []  # of points that are too near for a label each
    for point in sorted(points, key=lambda point: point["intensity"]):
        last = columns[-1][-1] if columns else None
        if last is None or point["intensity"] > 1.18 * last["intensity"] or point["precision"] != last["precision"]:
            columns.append([])
        columns[-1].append(point)
        rates = [point[role] / 1e12 for role in ("library", "best") if point[role]]
        axes.plot([point["intensity"]] * len(rates), rates, color=palette.INK, linewidth=0.6, alpha=0.6)
    for role, colour, marker, label in (
        ("library", palette.BLUE, "s", "library"),
        ("best", palette.GREEN, "o", "best kernel"),
    ):
        shown = [point for point in points if point[role]]
        x, y = [point["intensity"] for point in shown], [point[role] / 1e12 for point in shown]
        axes.plot(x, y, marker, color=colour, markersize=5, label=label)
    for members in columns:
        top = max(members, key=lambda point: point["best"])
        roof = min(top["intensity"] * bytes_per_s, flops_per_s[top["precision"]])
        names = ", ".join(_name(point["name"]) for point in members)
        place = (top["intensity"], max(roof, top["best"]) / 1e12)
        below = roof == flops_per_s[top["precision"]]
        if below:
            axes.annotate(names, (place[0], top["best"] / 1e12), (7, -10), textcoords="offset points", fontsize=8)
        else:
            axes.annotate(
                names, place, (0, 9), textcoords="offset points", rotation=90, ha="center", va="bottom", fontsize=8
            )
    _plain_log_ticks(axes.xaxis)
    _plain_log_ticks(axes.yaxis)
    axes.set(xlabel="operations for each byte that must move", ylabel="TFLOP/s", xlim=(span[0], span[-1]))
    axes.set_ylim(top=max(flops_per_s.values()) / 1e12 * 2.5)
    axes.set_title(f"Roofline. The slope is the copy bandwidth, {number(bytes_per_s / 1e9)} GB/s.")
    axes.grid()
    axes.legend(loc="lower right")
    return drawing
