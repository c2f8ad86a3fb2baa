"""The data behind the interactive page. Times are the timeline's."""

from typing import NamedTuple

from gapline.base.prose import Text
from gapline.report.record import Record
from gapline.report.timeline.model import Group, Interval, Timeline


class Sight(Record, frozen=True):
    """Something to look at on the timeline."""

    pid: int
    shown: Interval


class StepBar(Record, frozen=True):
    title: str
    counts: bool  # in its kind's figures
    sight: Sight
    step_ns: int
    busy_ns: int


class TimeSpent(NamedTuple):
    host_ns: float
    gpu_ns: float
    idle_ns: float


class TimedLine(Record, frozen=True):
    file: str
    number: int
    text: str  # with its indentation; empty where the file is not at hand
    spent: TimeSpent


class KindDetail(Record, frozen=True):
    """All that the page shows of one kind of step."""

    title: Text  # empty if there is no other kind or process
    spent: TimeSpent
    bars: tuple[StepBar, ...]
    steps_a_bar: int  # each bar is the longest of so many
    what_if: tuple[Group, ...]
    lines: tuple[TimedLine, ...]
    backward_is_on_forward_lines: bool


class LeftOut(Record, frozen=True):
    """An interval of a long trace in which the page has only the steps."""

    start: int
    end: int
    summary: tuple[str, ...]


class Explorer(Record, frozen=True):
    timeline: Timeline
    left_out: tuple[LeftOut, ...]
    ranks_left_out: int
    first_shown: Interval
    findings: tuple[Sight, ...]
    kinds: tuple[KindDetail, ...]
