"""Timelines of the host and the GPU."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gapline.base.text import shorten, terminal
from gapline.base.units import duration, percent, time_unit
from gapline.render import palette, svg
from gapline.trace.arrays import Array, among, covered, union
from gapline.trace.model import Trace

_LEFT, _RIGHT = 104, 14
_PLOT = svg.WIDTH - _LEFT - _RIGHT
_LANE, _LANE_GAP, _TITLE, _PANEL_GAP, _AXIS = 15, 3, 22, 10, 26
_MOST_BARS = 260  # more than these are drawn as the share of each slice of time that they cover
_SLICES = 216
_MOST_DEVICES = 4
_LETTER = 6.2

Stretches = tuple[Array, Array]


class Window(NamedTuple):
    title: str
    start_ns: int
    end_ns: int


class _Lane(NamedTuple):
    label: str
    colour: str
    stretches: Stretches


def timeline(
    trace: Trace, windows: Sequence[tuple[str, int, int]], pid: int | None = None, with_ranges: bool = False
) -> str:
    """The SVG of some (title, start_ns, end_ns) windows, one under another on one time scale.

    With `pid`, it shows only that process. `with_ranges` adds a lane of the NVTX ranges that are wide enough to see.
    """
    panels = [Window(title, int(start), max(int(end), int(start) + 1)) for title, start, end in windows]
    longest = max(panel.end_ns - panel.start_ns for panel in panels)
    drawn = [_lanes(trace, panel, pid) for panel in panels]
    used = {lane.label for lanes, _ in drawn for lane in lanes if len(lane.stretches[0]) or lane.colour == palette.RED}
    shapes, top = [], 0
    for panel, (lanes, idle) in zip(panels, drawn, strict=True):
        figures = f"{duration(panel.end_ns - panel.start_ns)}, GPU idle {percent(idle)}"
        shapes.append(svg.text(0, top + 14, shorten(terminal(panel.title), 72), 'font-weight="bold"'))
        shapes.append(svg.text(svg.WIDTH - _RIGHT, top + 14, figures, 'text-anchor="end"'))
        top += _TITLE
        if with_ranges and (names := list(_ranges(trace, panel, _PLOT / longest, top))):
            shapes += [svg.text(_LEFT - 8, top + 11.5, "Ranges", 'text-anchor="end" font-size="11"'), *names]
            top += _LANE + _LANE_GAP
        for lane in lanes:
            if lane.label in used:
                shapes += _lane(lane, panel, _PLOT / longest, top)
                top += _LANE + _LANE_GAP
        top += _PANEL_GAP
    shapes += _axis(longest, top - _PANEL_GAP + 2)
    return svg.document(top + _AXIS - _PANEL_GAP, shapes)


def _within(table: pd.DataFrame, window: Window, pid: int | None) -> Array:
    inside = (table["start_ns"].to_numpy() < window.end_ns) & (table["end_ns"].to_numpy() > window.start_ns)
    return inside if pid is None else inside & (table["pid"].to_numpy() == pid)


def _stretches(window: Window, *chosen: tuple[pd.DataFrame, Array]) -> Stretches:
    starts, ends = (
        np.concatenate([table[column].to_numpy()[rows] for table, rows in chosen]).clip(window.start_ns, window.end_ns)
        for column in ("start_ns", "end_ns")
    )
    return union(starts, ends)


def _lanes(trace: Trace, window: Window, pid: int | None) -> tuple[list[_Lane], float]:
    """The window's lanes, and the share of it for which its GPUs were idle."""
    calls, inside = trace.calls, _within(trace.calls, window, pid)
    blocked = calls["blocking"].to_numpy() | among(calls["kind"], "alloc", "free")
    launching = among(calls["kind"], "launch", "graph_launch", "copy", "memset") & ~blocked
    lanes = [
        _Lane("Host launches", palette.INK, _stretches(window, (calls, inside & launching))),
        _Lane("Host blocked", palette.ORANGE, _stretches(window, (calls, inside & blocked))),
    ]
    tables = (trace.memcpys, trace.kernels, trace.memsets, trace.graphs)
    work = [(table, _within(table, window, pid)) for table in tables]
    active = np.unique(np.concatenate([pd.unique(table["device"].to_numpy()[rows]) for table, rows in work]))
    devices, idle_ns = active.tolist()[:_MOST_DEVICES] or [0], 0
    for device in devices:
        name = f"GPU {device}" if len(active) > 1 else "GPU"
        own = [(table, rows & (table["device"].to_numpy() == device)) for table, rows in work]
        starts, ends = _stretches(window, *own)
        starts, ends = np.append(window.start_ns, ends), np.append(starts, window.end_ns)
        idle_ns += int((ends - starts).sum())
        lanes += [
            _Lane(f"{name} copies", palette.GREEN, _stretches(window, own[0])),
            _Lane(f"{name} kernels", palette.BLUE, _stretches(window, *own[1:])),
            _Lane(f"{name} idle", palette.RED, (starts[ends > starts], ends[ends > starts])),
        ]
    return lanes, idle_ns / len(devices) / (window.end_ns - window.start_ns)


def _lane(lane: _Lane, window: Window, scale: float, top: int) -> Iterator[str]:
    width = (window.end_ns - window.start_ns) * scale
    yield svg.text(_LEFT - 8, top + 11.5, lane.label, 'text-anchor="end" font-size="11"')
    yield f'<rect x="{_LEFT}" y="{top}" width="{width:.1f}" height="{_LANE}" opacity="0.12"/>'
    starts, ends = lane.stretches
    if len(starts) <= _MOST_BARS * width / _PLOT:
        heights = np.ones(len(starts))
    else:
        slices = math.ceil(_SLICES * width / _PLOT)
        edges = window.start_ns + np.linspace(0, window.end_ns - window.start_ns, slices + 1).astype(np.int64)
        starts, ends = edges[:-1], edges[1:]
        heights = covered(lane.stretches, starts, ends) / np.maximum(ends - starts, 1)
    bars = zip(_LEFT + (starts - window.start_ns) * scale, (ends - starts) * scale, heights * _LANE, strict=True)
    # Work too short to see still gets a hairline. Idle time does not, or it would look larger than it is.
    thinnest = 0.0 if lane.colour == palette.RED else 0.3
    path = "".join(
        f"M{x:.2f} {top + _LANE}v{-height:.1f}h{max(length, thinnest):.2f}v{height:.1f}z"
        for x, length, height in bars
        if height >= 0.05
    )
    if path:
        yield f'<path fill="{lane.colour}" d="{path}"/>'


def _ranges(trace: Trace, window: Window, scale: float, top: int) -> Iterator[str]:
    """The outermost ranges that divide the window, on the thread that has most of them by time."""
    ranges = trace.ranges[_within(trace.ranges, window, None) & (trace.ranges["duration_ns"] * scale >= 3)]
    starts, ends = (ranges[column].clip(window.start_ns, window.end_ns) for column in ("start_ns", "end_ns"))
    ranges = ranges.assign(x=_LEFT + (starts - window.start_ns) * scale, width=(ends - starts) * scale)
    if ranges.empty:
        return
    threads = ranges.groupby(["pid", "tid"])
    ranges = threads.get_group(threads["width"].sum().idxmax())
    dividing = ranges[ranges["width"] < 0.95 * _PLOT]
    reach = 0.0
    for name, x, width in (dividing if len(dividing) else ranges)[["name", "x", "width"]].itertuples(index=False):
        if x >= reach - 0.01 and width >= 2:
            reach, room = x + width, int((width - 6) / _LETTER)
            yield f'<rect x="{x:.1f}" y="{top}" width="{width - 1:.1f}" height="{_LANE}" opacity="0.15"/>'
            if room >= 4:
                yield svg.text(x + 3, top + 11, shorten(terminal(name), room), 'font-size="10"')


def _axis(longest_ns: int, top: int) -> Iterator[str]:
    unit, size = time_unit(longest_ns)
    magnitude = 10 ** math.floor(math.log10(longest_ns / 8))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if longest_ns / (magnitude * factor) <= 8)
    places = [number * step for number in range(int(longest_ns // step) + 1)]
    ticks = "".join(f"M{_LEFT + time / longest_ns * _PLOT:.1f} {top}v4" for time in places)
    yield f'<path stroke="{palette.INK}" fill="none" d="M{_LEFT} {top}h{_PLOT}{ticks}"/>'
    for time in places:
        yield svg.text(
            _LEFT + time / longest_ns * _PLOT, top + 17, f"{time / size:g}", 'text-anchor="middle" font-size="11"'
        )
    yield svg.text(_LEFT - 16, top + 17, f"Time ({unit})", 'text-anchor="end" font-size="11"')
