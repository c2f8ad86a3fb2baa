"""The report on one trace."""

from msgspec import field

from gapline.base.prose import Text
from gapline.base.units import duration, number, time_unit
from gapline.report.blocks import Figure, Page
from gapline.report.record import Record


class Quote(Record, frozen=True):
    location: str
    text: str  # empty where the file is not at hand as it was


class FindingRecord(Record, frozen=True, tag="Finding"):
    pattern: str
    title: str
    range: str
    location: str  # its main line, if it has one
    lines: tuple[Quote, ...]  # that line, then any further ones
    inside: tuple[str, ...]  # the library's frames under that line, and then its operator
    rank: int
    count: int  # this and the next three are totals under the profiler
    wall_ns: int
    saving_ns: int | None  # a saving is None where the simulation fails its check
    alone_ns: int | None
    unit: str  # step, or run for a benchmark's range; empty where there is no loop
    step_ns: int  # this and the next three are for one such, with no profiler
    step_saving_ns: int | None
    step_low_ns: int | None
    step_high_ns: int | None
    upper_bound: bool
    family: str  # blocking, starving or busy
    what: Text
    saving: Text
    fix: Text
    assumes: Text
    figure: Figure | None = None
    step_cost_ns: int | None = None  # in place of a saving, where no fix is known
    kind: str = ""  # of step, if that has a name

    @property
    def cost_ns(self) -> int | None:
        """Where nothing is promised. An upper bound is what the cause costs, of which a fix may save little."""
        return self.step_saving_ns if self.upper_bound and self.step_cost_ns is None else self.step_cost_ns

    @property
    def promised_ns(self) -> int | None:
        return None if self.upper_bound else self.step_saving_ns

    @property
    def amount(self) -> str:
        return "" if self.promised_ns is None else f"about {duration(self.promised_ns)}"

    def outcome(self, whole: str) -> str:
        """As in "saves about 3 ms a step", given what that is a part of."""
        if self.cost_ns is not None:
            return f"costs {duration(self.cost_ns)} {whole}".rstrip()
        return self.amount and f"saves {self.amount} {whole}".rstrip()

    @property
    def likely(self) -> str:
        low, high = self.step_low_ns or 0, self.step_high_ns or 0
        unit, size = time_unit(high)
        return f"{number(low / size)} to {number(high / size)} {unit}"


class Step(Record, frozen=True):
    """The mean step of one kind, with no profiler."""

    unit: str
    count: int
    step_ns: int
    busy_ns: int
    fixed_ns: int | None  # with all its fixes made; None if no saving is given
    traced_ns: int
    timing: str  # timed, given or estimated
    rank: int  # in a job, the one that waits least, whose step this is; else -1
    name: str = ""


class Report(Record, frozen=True):
    name: str
    headline: Text
    warnings: tuple[Text, ...]
    findings: tuple[FindingRecord, ...]  # the largest saving first
    sections: Page
    in_brief: tuple[str, ...] = ()  # lines that stand for the sections where there is no room for those
    step: Step | None = None  # the kind that the headline is about
    gpu_ns: dict[str, float] = field(default_factory=dict)  # as traced: `busy`, and each cause of idle time
    gpu_steps: int = 0  # those are means over so many steps, or totals if 0
    kinds: tuple[Step, ...] = ()  # from the one that takes most time
    patch: Page = ()  # what `gapline fix` measured. It is the answer, so it comes before all else
    suggestions: Page = ()  # edits that were not run, which follow the findings

    def whole_of(self, finding: FindingRecord) -> str:
        """What its saving is a part of. That is named where it is not what the headline is about."""
        if self.step and finding.unit and finding.step_ns != self.step.step_ns and finding.pattern != "periodic_work":
            whose = f" of {finding.kind}" if finding.kind else " in another loop"
            return f"of a {duration(finding.step_ns)} {finding.unit}{whose}"
        return finding.unit and f"a {finding.unit}"
