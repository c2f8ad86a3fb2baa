"""The charts that matplotlib draws, as small, repeatable SVGs that read on light and dark pages alike."""

import io
import re
import warnings
import zlib
from collections.abc import Iterator
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from gapline.base.text import shorten, terminal
from gapline.base.units import number, time_unit
from gapline.render.svg.palette import BLUE, GREEN, INK, RED, ROLE_COLOURS
from gapline.report.charts import Roofline, RooflinePoint, Scaling, Trends

_WIDTH_INCHES, _MOST_COLUMNS = 8.0, 3
_MARKERS = "osD^v<>"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "gapline",
    "savefig.transparent": True,
    "text.parse_math": False,  # names from a trace may hold dollar signs
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "legend.frameon": False,
    "grid.alpha": 0.25,
    **dict.fromkeys(("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
    "grid.color": INK,
}


def plot(chart: Scaling | Roofline | Trends) -> str:
    """The same whatever the user's matplotlibrc."""
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text
        draw: Any = {Scaling: _scaling, Roofline: _roofline, Trends: _trends}[type(chart)]
        out = io.StringIO()
        draw(chart).savefig(out, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type", "Format")))
    return _with_stable_clip_ids(out.getvalue())


def _with_stable_clip_ids(drawn: str) -> str:
    """matplotlib names a clip by its unrounded bounds, whose last digits differ between CPUs."""
    for name, shape in re.findall(r'<clipPath id="(\w+)">(.*?)</clipPath>', drawn, re.DOTALL):
        drawn = drawn.replace(name, f"p{zlib.crc32(shape.encode()):08x}")
    return drawn


def _canvas(height_inches: float) -> Figure:
    return Figure(figsize=(_WIDTH_INCHES, height_inches), layout="constrained")


def _name(text: str, width: int = 32) -> str:
    return shorten(terminal(text), width)


def _round_time(ns: float, _position: object) -> str:
    unit, size = time_unit(ns)
    return f"{ns / size:g} {unit}"


def _plain_log_ticks(axis: Axis, label: Any = lambda value, _: f"{value:,.10g}") -> None:
    axis.set_major_formatter(FuncFormatter(label))
    axis.set_minor_locator(NullLocator())


def _scaling(chart: Scaling) -> Figure:
    figure = _canvas(3.2)
    axes = figure.subplots()
    for index, curve in enumerate(chart.curves):
        alike = sum(earlier.role == curve.role for earlier in chart.curves[:index])
        style = {"marker": _MARKERS[index % len(_MARKERS)], "linestyle": ("-", "--", ":")[alike % 3]}
        label = f" {_name(curve.variant)}"  # a legend skips a name that starts with an underscore
        axes.loglog(curve.sizes, curve.times_ns, color=ROLE_COLOURS[curve.role], label=label, **style)
    _plain_log_ticks(axes.xaxis)
    _plain_log_ticks(axes.yaxis, _round_time)
    axes.set(xlabel=_name(chart.axis), title="Time for one call")
    axes.grid()
    figure.legend(loc="outside right center")
    return figure


def _roofline(chart: Roofline) -> Figure:
    figure = _canvas(4.6)
    axes = figure.subplots()
    ridges = [peak / chart.bytes_per_s for peak in chart.flops_per_s.values()]
    marked = [*ridges, *(point.intensity for point in chart.points)]
    span = np.array(sorted([min(marked) / 2, *ridges, max(marked) * 3]))
    for precision, peak in chart.flops_per_s.items():
        axes.loglog(span, np.minimum(span * chart.bytes_per_s, peak) / 1e12, color=INK, linewidth=1.2)
        label = f"{precision}: {number(peak / 1e12)} TFLOP/s"
        axes.annotate(label, (span[-1], peak / 1e12), (0, 4), textcoords="offset points", ha="right")
    x, best, library = np.array([(point.intensity, point.best, point.library) for point in chart.points], float).T
    axes.vlines(x, best / 1e12, library / 1e12, color=INK, linewidth=0.6, alpha=0.6)
    axes.plot(x, library / 1e12, "s", color=BLUE, markersize=5, label="library")
    axes.plot(x, best / 1e12, "o", color=GREEN, markersize=5, label="best kernel")
    for points in _too_near_for_a_label_each(chart):
        _label_points(axes, chart, points)
    _plain_log_ticks(axes.xaxis)
    _plain_log_ticks(axes.yaxis)
    axes.set(xlabel="operations for each byte that must move", ylabel="TFLOP/s", xlim=(span[0], span[-1]))
    axes.set_ylim(top=max(chart.flops_per_s.values()) / 1e12 * 2.5)
    axes.set_title(f"Roofline. The slope is the copy bandwidth, {number(chart.bytes_per_s / 1e9)} GB/s.")
    axes.grid()
    axes.legend(loc="lower right")
    return figure


def _too_near_for_a_label_each(chart: Roofline) -> Iterator[list[RooflinePoint]]:
    near: list[RooflinePoint] = []
    for point in sorted(chart.points, key=lambda point: point.intensity):
        if near and (point.intensity > 1.18 * near[-1].intensity or point.precision != near[-1].precision):
            yield near
            near = []
        near.append(point)
    yield near


def _label_points(axes: Axes, chart: Roofline, points: list[RooflinePoint]) -> None:
    top, names = max(points, key=lambda point: point.best), ", ".join(_name(point.name) for point in points)
    slope, style = top.intensity * chart.bytes_per_s, dict[str, Any](textcoords="offset points", fontsize=8)
    if slope >= chart.flops_per_s[top.precision]:
        axes.annotate(names, (top.intensity, top.best / 1e12), (7, -10), **style)
    else:
        place = (top.intensity, max(slope, top.best) / 1e12)
        axes.annotate(names, place, (0, 9), rotation=90, ha="center", va="bottom", **style)


def _trends(chart: Trends) -> Figure:
    """A panel for each variant, from zero, so that noise looks small and a rise looks its size."""
    commits, columns = chart.commits, min(_MOST_COLUMNS, len(chart.trends))
    rows = -(-len(chart.trends) // columns)
    figure = _canvas(0.6 + 1.7 * rows)
    for index, trend in enumerate(chart.trends):
        axes, (at, ns, low, high, rose) = figure.add_subplot(rows, columns, index + 1), np.array(trend.points, float).T
        unit, size = time_unit(ns.max())
        axes.vlines(at, low / size, high / size, color=BLUE, alpha=0.35, linewidth=3)
        axes.plot(at, ns / size, "o-", color=BLUE, markersize=3, linewidth=1)
        axes.plot(at[rose > 0], ns[rose > 0] / size, "^", color=RED, markersize=7)
        axes.set(ylim=(0, ns.max() / size * 1.25), xlim=(-0.5, len(commits) - 0.5), ylabel=unit)
        axes.set_title(_name(trend.name, 96 // columns), fontsize=9)
        axes.xaxis.set_major_locator(MaxNLocator(18 // columns, integer=True, min_n_ticks=1))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: commits[int(x)][:7] if 0 <= x < len(commits) else ""))
        axes.tick_params(axis="x", labelrotation=45, labelsize=7)
        axes.grid(axis="y")
    return figure
