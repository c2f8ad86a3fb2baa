"""What `gapline try` measured. docs/try.md describes it as JSON."""

from collections.abc import Sequence
from statistics import fmean

from gapline.base.statistics import of_mean
from gapline.report.record import Record

FORMAT = 1
_SMALLEST_CHANGE, _SAME_WITHIN = 0.01, 0.03  # of the step


class Saving(Record, frozen=True):
    """Of one step, and negative for a loss."""

    base_ns: float
    ns: float
    low_ns: float
    high_ns: float

    @staticmethod
    def between(base_ns: Sequence[float], changed_ns: Sequence[float]) -> "Saving":
        """Each run is held against the one with which it took turns."""
        share, margin = of_mean([1 - changed / each for each, changed in zip(base_ns, changed_ns, strict=True)])
        base = fmean(base_ns)
        return Saving(base, base * share, base * (share - margin), base * min(share + margin, 1))

    @property
    def verdict(self) -> str:
        if abs(self.ns) >= _SMALLEST_CHANGE * self.base_ns and self.low_ns * self.high_ns > 0:
            return "faster" if self.ns > 0 else "slower"
        return "same" if max(-self.low_ns, self.high_ns) <= _SAME_WITHIN * self.base_ns else "inconclusive"


class Attempt(Record, frozen=True):
    """One switch, several together, or the user's own fix."""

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
    """A finding that has no switch."""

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
