"""The outcome of a comparison. docs/reference/diff.md describes it as JSON."""

from dataclasses import dataclass, field
from typing import Any

from gapline.base.verdict import Change, Verdict

EFFECTS = ("regression", "gain", "passes")


@dataclass(frozen=True)
class Passage:
    """Some lines of a file."""

    path: str  # from the repository's root
    line: int
    now: tuple[str, ...]
    before: tuple[str, ...] | None = None  # what they replace, if they are an edit

    @property
    def last_line(self) -> int:
        return self.line + max(len(self.now) - 1, 0)


@dataclass(frozen=True)
class Reason:
    """Something that differs, with its amount on each side."""

    kind: str  # kernel, kernels, work, transfers, finding, count or best
    name: str
    base: Any
    head: Any
    location: str = ""
    details: dict[str, Any] = field(default_factory=dict)
    cost_ns: float = 0.0  # what it adds to one call, if that is beyond doubt; negative for a gain

    @property
    def inside(self) -> str:
        """For a kernel, the line of its own that accounts for most of the change, if that is known."""
        return next((each["location"] for each in self.details.get("code", ()) if each["location"]), "")


@dataclass(frozen=True)
class Comparison:
    workload: str
    name: str  # the variant, or the range
    config: str
    verdict: Verdict
    regression: bool
    base_ns: float
    head_ns: float
    change: Change | None  # None where the times cannot be compared
    bound_by: str  # gpu or host
    profiled: bool  # whether the times are from the traces
    reasons: list[Reason]
    best: bool = True  # False for the configurations that lost their sweep
    by_step: bool = False  # whether its times and amounts are those of one steady step


@dataclass(frozen=True)
class Cause:
    """One thing that changed, with all the comparisons that show it."""

    effect: str  # one of EFFECTS
    cost_ns: float  # in the first of them
    passage: Passage | None
    reasons: list[Reason]  # in the first of them
    comparisons: list[int]


@dataclass(frozen=True)
class Unpaired:
    """A workload, variant, configuration or range that has a result on one side at most."""

    workload: str
    name: str
    status: str  # added, removed, failed, stale, skipped or cannot_launch
    reason: str = ""
    passage: Passage | None = None


@dataclass(frozen=True)
class Note:
    """A difference in how the two sides were measured."""

    workload: str
    kind: str
    name: str
    base: str
    head: str


@dataclass(frozen=True)
class Diff:
    base: str
    head: str
    kind: str  # traces or recordings
    min_change: float
    gpus: list[str]
    comparisons: list[Comparison]
    unpaired: list[Unpaired]
    notes: list[Note]
    unchanged: list[str]  # workloads that have one and the same recording on both sides
    causes: list[Cause] = field(default_factory=list)
    commits: list[str] = field(default_factory=lambda: ["", ""])  # the hash of each side that is one

    @property
    def failed(self) -> list[Unpaired]:
        return [entry for entry in self.unpaired if entry.status in ("failed", "stale")]

    @property
    def passed(self) -> bool:
        return not self.failed and not any(comparison.regression for comparison in self.comparisons)
