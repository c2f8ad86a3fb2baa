"""The two measurements of one variant or range, and all that a verdict on them needs."""

from dataclasses import dataclass, field
from statistics import fmean, median

from gapline.compare.activity import Activity
from gapline.compare.result import Note, Reason, Unpaired

_GPU_BOUND = 0.9


@dataclass(frozen=True)
class Timed:
    times_ns: list[
        float
    ]  # each process's median in a recording; in a trace each timed block's, or else each instance's
    activity: Activity | None

    @property
    def ns(self) -> float:
        # Steps that take longer now and then count too.
        return fmean(self.times_ns) if self.activity and self.activity.steps else median(self.times_ns)

    @property
    def gpu_bound(self) -> bool:
        return self.activity is not None and self.activity.busy_ns >= _GPU_BOUND * self.ns

    @property
    def exposed(self) -> float:
        """The share of the time that a slower or faster host would change."""
        if self.activity is None:
            return 1.0
        # Work that merely runs beside the host's does not steady the time. For a step, the simulation says which does.
        steady = self.activity.busy_ns if self.gpu_bound and not self.activity.steps else self.activity.waited_ns
        return max(0.0, 1 - steady / self.ns)


@dataclass(frozen=True)
class Pair:
    name: str
    config: str
    base: Timed
    head: Timed
    same_gpu: bool = True
    same_host: bool = True
    same_problem: bool = True
    scaled: bool = False  # whether the base was stretched to the head's length
    timed: bool = False  # whether a trace's steps were also timed with no profiler
    host_shift: float = 0.0  # how far the host was seen to move, as a logarithm
    best: bool = True
    sweep: str = ""  # the same for the configurations that are rivals
    reasons: list[Reason] = field(default_factory=list)

    @property
    def gpu_bound(self) -> bool:
        return self.base.gpu_bound and self.head.gpu_bound

    @property
    def by_step(self) -> bool:
        return bool(self.head.activity and self.head.activity.steps)

    @property
    def comparable(self) -> bool:
        return self.same_gpu and self.same_problem


@dataclass
class Paired:
    """The pairs of one workload, or of two traces."""

    workload: str
    profiled: bool  # whether the times come from the trace, and so from one process
    gpus: list[str] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    unpaired: list[Unpaired] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    machine_shift: float = 0.0
    host_shift: float = 0.0  # how far the host was seen to move, as a logarithm
    complete: bool = True  # whether both traces hold all of their GPU work
    lines: dict[str, str] = field(default_factory=dict)  # the text at the head's locations

    def shares(self, part: str) -> bool:
        """Whether both sides were measured on the same `gpu`, or `cpu`."""
        return all(note.kind != part for note in self.notes)

    def note_difference(self, kind: str, base: str, head: str, name: str = "") -> bool:
        if base != head:
            self.notes.append(Note(self.workload, kind, name, base, head))
        return base != head
