"""What the roll-ups need to know of a workload. The pipeline keeps it as JSON between its steps."""

from typing import Any

from gapline.base.prose import Text
from gapline.report.blocks import Figure, Page
from gapline.report.model import FindingRecord
from gapline.report.record import Record


class Best(Record, frozen=True):
    """The fastest variant, or a command's fastest case."""

    name: Text
    median_ns: float
    speed_over_library: float | None = None
    speed_over_cpu: float | None = None
    beats_library: bool = False  # beyond noise
    rate: str = ""
    work: tuple[float, float] | None = None  # the operations and bytes of one call on the GPU


class Sweep(Record, frozen=True):
    workload: str
    variant: str
    best: Text
    again_ns: float | None
    ties: int
    shapes: int
    has_usual: bool
    usual_loss: float | None  # 0 if it ties with the best, and None if it did not run
    worst_slowdown: float
    section: Page


class AntiPatternPair(Record, frozen=True):
    """An anti-pattern and its fixed version. Times are for one call, with no profiler."""

    slow: str
    fixed: str
    findings: tuple[FindingRecord, ...]
    slow_ns: float
    fixed_ns: float
    predicted_ns: float | None
    is_unsettled: bool
    left_in_fixed: tuple[str, ...]  # patterns
    figure: Figure

    @property
    def measured_ns(self) -> float:
        return self.slow_ns - self.fixed_ns

    @property
    def error(self) -> float | None:
        return None if self.predicted_ns is None else (self.predicted_ns - self.measured_ns) / self.slow_ns


class Control(Record, frozen=True):
    """A variant that only looks slow."""

    name: str
    idle_share: float
    patterns: tuple[str, ...]


class RecordedSummary(Record, frozen=True):
    name: str
    gpu: str
    set_up: str  # the GPU with its driver
    stale: bool
    precision: str
    ceilings: dict[str, float]
    results: tuple[dict[str, Any], ...]  # the rows of results.csv
    best: Best | None
    sweeps: tuple[Sweep, ...] = ()
    pairs: tuple[AntiPatternPair, ...] = ()
    controls: tuple[Control, ...] = ()
    peak_gpu_bytes: int | None = None


class Summary(Record, frozen=True):
    name: str
    status: str  # ok, stale, unrecorded, skipped or failed
    reason: str
    note: Text
    recorded: RecordedSummary | None
