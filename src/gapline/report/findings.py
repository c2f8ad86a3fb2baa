"""A diagnosis's findings as the report's records."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from gapline.analysis import findings as analysis
from gapline.analysis.diagnosis import Diagnosis
from gapline.analysis.finding_rows import observed_row, row_of
from gapline.analysis.observed import Observation
from gapline.base.prose import Text, say, sentences
from gapline.base.units import duration
from gapline.patterns import patterns
from gapline.report.blocks import Figure
from gapline.report.model import FindingRecord, Quote
from gapline.report.timeline.figure import lane_chart
from gapline.report.timeline.model import Timeline
from gapline.report.timeline.occurrences import close_up
from gapline.steps.true_time import TIMED_TOLERANCE, TOLERANCE
from gapline.trace.arrays import NONE

LineText = Callable[[str], str]  # the code at a location, which may be indented

WHY_NO_SAVING = {
    "short": f"the simulation comes out over {TOLERANCE:.0%} shorter than the recording. Work started later, or waits "
    "ended later, than their calls explain, as when another process shares the GPU, or earlier work is still queued",
    "long": f"the simulation comes out over {TOLERANCE:.0%} longer than the recording, so it has the order of the "
    "streams wrong. An nsys trace recorded with `--cuda-event-trace=true` shows that order",
    "shared": "work that was ready to run waited for milliseconds, as when another process shares the GPU",
    "lost": "the trace lacks the kernels of some launches, which would pass for idle time",
    "timed": f"no cost of the profiler brings the traced steps within {TIMED_TOLERANCE:.0%} of the time without it, so "
    "the two are not of the same work",
}

_PICTURED = 3
_MOST_FRAMES = 3
_FROM_ITS_ROW = (
    *("pattern", "range", "location", "rank", "count", "wall_ns", "saving_ns", "alone_ns"),
    *("step_ns", "step_saving_ns", "step_low_ns", "step_high_ns", "step_cost_ns", "kind"),
)
_PLUMBING = re.compile("wrap|decorate|_call_impl|<")


def finding_records(
    diagnosis: Diagnosis, line_text: LineText, timeline: Timeline | None = None
) -> tuple[FindingRecord, ...]:
    """With a timeline, the first few get a figure."""
    found = [as_record(finding, line_text) for finding in diagnosis.found]
    for index, finding in enumerate(diagnosis.found[:_PICTURED] if timeline else ()):
        assert timeline
        pid, start, end = close_up(finding)
        chart = lane_chart(timeline, [("As traced", start, end)], pid)
        figure = Figure(f"finding-{index + 1}", "A typical part of the loop, on the host and on the GPU", chart)
        found[index] = replace(found[index], figure=figure)
    return (*found, *(_observed(seen, line_text) for seen in diagnosis.observed))


def _observed(seen: Observation, line_text: LineText) -> FindingRecord:
    row, has_a_cost = observed_row(seen), seen.step_cost_ns is not None
    return FindingRecord(
        **{name: row[name] for name in _FROM_ITS_ROW},
        title=seen.title + f" (rank {seen.rank})" * (seen.rank != NONE),
        lines=tuple(Quote(line, line_text(line).strip()) for line in seen.lines),
        inside=(),
        unit="step" * has_a_cost,
        upper_bound=not has_a_cost,
        family=patterns()[seen.pattern].family.value,
        what=seen.what,
        saving=Text() if has_a_cost else say("**No saving is given**, because the trace has no calls to simulate."),
        fix=seen.advice,
        assumes=Text(),
    )


def as_record(finding: analysis.Finding, line_text: LineText) -> FindingRecord:
    pattern, row, step = finding.fix.pattern, row_of(finding), finding.step
    inexact = finding.location in step.places.inexact
    record = FindingRecord(
        **{name: row[name] for name in _FROM_ITS_ROW},
        title=finding.title + f" (rank {finding.rank})" * (finding.rank != NONE and len(step.pids) > 1),
        lines=tuple(
            Quote(line, line_text(line).strip()) for line in (finding.location, *finding.other_locations) if line
        ),
        inside=_inside(finding),
        unit=step.unit,
        upper_bound=finding.upper_bound,
        family=pattern.family.value,
        what=sentences(
            finding.what,
            _who(finding),
            "The trace gives only the first line of the function." * inexact,
        ),
        saving=Text(),
        fix=finding.advice,
        assumes=finding.assumes if finding.trusted else Text(),
    )
    return replace(record, saving=_saving(record, finding))


def _who(finding: analysis.Finding) -> str:
    step, count = finding.step, len(finding.pids)
    if count < 2 or finding.fix.pattern.across_ranks:
        return ""
    if len(step.pids) < 2:
        return f"{count} processes do that."
    simulated = len(step.sample.pids)
    some = f"{count} of the {simulated}" if count < simulated else f"All {count}" if count > 2 else "Both"
    return f"{some} {'simulated ' * (simulated < len(step.pids))}ranks do that."


def _inside(finding: analysis.Finding) -> tuple[str, ...]:
    """The library's frames under the user's line, less the middle ones, and the operator."""
    frames = [
        f"{frame.function} ({frame.file}:{frame.line})"
        for frame in finding.stack[1:]
        if not _PLUMBING.search(frame.function)
    ]
    if len(frames) > _MOST_FRAMES + 1:
        frames[1 : 1 - _MOST_FRAMES] = ["…"]
    return (*frames, *filter(None, [finding.operator]))


def _saving(record: FindingRecord, finding: analysis.Finding) -> Text:
    step = finding.step
    if not finding.trusted:
        return say("**No saving is given**, because {}.", say(WHY_NO_SAVING[step.time.distrust]))
    whole = f"a {duration(step.step_ns)} {record.unit}" if record.unit else duration(step.step_ns)
    if record.cost_ns is not None:
        beyond = ", beyond what the fixes save" * finding.builds_on_others
        at_most = ": that is the most that a fix can save" * (record.step_cost_ns is None)
        return say(
            "**It costs {}** of {}{}. No saving is promised{}.", duration(record.cost_ns), whole, beyond, at_most
        )
    said = say("**The fix saves {}** of {} (likely {})", record.amount, whole, record.likely)
    if finding.needs_the_others:
        return say("{}, but only with the other fixes: alone it saves {}.", said, duration(finding.step_alone_ns))
    if finding.builds_on_others:
        return say("{}, beyond what the other fixes save.", said)
    return say("{}.", said)
