"""Simulates a sample of a program's steps, one straight after another, for the time of a step."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gapline.simulate.calls import Calls
from gapline.simulate.costs import graph_of
from gapline.simulate.graph import Graph, Schedule
from gapline.simulate.reading import calls_of
from gapline.trace.arrays import Array, changes, distinct, groups
from gapline.trace.model import Trace


@dataclass(frozen=True, eq=False)
class Sample:
    """One process's after another's, each in order of time. The ranks of a job have the same steps."""

    pid: Array
    start: Array
    end: Array
    weight: Array  # how many of the program's steps each stands for
    overlap: bool  # whether they are a loop's, which run into each other, or each starts on an idle GPU
    took: Array | None = None  # of a loop's, from when the work before each was done to when its own was

    @staticmethod
    def of_all(steps: pd.DataFrame) -> "Sample":
        """Of a loop's steps, each of which stands for itself alone."""
        pid, start, end = (steps[name].to_numpy() for name in ("pid", "start_ns", "end_ns"))
        return Sample(pid, start, end, np.ones(len(steps)), overlap=True)

    @cached_property
    def pids(self) -> Array:
        return self.pid[changes(self.pid)]

    @property
    def size(self) -> int:
        """The number of steps of each process."""
        return len(self.pid) // len(self.pids)

    def of(self, calls: Calls) -> Array:
        """The step in which each of their calls began."""
        pid, step = calls.column("pid"), np.empty(len(calls), np.int64)
        for own in groups(np.arange(len(self.pid)), self.pid):
            rows = np.flatnonzero(pid == self.pid[own[0]])
            step[rows] = own[np.searchsorted(self.start[own], calls.start[rows], "right") - 1]
        return step

    def rows_in(self, times: Array, pid: Array) -> Array:
        """The rows of a table, sorted by time, that lie in the steps."""
        first, last = np.searchsorted(times, self.start), np.searchsorted(times, self.end)
        counts = last - first
        rows = np.repeat(first - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        return np.sort(rows[pid[rows] == np.repeat(self.pid, counts)])


def calls_in(trace: Trace, every: list[Sample]) -> list[Calls]:
    """The calls of each, from one pass over the trace."""
    start, pid = trace.calls["start_ns"].to_numpy(), trace.calls["pid"].to_numpy()
    rows = distinct(np.empty(0, np.int64), *(sample.rows_in(start, pid) for sample in every))
    calls = calls_of(trace, rows)
    pid = calls.column("pid")
    parts = (calls.take(sample.rows_in(calls.start, pid)) for sample in every)
    return [part.take(np.argsort(sample.of(part), kind="stable")) for part, sample in zip(parts, every, strict=True)]


class Simulation:
    def __init__(self, calls: Calls, sample: Sample) -> None:
        self.sample, self.instance = sample, sample.of(calls)
        opens = changes(sample.pid)
        between = np.where(opens, 0, sample.start - np.roll(sample.end, 1))
        skipped = np.cumsum(between)
        origin = (sample.start - skipped)[np.flatnonzero(opens)][np.cumsum(opens) - 1]
        self.recorded = graph_of(calls, (skipped + origin)[self.instance])

    def step_ns(self, graph: Graph) -> float:
        return self.step_ns_of(graph.simulate())

    def step_ns_of(self, schedule: Schedule) -> float:
        """The mean time from the end of one step to that of the next, in the slowest process."""
        finish = np.zeros(len(self.sample.pid), np.int64)
        np.maximum.at(finish, self.instance, np.maximum(schedule.done, schedule.returned))
        return max(self._mean(own, np.maximum.accumulate(finish[own])) for own in self._processes)

    @cached_property
    def recorded_ns(self) -> float:
        """The same measure of the recording."""
        calls, sample, took = self.recorded.calls, self.sample, self.sample.took
        if took is None or not sample.overlap:
            finish = sample.end.copy()
            np.maximum.at(finish, self.instance, np.maximum(calls.end, calls.gpu_end))
            took = finish - sample.start
        counted = (own[1:] if sample.overlap and len(own) > 1 else own for own in self._processes)
        return float(max(np.average(took[own], weights=sample.weight[own]) for own in counted))

    @cached_property
    def _processes(self) -> list[Array]:
        return list(groups(np.arange(len(self.sample.pid)), self.sample.pid))

    def _mean(self, own: Array, finish: Array) -> float:
        sample, calls = self.sample, self.recorded.calls
        if sample.overlap and len(own) > 1:  # the first fills the queue
            return float(np.average(np.diff(finish), weights=sample.weight[own[1:]]))
        last = self.instance == own[-1]
        ended = np.maximum(calls.end, calls.gpu_end)[last].max(initial=sample.start[own[-1]])
        finish[-1] += max(sample.end[own[-1]] - ended, 0)
        if sample.overlap and sample.took is not None:  # its time behind the work of the step before is that one's
            finish -= max(max(sample.end[own[-1]], ended) - sample.start[own[-1]] - sample.took[own[-1]], 0)
        return float(np.average(np.diff(finish, prepend=0), weights=sample.weight[own]))
