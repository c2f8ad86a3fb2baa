"""Simulates some of a program's steps, one straight after another, for the time of a step."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gapline.simulate.calls import Calls, calls_of
from gapline.simulate.costs import graph_of
from gapline.simulate.graph import Graph, Schedule
from gapline.trace.arrays import Array, changes, groups
from gapline.trace.model import Trace


@dataclass(frozen=True, eq=False)
class Steps:
    """One process's after another's, each in order of time. The ranks of a job have the same steps."""

    pid: Array
    start: Array
    end: Array
    weight: Array  # how many of the program's steps each stands for
    overlap: bool  # whether they are a loop's, which run into each other, or each starts on an idle GPU

    @cached_property
    def pids(self) -> Array:
        return self.pid[changes(self.pid)]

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


def calls_in(trace: Trace, every: list[Steps]) -> list[Calls]:
    """The calls of each, from one pass over the trace."""
    start, pid = trace.calls["start_ns"].to_numpy(), trace.calls["pid"].to_numpy()
    rows = np.unique(np.concatenate([np.empty(0, np.int64), *(steps.rows_in(start, pid) for steps in every)]))
    calls = calls_of(trace, rows)
    pid = calls.column("pid")
    parts = (calls.take(steps.rows_in(calls.start, pid)) for steps in every)
    return [part.take(np.argsort(steps.of(part), kind="stable")) for part, steps in zip(parts, every, strict=True)]


class Simulation:
    def __init__(self, calls: Calls, steps: Steps) -> None:
        self.steps, self.step = steps, steps.of(calls)
        opens = changes(steps.pid)
        between = np.where(opens, 0, steps.start - np.roll(steps.end, 1))
        skipped = np.cumsum(between)
        origin = (steps.start - skipped)[np.flatnonzero(opens)][np.cumsum(opens) - 1]
        self.recorded = graph_of(calls, (skipped + origin)[self.step])

    def step_ns(self, graph: Graph) -> float:
        return self.step_ns_of(graph.simulate())

    def step_ns_of(self, schedule: Schedule) -> float:
        """The mean time from the end of one step to that of the next, in the slowest process."""
        finish = np.zeros(len(self.steps.pid), np.int64)
        np.maximum.at(finish, self.step, np.maximum(schedule.done, schedule.returned))
        return max(self._mean(own, np.maximum.accumulate(finish[own])) for own in self._processes)

    @cached_property
    def recorded_ns(self) -> float:
        """The same measure of the recording. Where time was skipped, a step counts from its own start."""
        calls, steps = self.recorded.calls, self.steps
        finish = steps.start.copy()
        np.maximum.at(finish, self.step, np.maximum(calls.end, calls.gpu_end))
        took = []
        for own in self._processes:
            ends, follows = np.maximum.accumulate(finish[own]), steps.start[own[1:]] == steps.end[own[:-1]]
            if steps.overlap and follows.any():
                took.append(np.average(np.diff(ends)[follows], weights=steps.weight[own[1:]][follows]))
            else:
                took.append(np.average(np.maximum(ends, steps.end[own]) - steps.start[own], weights=steps.weight[own]))
        return float(max(took))

    @cached_property
    def _processes(self) -> list[Array]:
        return list(groups(np.arange(len(self.steps.pid)), self.steps.pid))

    def _mean(self, own: Array, finish: Array) -> float:
        steps, calls = self.steps, self.recorded.calls
        if steps.overlap and len(own) > 1:  # the first fills the queue
            return float(np.average(np.diff(finish), weights=steps.weight[own[1:]]))
        last = self.step == own[-1]
        ended = np.maximum(calls.end, calls.gpu_end)[last].max(initial=steps.start[own[-1]])
        finish[-1] += max(steps.end[own[-1]] - ended, 0)
        return float(np.average(np.diff(finish, prepend=0), weights=steps.weight[own]))
