"""The line, frames and operator behind each call, and behind the CPU time between calls."""

from collections import defaultdict

import numpy as np
import pandas as pd

from gapline.analysis.diagnosis import Diagnosis
from gapline.report.timeline.events import Strings, events, joined, no_events, taken
from gapline.report.timeline.model import Events
from gapline.simulate.calls import Calls
from gapline.simulate.sample import Sample, calls_in
from gapline.steps.origins import Origins, origins_of
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import NONE, Array, changes, groups, interval_at, pick

_MOST_CARRIED_CALLS = 100_000  # which take about 0.2 s

Thread = tuple[int, int]  # pid, tid


class Callers:
    """As recorded, but in the steps that were diagnosed as the findings have them, which carry them over."""

    def __init__(self, diagnosis: Diagnosis, strings: Strings) -> None:
        self._trace, self._strings = diagnosis.trace, strings
        calls = diagnosis.trace.calls
        self._line = strings.of(calls["location"])
        self._frame, self._operator = calls["frame"].to_numpy().copy(), calls["operator"].to_numpy().copy()
        visits: dict[Thread, list[Events]] = defaultdict(list)
        for step in diagnosis.kinds:
            if step.places.lines:
                self._learn(*_origins(step), visits)
        self._visits = {thread: _in_order(joined(parts)) for thread, parts in visits.items()}

    def of_calls(self, rows: Array) -> Events:
        """For rows of trace.calls, or NONE."""
        found = {"line": pick(self._line, rows)}
        if len(self._trace.frames):
            found["frame"] = pick(self._frame, rows)
        if len(self._trace.operators):
            found["operator"] = self._strings.of(self._trace.operators["name"], pick(self._operator, rows))
        return found

    def of_gaps(self) -> Events:
        """Those of the call that a gap is due to, or else of where its thread was halfway through it."""
        gaps = self._trace.gaps
        call, pid, tid = (gaps[name].to_numpy() for name in ("call", "pid", "tid"))
        found, between_calls = self.of_calls(call), np.flatnonzero(call == NONE)
        found["line"][between_calls] = self._strings.of(gaps["location"], between_calls)
        halfway = (gaps["start_ns"].to_numpy() + gaps["end_ns"].to_numpy()) // 2
        for rows in groups(between_calls, pid, tid):
            if visits := self._visits.get((pid[rows[0]], tid[rows[0]])):
                visit = interval_at(visits["start"], visits["end"], halfway[rows])
                for key in found.keys() & {"line", "frame"}:
                    known = found[key][rows]
                    found[key][rows] = np.where(known == NONE, pick(visits[key], visit), known)
        return found

    def lines(self) -> Events:
        """Each thread's time on one line after another, with `pid` and `tid`."""
        parts = []
        for (pid, tid), visits in self._visits.items():
            arrives = changes(visits["line"]) | (visits["start"] != np.roll(visits["end"], 1))
            start, end, line = visits["start"][arrives], visits["end"][np.roll(arrives, -1)], visits["line"][arrives]
            parts.append(taken(events(start, end, "line", line, line=line, pid=pid, tid=tid), line != NONE))
        return joined(parts) if parts else no_events("pid", "tid")

    def _learn(self, calls: Calls, origins: Origins, visits: dict[Thread, list[Events]]) -> None:
        """A visit is a call, or one of the sampled moments of the CPU time before it."""
        line = self._strings.chosen(origins.places.lines, np.column_stack([origins.cpu_line, origins.line]))
        frame = np.column_stack([origins.cpu_frame, origins.frame])
        self._line[calls.row], self._frame[calls.row] = line[:, -1], origins.frame
        self._operator[calls.row] = origins.operator
        until_the_call = origins.cpu[:, None] * np.linspace(1, 0, line.shape[1])
        edges = np.column_stack([calls.start[:, None] - until_the_call.astype(np.int64), calls.end])
        pid, tid = calls.column("pid"), calls.column("tid")
        for own in groups(np.arange(len(calls)), calls.thread):
            columns = {"start": edges[own, :-1], "end": edges[own, 1:], "line": line[own], "frame": frame[own]}
            visits[int(pid[own[0]]), int(tid[own[0]])].append({key: each.ravel() for key, each in columns.items()})


def _in_order(visits: Events) -> Events:
    return taken(visits, np.argsort(visits["start"], kind="stable"))


def _origins(step: StepProfile) -> tuple[Calls, Origins]:
    """Steps with no marks of their own would show no line, so those outside the simulated sample get theirs too."""
    marked = step.attributed
    if not marked or len(step.calls) * step.count / step.sample.size > _MOST_CARRIED_CALLS:
        return step.calls, step.origins
    unmarked = step.instances[step.instances["pid"].isin(step.sample.pids)]
    every = pd.concat([unmarked, pd.DataFrame({"pid": marked.pid, "start_ns": marked.start, "end_ns": marked.end})])
    sample = Sample.of_all(every.sort_values(["pid", "start_ns"]))
    [calls] = calls_in(step.trace, [sample])
    return calls, origins_of(step.places, (calls, sample))
