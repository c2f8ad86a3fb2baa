"""The report on one trace."""

from gapline.base.prose import Text
from gapline.base.units import duration
from gapline.report.blocks import Figure, Page
from gapline.report.record import Record


class Quote(Record, frozen=True):
    location: str
    text: str  # empty where the file is not at hand as it was


class Finding(Record, frozen=True):
    pattern: str
    title: str
    range: str
    location: str  # its main line, if it has one
    lines: tuple[Quote, ...]  # that line, then any further ones
    count: int
    wall_ns: int  # the time of its loop
    saving_ns: int | None  # None where the simulation does not reproduce that loop
    alone_ns: int | None
    upper_bound: bool
    what: Text
    saving: Text
    fix: Text
    assumes: Text
    figure: Figure | None = None

    @property
    def amount(self) -> str:
        if self.saving_ns is None:
            return ""
        return f"{'up to' if self.upper_bound else 'about'} {duration(self.saving_ns)}"


class Report(Record, frozen=True):
    name: str
    headline: Text
    warnings: tuple[Text, ...]
    findings: tuple[Finding, ...]  # the largest saving first
    sections: Page
    in_brief: tuple[str, ...] = ()  # lines that stand for the sections where there is no room for those
