"""What `gapline try` measured. docs/reference/try.md describes it as JSON."""

from collections.abc import Sequence
from statistics import geometric_mean

from gapline.base.verdict import Change, Verdict, compare
from gapline.report.record import Record

FORMAT = 1


class Saving(Record, frozen=True):
    """Of one step, and negative for a loss."""

    base_ns: float
    ns: float
    low_ns: float
    high_ns: float

    @staticmethod
    def of(base_ns: float, change: Change) -> "Saving":
        return Saving(base_ns, -base_ns * change.estimate, -base_ns * change.high, -base_ns * change.low)

    @staticmethod
    def between(base_ns: Sequence[float], changed_ns: Sequence[float]) -> "Saving":
        """Each run is held against the one with which it took turns."""
        return Saving.of(geometric_mean(base_ns), compare(base_ns, changed_ns, paired=True))

    @property
    def verdict(self) -> Verdict:
        return Change(*(-ns / self.base_ns for ns in (self.ns, self.high_ns, self.low_ns))).verdict()


class Attempt(Record, frozen=True):
    """One edit, several together, or the user's own fix."""

    names: tuple[str, ...]
    verdict: str  # faster, slower, same, inconclusive or failed
    saving: Saving | None
    failure: str
    step_ns: tuple[float, ...]  # of each run
    base_step_ns: tuple[float, ...]
    locations: tuple[str, ...] = ()
    predicted_ns: float | None = None
    upper_bound: bool = False
    edit: str = ""
    changes: str = ""  # how the results change


class Untried(Record, frozen=True):
    """A finding that has no edit to try."""

    title: str
    location: str
    predicted_ns: float | None
    upper_bound: bool


class Trial(Record, frozen=True):
    format: int
    loops: tuple[str, ...]  # the line of the loop that was timed, for each command
    runs: int
    attempts: tuple[Attempt, ...]
    best: int | None = None  # among those
    untried: tuple[Untried, ...] = ()
