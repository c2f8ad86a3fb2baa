"""The data behind the interactive page and the Perfetto file. Times are in nanoseconds."""

from gapline.base.prose import Text
from gapline.report.names import CAUSES
from gapline.report.record import Record
from gapline.trace.arrays import Array

# What an event can be, and what a legend calls it.
KINDS = {
    "step": "",
    "range": "",
    "line": "",
    "finding": "Finding",
    "call": "CUDA call",
    "blocked": "Blocking call",
    "kernel": "Kernel",
    "copy": "Copy or memset",
    "waiting": "Waiting for another rank",
    "idle": "GPU idle",
    **{f"idle-{cause}": f"Idle: {words}" for cause, words in CAUSES.items()},
}
KIND = {kind: number for number, kind in enumerate(KINDS)}

# Columns of one length. There are always `start`, `end`, `kind` and `name`, and there may be `line`, `operator`,
# `frame`, `bytes`, `finding` (from 0) and `call`, which a call shares with the work that it queued. Names, lines and
# operators are positions in `Explorer.strings`, and -1 is unknown.
Events = dict[str, Array]
Interval = tuple[int, int]


class Track(Record, frozen=True):
    """Events that overlap are in different rows, and each row is in order of time."""

    label: str
    rows: tuple[Events, ...]


class Group(Record, frozen=True):
    """A process, a GPU that several share, or one version of a step."""

    title: str
    tracks: tuple[Track, ...]
    note: str = ""
    finding: int | None = None  # the one whose fix it shows


class View(Record, frozen=True):
    """Groups on one time axis."""

    groups: tuple[Group, ...]
    whole: Interval
    first_shown: Interval
    left_out: tuple[tuple[int, int, str], ...] = ()  # intervals with no events, each with a summary
    simulated: bool = False


class StepBar(Record, frozen=True):
    number: int
    kind: str
    shown: Interval
    step_ns: int
    busy_ns: int


class SourceLine(Record, frozen=True):
    file: str
    number: int
    text: str  # with its indentation; empty where the file is not at hand
    gpu_ns: float
    idle_ns: float


class LoopDetail(Record, frozen=True):
    title: Text  # empty if there is no other loop or process
    what_if: View | None
    lines: tuple[SourceLine, ...]


class Frames(Record, frozen=True):
    parent: tuple[int, ...]
    text: tuple[str, ...]
    own: tuple[bool, ...]


class Explorer(Record, frozen=True):
    timeline: View
    instances: tuple[Interval, ...]  # where on the timeline to look for each finding
    steps: tuple[StepBar, ...]
    steps_a_bar: int  # each bar is the longest of so many
    loops: tuple[LoopDetail, ...]
    strings: tuple[str, ...]
    frames: Frames
