"""Which spans (ranges, operators or Python calls) are open on each thread at each moment, in one sweep."""

import numpy as np

from trace_tables import limits
from trace_tables.arrays import NONE, Array, by_key, nothing, pick
from trace_tables.columns import NOWHERE, Piecewise, Table
from trace_tables.errors import TraceError


class Nesting:
    """A thread enters a new state whenever one of its spans opens or closes. States are numbered over all threads.

    A span is open from its start up to, but not at, its end. `spans` must be sorted by start, longest first.
    """

    def __init__(self, spans: Table) -> None:
        count = len(spans["start"])
        threads = np.tile(spans["thread"], 2)
        times = np.concatenate([spans["start"], spans["end"]])
        rows = np.arange(count)
        # At one instant spans close, inner first; then others open, outer first; then those of no length close.
        turn = np.concatenate([rows, np.where(spans["end"] > spans["start"], -1, 2 * count) - rows])
        order = np.lexsort((turn, times, threads))
        self.events = np.concatenate([rows, ~rows])[order]  # for each state, the row that opened or ~row that closed
        self.open_counts = np.cumsum(np.where(self.events >= 0, 1, -1))
        self.innermost = self._sweep(count)
        self._ends = spans["end"]
        times = times[order]
        self.threads = {
            thread: Piecewise(times[states], np.where(self.innermost[states] < 0, NONE, states).astype(np.int32))
            for thread, states in by_key(threads[order])
        }

    def _sweep(self, count: int) -> Array:
        is_open, stack, innermost = [False] * count + [True], [NONE], []
        for row in self.events.tolist():
            if row >= 0:
                is_open[row] = True
                stack.append(row)
            else:
                is_open[~row] = False
                while not is_open[stack[-1]]:
                    stack.pop()
            innermost.append(stack[-1])
        return np.array(innermost, np.int32)

    def parents(self, trace_name: str, what: str) -> Array:
        """For each span, the innermost one on its thread that holds the whole of it."""
        if (deepest := self.open_counts.max(initial=0)) > limits.RANGE_DEPTH:
            raise TraceError(
                f"{trace_name} has {deepest:,} {what} open at once on one thread, and the limit is "
                f"{limits.RANGE_DEPTH:,}. Nest them less deeply, and record again."
            )
        opening = np.flatnonzero(self.events >= 0)
        found = nothing(len(opening))
        found[self.events[opening]] = pick(self.innermost, opening - 1)
        overlapping = np.flatnonzero((found != NONE) & (pick(self._ends, found) < self._ends))
        if len(overlapping):
            parents, ends = found.tolist(), self._ends.tolist()
            for row in overlapping.tolist():
                while parents[row] != NONE and ends[parents[row]] < ends[row]:
                    parents[row] = parents[parents[row]]
            found[:] = parents
        return found

    def at(self, thread: int, times: Array) -> Array:
        """The innermost span that is open at each time."""
        return pick(self.innermost, self.threads.get(thread, NOWHERE).at(times))


def inherited(values: Array, parents: Array) -> Array:
    """Each row's value, or where that is NONE, the value of its nearest ancestor that has one."""
    values, above = values.copy(), parents.copy()
    for _ in range(len(above).bit_length()):  # each turn looks twice as far up
        rows = np.flatnonzero((values == NONE) & (above != NONE))
        values[rows], above[rows] = values[above[rows]], above[above[rows]]
    return values
