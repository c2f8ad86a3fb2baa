"""A diagnosis's findings as the report's records."""

import re
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from gapline.analysis import findings as analysis
from gapline.analysis.diagnosis import Diagnosis, row_of
from gapline.analysis.loops import TIMED_TOLERANCE, TOLERANCE
from gapline.base.prose import Text, say, sentences
from gapline.base.units import duration
from gapline.report.blocks import Figure
from gapline.report.model import Finding, Quote
from gapline.report.timeline import timeline

LineText = Callable[[str], str]

WHY_NO_SAVING = {
    "short": f"the simulation comes out over {TOLERANCE:.0%} shorter than the recording. Work started later, or waits "
    "ended later, than anything in this process explains, as when another process shares the GPU",
    "long": f"the simulation comes out over {TOLERANCE:.0%} longer than the recording, so it has the order of the "
    "streams wrong. A trace recorded with `--cuda-event-trace=true` shows that order",
    "lost": "the trace lacks the kernels of some launches, which would pass for idle time",
    "timed": f"no cost of the profiler brings the traced steps within {TIMED_TOLERANCE:.0%} of the time without it, so "
    "the two are not of the same work",
}

_PICTURED, _PICTURED_CALLS, _PICTURED_STEPS = 3, 30, 2
_MOST_FRAMES = 3
_PLUMBING = re.compile("wrap|decorate|_call_impl|<")


def findings_of(diagnosis: Diagnosis, line_text: LineText, *, pictured: bool = False) -> tuple[Finding, ...]:
    found = [as_record(finding, line_text) for finding in diagnosis.found]
    for index, finding in enumerate(diagnosis.found[: _PICTURED * pictured]):
        chart = timeline(diagnosis.trace, [("As traced", *close_up(finding))], finding.loop.scope.pid)
        figure = Figure(f"finding-{index + 1}", "A typical part of the loop, on the host and on the GPU", chart)
        found[index] = replace(found[index], figure=figure)
    return tuple(found)


def close_up(finding: analysis.Finding) -> tuple[int, int]:
    """A few occurrences in a row that took a typical time, in the recording."""
    loop, rows = finding.loop.loop, finding.fix.match.calls
    a_step = len(rows) / len(finding.loop.scope.steps.pid)
    count = min(max(6, min(int(a_step * _PICTURED_STEPS), _PICTURED_CALLS)) if a_step > 2 else 3, len(rows) - 1)
    starts, ends = loop.calls.start[rows[: len(rows) - count]], loop.calls.end[rows[count:]]
    typical = np.argsort(ends - starts, kind="stable")[(len(starts) - 1) // 3]
    return int(starts[typical]), int(ends[typical])


def as_record(finding: analysis.Finding, line_text: LineText) -> Finding:
    pattern, row, loop = finding.fix.pattern, row_of(finding), finding.loop
    names = (
        "pattern range location count wall_ns saving_ns alone_ns step_ns step_saving_ns step_low_ns step_high_ns rank"
    )
    inexact = finding.location in loop.loop.places.inexact
    record = Finding(
        **{name: row[name] for name in names.split()},
        title=pattern.title,
        lines=tuple(Quote(line, line_text(line)) for line in (finding.location, *finding.other_locations) if line),
        inside=_inside(finding),
        unit=loop.scope.unit,
        upper_bound=pattern.upper_bound,
        family=pattern.family.value,
        what=sentences(
            finding.what,
            f"{len(finding.pids)} processes do that." * (len(finding.pids) > 1),
            "The trace gives only the first line of the function." * inexact,
        ),
        saving=Text(),
        fix=finding.advice,
        assumes=finding.assumes if finding.trusted else Text(),
    )
    return replace(record, saving=_saving(record, finding))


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


def _saving(record: Finding, finding: analysis.Finding) -> Text:
    loop = finding.loop
    if not finding.trusted:
        return say("**No saving is given**, because {}.", say(WHY_NO_SAVING[loop.distrust]))
    whole = f"a {duration(loop.step_ns)} {record.unit}" if record.unit else duration(loop.step_ns)
    said = say("**The fix saves {}** of {} (likely {})", record.amount, whole, record.likely)
    if finding.step_alone_ns < 0.9 * finding.step_saving_ns:
        return say("{}, but only with the other fixes: alone it saves {}.", said, duration(finding.step_alone_ns))
    if finding.step_alone_ns > 1.1 * finding.step_saving_ns:
        return say("{}, beyond what the other fixes save.", said)
    return say("{}.", said)
