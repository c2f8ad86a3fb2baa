"""What the roll-ups need to know of a workload. The pipeline keeps it as JSON between its steps."""

from gapline.base.prose import Text
from gapline.report.blocks import Figure, Page
from gapline.report.model import Finding
from gapline.report.plain import record


@record
class Result:
    variant: str
    role: str
    config: str
    median_ns: int | None
    low_ns: int | None
    high_ns: int | None
    verified: bool


@record
class Best:
    """The fastest variant, or a command's fastest case."""

    name: Text
    median_ns: float
    library_ns: float | None = None
    beats_library: bool = False
    cpu_ns: float | None = None
    rate: str = ""
    work: tuple[float, float] | None = None  # the operations and bytes of one call on the GPU


@record
class Sweep:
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


@record
class Pair:
    """An anti-pattern and its fixed version. Times are for one call."""

    slow: str
    fixed: str
    findings: tuple[Finding, ...]
    traced_ns: float
    predicted_ns: float | None
    measured_ns: float
    unprofiled_ns: tuple[float, float]  # slow, fixed
    intervals_overlap: bool
    left_in_fixed: tuple[str, ...]  # patterns
    figure: Figure

    @property
    def error(self) -> float | None:
        return None if self.predicted_ns is None else (self.predicted_ns - self.measured_ns) / self.traced_ns


@record
class Control:
    """A variant that only looks slow."""

    name: str
    idle_share: float
    patterns: tuple[str, ...]


@record
class Recorded:
    name: str
    gpu: str
    provenance: str
    stale: bool
    precision: str
    ceilings: dict[str, float]
    results: tuple[Result, ...]
    best: Best | None
    sweeps: tuple[Sweep, ...] = ()
    pairs: tuple[Pair, ...] = ()
    controls: tuple[Control, ...] = ()


@record
class Summary:
    name: str
    status: str  # ok, stale, unrecorded, skipped or failed
    reason: str
    note: Text
    recorded: Recorded | None
