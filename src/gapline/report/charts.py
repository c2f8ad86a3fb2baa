"""What each kind of figure shows."""

from typing import Literal

from gapline.report.plain import record

LaneKind = Literal["launch", "blocked", "copy", "kernel", "idle"]


@record
class Lane:
    label: str
    kind: LaneKind
    bars: tuple[tuple[int, int, float], ...]  # start_ns, end_ns, and the share of that interval that is covered
    is_part: bool = False  # one kernel's or one line's part of the whole lane above


@record
class Panel:
    """An interval of a trace. Times count from its start."""

    title: str
    duration_ns: int
    idle_share: float
    ranges: tuple[tuple[int, int, str], ...]  # start_ns, end_ns, name
    lanes: tuple[Lane, ...]


@record
class Timeline:
    panels: tuple[Panel, ...]


@record
class Tile:
    column: str
    row: str
    slowdown: float | None  # None if it cannot launch
    best: bool
    ties: bool


@record
class HeatMap:
    across: str
    down: str
    tiles: tuple[Tile, ...]


@record
class Bars:
    variants: tuple[tuple[str, str, float], ...]  # name, role, ns


@record
class Curve:
    variant: str
    role: str
    sizes: tuple[float, ...]
    times_ns: tuple[float, ...]


@record
class Scaling:
    axis: str
    curves: tuple[Curve, ...]


@record
class RooflinePoint:
    """A workload's best kernel and its library call, in operations a second."""

    name: str
    precision: str
    intensity: float
    best: float
    library: float | None


@record
class Roofline:
    points: tuple[RooflinePoint, ...]
    bytes_per_s: float
    flops_per_s: dict[str, float]  # by precision


@record
class Trend:
    name: str
    points: tuple[tuple[int, float, float | None, float | None, bool], ...]  # commit, ns, low, high, whether it rose


@record
class Trends:
    commits: tuple[str, ...]
    trends: tuple[Trend, ...]


Chart = Timeline | HeatMap | Bars | Scaling | Roofline | Trends
