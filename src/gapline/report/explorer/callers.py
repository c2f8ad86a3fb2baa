"""The line, frames and operator behind each call, and behind the CPU time between calls."""

from collections.abc import Iterator

import numpy as np

from gapline.analysis.diagnosis import Diagnosis
from gapline.report.explorer.events import Strings, events, taken
from gapline.report.explorer.model import Events
from gapline.simulate.calls import Calls
from gapline.simulate.sample import Sample, calls_in
from gapline.steps.origins import Origins, origins_of
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import NONE, Array, changes, codes, groups, pick

_MOST_CARRIED_CALLS = 100_000


class Callers:
    """As recorded, but in the steps that were diagnosed as the findings have them, which carry them over."""

    def __init__(self, diagnosis: Diagnosis, strings: Strings) -> None:
        self._trace, self._strings = diagnosis.trace, strings
        table = diagnosis.trace.calls
        self._line = strings.chosen(table["location"].cat.categories, codes(table["location"]))
        self._frame, self._operator = (table[name].to_numpy().copy() for name in ("frame", "operator"))
        self._visits: dict[tuple[int, int], list[Events]] = {}
        for step in diagnosis.kinds:
            if lines := step.places.lines:
                self._learn(*_origins(diagnosis, step), lines)

    def of_calls(self, rows: Array) -> Events:
        """For rows of trace.calls, or NONE."""
        found = {"call": rows, "line": pick(self._line, rows)}
        if len(self._trace.frames):
            found["frame"] = pick(self._frame, rows)
        if len(self._trace.operators):
            found["operator"] = self._strings.of(self._trace.operators["name"], pick(self._operator, rows))
        return found

    def of_gaps(self, rows: Array) -> Events:
        gaps = self._trace.gaps
        found = self.of_calls(gaps["call"].to_numpy()[rows])
        between = np.flatnonzero(found["call"] == NONE)
        found["line"][between] = self._strings.of(gaps["location"], rows[between])
        pids, tids, start, end = (gaps[name].to_numpy() for name in ("pid", "tid", "start_ns", "end_ns"))
        for (pid, tid), parts in self._visits.items():
            own = between[(pids[rows[between]] == pid) & (tids[rows[between]] == tid)]
            middle = (start[rows[own]] + end[rows[own]]) // 2
            for visits in parts:
                visit = np.searchsorted(visits["start"], middle, "right") - 1
                known = middle < pick(visits["end"], visit)
                for key in found.keys() & {"line", "frame"}:
                    unknown = known & (found[key][own] == NONE)
                    found[key][own[unknown]] = visits[key][visit[unknown]]
        return found

    def lines(self, pid: int, tid: int) -> Iterator[Events]:
        """A thread's time on one line after another."""
        for visits in self._visits.get((pid, tid), ()):
            opens = changes(visits["line"]) | (visits["start"] != np.roll(visits["end"], 1))
            line = visits["line"][opens]
            yield taken(
                events(visits["start"][opens], visits["end"][np.roll(opens, -1)], "line", line, line=line), line != NONE
            )

    def _learn(self, calls: Calls, origins: Origins, lines: list[str]) -> None:
        line = self._strings.chosen(lines, np.column_stack([origins.cpu_line, origins.line]))
        frame = np.column_stack([origins.cpu_frame, origins.frame])
        self._line[calls.row], self._frame[calls.row] = line[:, -1], origins.frame
        self._operator[calls.row] = origins.operator
        before = origins.cpu[:, None] * np.linspace(1, 0, line.shape[1])
        edges = np.column_stack([calls.start[:, None] - before.astype(np.int64), calls.end])
        pid, tid = calls.column("pid"), calls.column("tid")
        for own in groups(np.arange(len(calls)), calls.thread):
            columns = {"start": edges[own, :-1], "end": edges[own, 1:], "line": line[own], "frame": frame[own]}
            visits = {key: values.ravel() for key, values in columns.items()}
            self._visits.setdefault((pid[own[0]], tid[own[0]]), []).append(visits)


def _origins(diagnosis: Diagnosis, step: StepProfile) -> tuple[Calls, Origins]:
    """Steps with no marks of their own would show no line, so those outside the simulated sample get theirs too."""
    every = diagnosis.steps  # in which each rank's loop has a number of its own
    own = every[every["loop"].isin(every["loop"][every["end_ns"].isin(step.sample.end)])].sort_values(
        ["pid", "start_ns"]
    )
    if not step.attributed or own["calls"].sum() > _MOST_CARRIED_CALLS:
        return step.calls, step.origins
    pid, start, end = (own[name].to_numpy() for name in ("pid", "start_ns", "end_ns"))
    steps = Sample(pid, start, end, np.ones(len(own)), overlap=True)
    [calls] = calls_in(diagnosis.trace, [steps])
    return calls, origins_of(step.places, (calls, steps))
