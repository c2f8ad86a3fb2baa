"""Timelines of the host and the GPU, cut down to what a figure can show."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from msgspec.structs import replace

from gapline.report.blocks import Figure
from gapline.report.charts import Lane, LaneKind, Panel, Timeline
from gapline.trace.arrays import Array, among, codes, covered, union
from gapline.trace.kernel_classes import identified
from gapline.trace.model import Trace

_MOST_BARS = 260  # more than these are given as the share of each slice of time that they cover
_SLICES = 216
_MOST_DEVICES = 4
_MOST_PARTS, _SMALLEST_PART = 3, 0.02  # of the kernels or lines that get a lane of their own

Window = tuple[str, int, int]  # title, start_ns, end_ns


def whole_trace(trace: Trace, name: str, what: str = "trace") -> Figure:
    whole = (f"The whole {what}", trace.devices["start_ns"].min(), trace.devices["end_ns"].max())
    return Figure(name, f"The host and the GPU over the whole {what}", timeline(trace, [whole], with_ranges=True))


def timeline(trace: Trace, windows: Sequence[Window], pid: int | None = None, with_ranges: bool = False) -> Timeline:
    """The windows, for one time scale. With `pid`, only that process. `with_ranges` adds the NVTX ranges."""
    lengths = [max(int(end - start), 1) for _, start, end in windows]
    panels = [
        _panel(trace, _View(int(start), int(start) + length, pid, length / max(lengths)), title, with_ranges)
        for (title, start, _), length in zip(windows, lengths, strict=True)
    ]
    used = {lane.label for panel in panels for lane in panel.lanes if lane.bars or lane.kind == "idle"}
    return Timeline(
        tuple(replace(panel, lanes=tuple(lane for lane in panel.lanes if lane.label in used)) for panel in panels)
    )


@dataclass(frozen=True)
class _View:
    start: int
    end: int
    pid: int | None
    width: float  # as a share of the figure's

    def within(self, table: pd.DataFrame) -> Array:
        inside = (table["start_ns"].to_numpy() < self.end) & (table["end_ns"].to_numpy() > self.start)
        return inside if self.pid is None else inside & (table["pid"].to_numpy() == self.pid)

    def times(self, *chosen: tuple[pd.DataFrame, Array]) -> tuple[Array, Array]:
        """The starts and ends of some rows of some tables, from the view's start and cut at its edges."""
        starts, ends = (
            np.concatenate([table[column].to_numpy()[rows] for table, rows in chosen]).clip(self.start, self.end)
            for column in ("start_ns", "end_ns")
        )
        return starts - self.start, ends - self.start

    def lane(self, label: str, kind: LaneKind, times: tuple[Array, Array], is_part: bool = False) -> Lane:
        starts, ends = intervals = union(*times)
        shares = np.ones(len(starts))
        if len(starts) > _MOST_BARS * self.width:
            edges = np.linspace(0, self.end - self.start, math.ceil(_SLICES * self.width) + 1).astype(np.int64)
            starts, ends = edges[:-1], edges[1:]
            shares = (covered(intervals, starts, ends) / np.maximum(ends - starts, 1)).round(3)
        bars = zip(starts.tolist(), ends.tolist(), shares.tolist(), strict=True)
        return Lane(label, kind, tuple(bar for bar in bars if bar[2]), is_part)

    def parts(self, kind: LaneKind, table: pd.DataFrame, rows: Array, by: str) -> Iterator[Lane]:
        """A lane for each of the names or lines that have most of these rows' time."""
        (starts, ends), code, names = self.times((table, rows)), codes(table[by])[rows], table[by].cat.categories
        totals = np.bincount(code, ends - starts, len(names)) * np.asarray(names != "")
        for main in np.argsort(-totals, kind="stable")[:_MOST_PARTS]:
            if totals[main] >= _SMALLEST_PART * (self.end - self.start):
                yield self.lane(names[main], kind, (starts[code == main], ends[code == main]), is_part=True)


def blocked(calls: pd.DataFrame) -> Array:
    return calls["blocking"].to_numpy() | among(calls["kind"], "alloc", "free")


def _panel(trace: Trace, view: _View, title: str, with_ranges: bool) -> Panel:
    calls, inside, length = trace.calls, view.within(trace.calls), view.end - view.start
    waits = blocked(calls)
    launching = among(calls["kind"], "launch", "graph_launch", "copy", "memset") & ~waits
    lanes = [
        view.lane("Host launches", "launch", view.times((calls, inside & launching))),
        view.lane("Host blocked", "blocked", view.times((calls, inside & waits))),
        *view.parts("blocked", calls, inside & waits, "location"),
    ]
    tables = (trace.gaps, trace.memcpys, identified(trace.kernels), trace.memsets, trace.graphs)
    shown = [(table, view.within(table)) for table in tables]
    active = np.unique(np.concatenate([pd.unique(table["device"].to_numpy()[rows]) for table, rows in shown[1:]]))
    devices, idle_ns = active.tolist()[:_MOST_DEVICES] or [0], 0
    for device in devices:
        name = f"GPU {device}" if len(active) > 1 else "GPU"
        gaps, copies, *work = [(table, rows & (table["device"].to_numpy() == device)) for table, rows in shown]
        starts, ends = union(*view.times(copies, *work))
        starts, ends = np.append(0, ends), np.append(starts, length)
        idle_ns += int((ends - starts).sum())
        lanes += [
            view.lane(f"{name} copies", "copy", view.times(copies)),
            view.lane(f"{name} kernels", "kernel", view.times(*work)),
            *view.parts("kernel", *work[0], "kernel"),
            view.lane(f"{name} idle", "idle", (starts[ends > starts], ends[ends > starts])),
            *view.parts("idle", *gaps, "location"),
        ]
    ranges = tuple(_ranges(trace.ranges, view)) if with_ranges else ()
    return Panel(title, length, idle_ns / len(devices) / length, ranges, tuple(lanes))


def _ranges(ranges: pd.DataFrame, view: _View) -> Iterator[tuple[int, int, str]]:
    """The outermost ranges that divide the view and are wide enough to see, on the thread with most of them by time."""
    rows, length = view.within(ranges), view.end - view.start
    starts, ends = view.times((ranges, rows))
    ranges = ranges.loc[rows, ["pid", "tid", "name"]].assign(start=starts, end=ends, width=ends - starts)
    threads = ranges[ranges["width"] >= length / _SLICES].groupby(["pid", "tid"])
    if not threads.ngroups:
        return
    ranges = threads.get_group(threads["width"].sum().idxmax())
    dividing, reach = ranges[ranges["width"] < 0.95 * length], 0
    for start, end, name in (dividing if len(dividing) else ranges)[["start", "end", "name"]].itertuples(index=False):
        if start >= reach:
            reach = end
            yield start, end, name
