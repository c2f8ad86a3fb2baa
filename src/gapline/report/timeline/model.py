"""Events in tracks, and tracks in groups. Times are in nanoseconds from the start of the capture."""

from collections.abc import Iterator

from gapline.report.names import CAUSES
from gapline.report.record import Record
from gapline.trace.arrays import NONE, Array

# What an event can be, and what a legend calls it.
KINDS = {
    "step": "",
    "range": "",
    "operator": "",
    "note": "",
    "line": "",
    "finding": "Finding",
    "launch": "Launch",
    "call": "Other CUDA call",
    "blocked": "Blocking call",
    "kernel": "Kernel",
    "copy": "Copy or memset",
    "waiting": "Waiting for another rank",
    "idle": "GPU idle",
    **{f"idle-{cause}": f"Idle: {words}" for cause, words in CAUSES.items()},
}
KIND = {kind: number for number, kind in enumerate(KINDS)}
CALLS, WORK = ("launch", "call", "blocked"), ("kernel", "copy")
IDLE = tuple(kind for kind in KINDS if kind.startswith("idle"))

# Columns of one length, in which -1 is unknown. There are always `start`, `end`, `kind` and `name`. There may be:
#   line, operator, signature   like `name`, positions in `Timeline.strings`
#   frame                       a position in `Timeline.frames`
#   call                        a row of trace.calls, which a call shares with the work that it queued
#   step                        a number that a step on the host shares with its work on the GPU
#   finding                     its position in the report
#   bytes
Events = dict[str, Array]
Interval = tuple[int, int]


class Track(Record, frozen=True):
    """Events that overlap are in different rows, and each row is in order of time."""

    label: str
    kinds: tuple[str, ...]  # that its events can be
    rows: tuple[Events, ...]
    device: int = NONE


class Group(Record, frozen=True):
    """A process, a GPU that several share, or one version of a step."""

    title: str
    tracks: tuple[Track, ...]
    pid: int = NONE
    note: str = ""
    finding: int = NONE  # the one whose fix it shows

    def tracks_of(self, *kinds: str) -> Iterator[Track]:
        return (track for track in self.tracks if not set(kinds).isdisjoint(track.kinds))


class FrameTree(Record, frozen=True):
    parent: tuple[int, ...]
    text: tuple[str, ...]
    own: tuple[bool, ...]


class Timeline(Record, frozen=True):
    groups: tuple[Group, ...]
    # The events of the tracks of steps, with `pid`, `step_ns` and `busy_ns` as a kind's instances have them. `of_kind`
    # is a position in `Diagnosis.kinds`, and `counts` says whether the step is in that kind's figures.
    steps: Events
    origin: int  # its time 0, on the trace's clock
    duration_ns: int
    strings: tuple[str, ...]
    frames: FrameTree
