"""The outcome of a comparison. docs/pull-requests.md describes it as JSON."""

from dataclasses import dataclass, field
from typing import Any

from gapline.base.verdict import Change, Verdict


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
class Unpaired:
    """A workload, variant, configuration or range that has a result on one side at most."""

    workload: str
    name: str
    status: str  # added, removed, failed, skipped or cannot_launch
    reason: str = ""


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

    @property
    def failed(self) -> list[Unpaired]:
        return [entry for entry in self.unpaired if entry.status == "failed"]

    @property
    def passed(self) -> bool:
        return not self.failed and not any(comparison.regression for comparison in self.comparisons)
