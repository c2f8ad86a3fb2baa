"""Builds the explorer of a diagnosis."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from gapline.analysis.diagnosis import Diagnosis, span_of
from gapline.base.prose import Text, join, say
from gapline.base.text import terminal
from gapline.base.units import duration
from gapline.report.explorer.events import Strings
from gapline.report.explorer.model import Explorer, Frames, Interval, LoopDetail, SourceLine, StepBar, View
from gapline.report.explorer.tracks import Tracks, process_name
from gapline.report.explorer.what_if import what_if
from gapline.report.explorer.windows import MOST_EVENTS, kept_windows, left_out
from gapline.report.findings import LineText, close_up
from gapline.report.headline import main_kind
from gapline.report.layout import MOST_EXPLAINED
from gapline.report.names import range_name
from gapline.steps.profile import StepProfile
from gapline.steps.table import STEADY
from gapline.trace.arrays import covered

_MOST_BARS, _MOST_LINES, _MOST_PLAIN_LOOPS = 200, 100, 8
_SLIGHT_SHARE = 0.001
_SHARE_FOR_A_JOB = 0.25  # of the events: its ranks repeat each other


def explorer(diagnosis: Diagnosis, line_text: LineText, most_events: float = MOST_EVENTS) -> Explorer:
    strings, main = Strings(), main_kind(diagnosis)
    origin, last = whole = span_of(diagnosis.trace)
    steps = _steps_of(diagnosis, main) if main else diagnosis.steps.iloc[:0]
    typical = _typical(main, steps) if main else whole
    instances = [close_up(finding) for finding in diagnosis.found[:MOST_EXPLAINED]]
    in_a_job = bool(main and len(main.pids) > 1)
    windows = kept_windows(diagnosis, [typical, *instances], most_events * (_SHARE_FOR_A_JOB if in_a_job else 1))
    timeline = View(
        tuple(Tracks(diagnosis, strings).groups(windows, origin)),
        (0, last - origin),
        (typical[0] - origin, typical[1] - origin),
        tuple((a - origin, b - origin, said) for a, b, said in left_out(diagnosis, windows, whole)) if windows else (),
    )
    loops = tuple(
        LoopDetail(_title(diagnosis, step), what_if(diagnosis, step, strings), tuple(_lines(step, line_text)))
        for step in _detailed(diagnosis, main)
    )
    steps_a_bar = max(math.ceil(len(steps) / _MOST_BARS), 1)
    return Explorer(
        timeline,
        tuple((start - origin, end - origin) for start, end in instances),
        tuple(_bars(steps, steps_a_bar, origin)),
        steps_a_bar,
        loops,
        strings.texts(),
        _frames(diagnosis.trace.frames),
    )


def _steps_of(diagnosis: Diagnosis, step: StepProfile) -> pd.DataFrame:
    """Those of a benchmark's range are the ones that lie in it."""
    steps = diagnosis.steps[diagnosis.steps["pid"] == step.pid]
    if step.is_a_range and step.unit == "step":
        inside = covered((step.sample.start, step.sample.end), steps["start_ns"].to_numpy(), steps["end_ns"].to_numpy())
        return steps[steps["loop"].isin(steps["loop"][inside > steps["duration_ns"] / 2])]
    return steps[steps["loop"] == step.loop]


def _typical(step: StepProfile, steps: pd.DataFrame) -> Interval:
    """A simulated step of median time, until its work is done. With no steps, all that was simulated."""
    calls = step.calls
    first, last = (np.searchsorted(calls.start[calls.process == 0], steps[edge]) for edge in ("start_ns", "end_ns"))
    simulated = np.flatnonzero((last > first) & (steps["kind"] == STEADY))
    if not len(simulated):
        return int(step.sample.start[0]), int(step.sample.end[0 if step.unit else -1])
    row = simulated[np.argsort(steps["step_ns"].to_numpy()[simulated], kind="stable")[len(simulated) // 2]]
    done = calls.gpu_end[first[row] : last[row]].max()
    return int(steps["start_ns"].iloc[row]), int(max(steps["end_ns"].iloc[row], done))


def _bars(steps: pd.DataFrame, together: int, origin: int) -> Iterator[StepBar]:
    start, end, took, busy = (steps[name].to_numpy() for name in ("start_ns", "end_ns", "step_ns", "busy_ns"))
    for first in range(0, len(steps), together):
        row = first + int(took[first : first + together].argmax())
        shown = int(start[row] - origin), int(end[row] - origin)
        yield StepBar(row + 1, steps["kind"].iloc[row], shown, int(took[row]), int(busy[row]))


def _detailed(diagnosis: Diagnosis, main: StepProfile | None) -> list[StepProfile]:
    """The main loop, those with findings, and a few of the longest others."""
    with_findings = (finding.step for finding in diagnosis.found[:MOST_EXPLAINED])
    return list(dict.fromkeys([main, *with_findings, *diagnosis.kinds[:_MOST_PLAIN_LOOPS]])) if main else []


def _title(diagnosis: Diagnosis, step: StepProfile) -> Text:
    several = len({pid for each in diagnosis.kinds for pid in each.pids}) > 1
    if not several and len(diagnosis.kinds) == 1:
        return Text()
    process = process_name(step.pid, step.rank) * several
    what = range_name(diagnosis.paths.text(step.path)) or f"Loop {diagnosis.kinds.index(step) + 1}" * (not several)
    return say("{}: {}{}", join([process, what], ", "), duration(step.step_ns), step.unit and f" a {step.unit}")


def _lines(step: StepProfile, line_text: LineText) -> list[SourceLine]:
    """Only lines that have some of the step's time are quoted."""
    if not step.places.lines:
        return []
    table = step.time_by_line
    table = table[(table["gpu_ns"] + table["idle_ns"] >= _SLIGHT_SHARE * step.step_ns)].head(_MOST_LINES)
    lines = []
    for location, gpu_ns, idle_ns in table[["location", "gpu_ns", "idle_ns"]].itertuples(index=False):
        file, _, number = location.rpartition(":")
        file, number = (file, number) if file and number.isdecimal() and len(number) < 10 else (location, 0)
        lines.append(SourceLine(file, int(number), line_text(location), gpu_ns, idle_ns))
    files = list(dict.fromkeys(line.file for line in lines))
    lines.sort(key=lambda line: (not line.file, files.index(line.file), line.number))
    return lines if any(files) else []


def _frames(frames: pd.DataFrame) -> Frames:
    places = zip(*(frames[name].tolist() for name in ("function", "file", "line")), strict=True)
    texts = (terminal(f"{function} ({file}:{line})" if file else function) for function, file, line in places)
    return Frames(tuple(frames["parent"].tolist()), tuple(texts), tuple(frames["own"].tolist()))
