"""Builds what the page shows of a diagnosis."""

import math
from collections.abc import Iterator

import numpy as np

from gapline.analysis.diagnosis import Diagnosis
from gapline.base.locations import split_location
from gapline.base.prose import Text, join
from gapline.report.explorer.model import Explorer, KindDetail, Sight, StepBar, TimedLine, TimeSpent
from gapline.report.explorer.windows import MOST_EVENTS, shortened
from gapline.report.findings import LineText
from gapline.report.kinds import main_kind, name_of
from gapline.report.layout import MOST_EXPLAINED
from gapline.report.names import range_name
from gapline.report.steps import owning_time
from gapline.report.timeline.events import taken
from gapline.report.timeline.model import Events, Interval, Timeline
from gapline.report.timeline.occurrences import close_up
from gapline.report.timeline.recorded import process_name, ranks_left_out
from gapline.report.timeline.simulated import what_if
from gapline.report.timeline.steps import calls_in_each, steps_of
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import NONE, pick

_MOST_BARS = 200  # of five pixels each
_MOST_LINES = 100
_MOST_KINDS_WITH_NO_FINDING = 8
_SHARE_FOR_A_JOB = 0.25  # of the events: its ranks repeat each other


def explorer(
    diagnosis: Diagnosis, timeline: Timeline, line_text: LineText, most_events: float = MOST_EVENTS
) -> Explorer:
    main, origin = main_kind(diagnosis), timeline.origin
    first_shown = _typical(timeline, main, diagnosis.kinds.index(main)) if main else (0, timeline.duration_ns)
    most_events *= _SHARE_FOR_A_JOB if main and len(main.pids) > 1 else 1
    close_ups = map(close_up, diagnosis.found[:MOST_EXPLAINED])
    findings = tuple(Sight(pid, (start - origin, end - origin)) for pid, start, end in close_ups)
    kept, left_out = shortened(timeline, [first_shown, *(each.shown for each in findings)], most_events)
    kinds = tuple(_detail(diagnosis, timeline, kind, line_text) for kind in _detailed(diagnosis, main))
    return Explorer(kept, left_out, len(ranks_left_out(diagnosis)), first_shown, findings, kinds)


def _typical(timeline: Timeline, kind: StepProfile, number: int) -> Interval:
    """A simulated step of median time, until its work is done. With no steps, all that was simulated."""
    steps = steps_of(timeline, number, kind)
    first, after = calls_in_each(timeline, kind, steps)
    simulated = np.flatnonzero((after > first) & steps["counts"])
    if not kind.unit or not len(simulated):
        return int(kind.sample.start[0] - timeline.origin), int(kind.sample.end[-1] - timeline.origin)
    median = simulated[np.argsort(steps["step_ns"][simulated], kind="stable")[len(simulated) // 2]]
    done = kind.calls.gpu_end[first[median] : after[median]].max() - timeline.origin
    return int(steps["start"][median]), int(max(steps["end"][median], done))


def _detailed(diagnosis: Diagnosis, main: StepProfile | None) -> list[StepProfile]:
    """The main kind of step, those with findings, and a few of the longest others."""
    with_findings = (finding.step for finding in diagnosis.found[:MOST_EXPLAINED])
    return list(dict.fromkeys([main, *with_findings, *diagnosis.kinds[:_MOST_KINDS_WITH_NO_FINDING]])) if main else []


def _detail(diagnosis: Diagnosis, timeline: Timeline, kind: StepProfile, line_text: LineText) -> KindDetail:
    own = ((number, each) for number, each in enumerate(diagnosis.found[:MOST_EXPLAINED]) if each.step is kind)
    priced = {number: each for number, each in own if each.trusted and each.is_promised}
    steps = steps_of(timeline, diagnosis.kinds.index(kind), kind)
    steps_a_bar = max(math.ceil(len(steps["start"]) / _MOST_BARS), 1)
    forward = pick(kind.trace.operators["forward"].to_numpy(), kind.origins.operator, NONE)
    return KindDetail(
        _title(diagnosis, kind),
        TimeSpent(kind.step_ns, kind.busy_ns, kind.idle_ns),
        tuple(_bars(timeline, steps, steps_a_bar)) if kind.unit else (),
        steps_a_bar,
        what_if(timeline, diagnosis.pricing[kind], priced, taken(steps, steps["counts"])) if priced else (),
        tuple(_lines(kind, line_text)),
        backward_is_on_forward_lines=bool(((forward != NONE) & ~kind.origins.borrowed).any()),
    )


def _bars(timeline: Timeline, steps: Events, together: int) -> Iterator[StepBar]:
    for first in range(0, len(steps["start"]), together):
        longest = first + int(steps["step_ns"][first : first + together].argmax())
        step = {key: values[longest].item() for key, values in steps.items()}
        title = f"Run {longest + 1}" if step["name"] == NONE else timeline.strings[step["name"]]
        sight = Sight(step["pid"], (step["start"], step["end"]))
        yield StepBar(title, step["counts"], sight, step["step_ns"], step["busy_ns"])


def _title(diagnosis: Diagnosis, kind: StepProfile) -> Text:
    if len(diagnosis.kinds) == 1:
        return Text()
    several = len({each.pids for each in diagnosis.kinds}) > 1
    return join([process_name(kind.pid, kind.rank) * several, range_name(name_of(diagnosis, kind))], ", ")


def _lines(kind: StepProfile, line_text: LineText) -> list[TimedLine]:
    """Only lines that have some of the step's time are quoted, file by file."""
    if not kind.places.lines:
        return []
    table = owning_time(kind.time_by_line, "location", kind).head(_MOST_LINES)
    lines = []
    for location, *spent in table[["location", *TimeSpent._fields]].itertuples(index=False):
        lines.append(TimedLine(*split_location(location), line_text(location), TimeSpent(*spent)))
    files = list(dict.fromkeys(line.file for line in lines))
    return sorted(lines, key=lambda line: (files.index(line.file), line.number))
