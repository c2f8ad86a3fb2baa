"""The rows of a diagnosis's findings as the report's records. No other page reads those rows."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from gapline.analysis.diagnosis import Diagnosis
from gapline.analysis.findings import locations_of
from gapline.analysis.savings import STARVING
from gapline.base.prose import Text, say
from gapline.base.units import duration
from gapline.report.advice import advice
from gapline.report.blocks import Figure
from gapline.report.model import Finding, Quote
from gapline.report.timeline import timeline
from gapline.trace.model import Trace

LineText = Callable[[str], str]

_PICTURED = 3
_WHY_NO_SAVING = {
    "short": "it comes out over 5% shorter than recorded. Work started later, or waits ended later, than anything in "
    "this process explains, as when another process shares the GPU",
    "long": "it comes out over 5% longer than recorded, so it has the order of the streams wrong. A trace recorded "
    "with `--cuda-event-trace=true` shows that order",
    "lost": "the trace lacks the kernels of over 5% of its launches, which would pass for idle time",
}


def findings_of(diagnosis: Diagnosis, line_text: LineText, pictured: Trace | None = None) -> tuple[Finding, ...]:
    """Given the trace, the largest ones come with a figure."""
    found = []
    for number, row in enumerate(diagnosis.findings.to_dict("records"), 1):
        finding = _finding(row, diagnosis, line_text)
        if pictured and number <= _PICTURED:
            close_up = ("A few typical iterations of the loop", row["sample_start_ns"], row["sample_end_ns"])
            caption = "A few iterations of the loop, on the host and on the GPU"
            figure = Figure(f"finding-{number}", caption, timeline(pictured, [close_up], row["pid"]))
            finding = replace(finding, figure=figure)
        found.append(finding)
    return tuple(found)


def findings_in_one_call(diagnosis: Diagnosis, line_text: LineText, label: str, calls: int) -> list[Finding]:
    """Those of an outermost range that holds so many calls of one variant."""
    found = []
    for row in diagnosis.findings[diagnosis.findings["outermost"] == label].to_dict("records"):
        amounts = ("count", "spent_ns", "bytes", "wall_ns", "saving_ns", "alone_ns")
        one_call = {name: max(1, round(row[name] / calls)) for name in amounts if row[name] is not None}
        found.append(_finding(row | one_call, diagnosis, line_text))
    return found


def is_blocking(finding: Finding) -> bool:
    """Whether it is a wait, readback, copy or allocation."""
    return finding.pattern not in STARVING


def _finding(row: Mapping[Any, Any], diagnosis: Diagnosis, line_text: LineText) -> Finding:
    words = advice(row, diagnosis.pinned)
    finding = Finding(
        **{name: row[name] for name in ("pattern", "range", "location", "count", "wall_ns", "saving_ns", "alone_ns")},
        lines=tuple(Quote(location, line_text(location)) for location in locations_of(row)),
        upper_bound=row["pattern"] == "host_bound",
        title=words.title,
        what=words.what,
        saving=Text(),
        fix=words.fix,
        assumes=words.assumes if row["trusted"] else Text(),
    )
    return replace(finding, saving=_saving(finding, row["doubt"]))


def _saving(finding: Finding, reason: str) -> Text:
    if finding.saving_ns is None or finding.alone_ns is None:
        why = say(_WHY_NO_SAVING[reason])
        return say("**No saving is given**, because the simulation does not reproduce this loop: {}.", why)
    said = say("**The fix saves {}** of the {} that this loop takes", finding.amount, duration(finding.wall_ns))
    if finding.alone_ns < 0.9 * finding.saving_ns:
        return say("{}, but only with the other fixes: alone it saves {}.", said, duration(finding.alone_ns))
    if finding.alone_ns > 1.1 * finding.saving_ns:
        return say("{}, beyond what the other fixes save.", said)
    return say("{}.", said)
