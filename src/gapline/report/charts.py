"""What each kind of figure shows."""

from typing import Literal

from gapline.report.record import Record

LaneKind = Literal["launch", "blocked", "copy", "kernel", "idle"]


class Lane(Record, frozen=True):
    label: str
    kind: LaneKind
    bars: tuple[tuple[int, int, float], ...]  # start_ns, end_ns, and the share of that interval that is covered
    is_part: bool = False  # one kernel's or one line's part of the whole lane above


class Panel(Record, frozen=True):
    """An interval of a trace. Times count from its start."""

    title: str
    duration_ns: int
    idle_share: float
    ranges: tuple[tuple[int, int, str], ...]  # start_ns, end_ns, name
    lanes: tuple[Lane, ...]


class LaneChart(Record, frozen=True):
    panels: tuple[Panel, ...]


class Tile(Record, frozen=True):
    column: str
    row: str
    slowdown: float | None  # None if it cannot launch
    best: bool
    ties: bool


class HeatMap(Record, frozen=True):
    across: str
    down: str
    tiles: tuple[Tile, ...]


class Bars(Record, frozen=True):
    variants: tuple[tuple[str, str, float], ...]  # name, role, ns


class Curve(Record, frozen=True):
    variant: str
    role: str
    sizes: tuple[float, ...]
    times_ns: tuple[float, ...]


class Scaling(Record, frozen=True):
    axis: str
    curves: tuple[Curve, ...]


class RooflinePoint(Record, frozen=True):
    """A workload's best kernel and its library call, in operations a second."""

    name: str
    precision: str
    intensity: float
    best: float
    library: float | None


class Roofline(Record, frozen=True):
    points: tuple[RooflinePoint, ...]
    bytes_per_s: float
    flops_per_s: dict[str, float]  # by precision


class Trend(Record, frozen=True):
    name: str
    points: tuple[tuple[int, float, float | None, float | None, bool], ...]  # commit, ns, low, high, whether it rose


class Trends(Record, frozen=True):
    commits: tuple[str, ...]
    trends: tuple[Trend, ...]


Chart = LaneChart | HeatMap | Bars | Scaling | Roofline | Trends
