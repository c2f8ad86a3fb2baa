"""The calls of a process, or of several taken as one, in the part of the trace that is diagnosed."""

from functools import cached_property

import numpy as np

from gapline.steps.marked import are_marked
from gapline.trace.arrays import NEVER, NONE, Array, among, covered, distinct, pick
from gapline.trace.model import Trace
from gapline.trace.ranks import busy_of
from trace_tables.schema import GPU_WORK

# With no loop, a pause is a one-off if it is this many times the tenth longest, and this share of all the time.
_LONGEST_PAUSES, _ONE_OFF, _ONE_OFF_SHARE = 10, 4, 0.01


class HostCalls:
    def __init__(self, trace: Trace, rows: Array) -> None:
        table = trace.calls
        self.trace, self.rows, self.pids = trace, rows, distinct(table["pid"].to_numpy()[rows])
        self.start, self.end = table["start_ns"].to_numpy()[rows], table["end_ns"].to_numpy()[rows]
        self.waits, self.captured = among(table["kind"], "wait")[rows], table["captured"].to_numpy()[rows]
        self.enqueue_work = among(table["kind"], "launch", "graph_launch", "copy", "memset")[rows] & ~self.captured
        self.busy = busy_of(trace, self.pids)

    @property
    def give_the_gpu_work(self) -> bool:
        return bool(len(self.busy[0]) and self.enqueue_work.any())

    @property
    def only_capture_a_graph(self) -> bool:
        launched = among(self.trace.calls["kind"], "graph_launch")[self.rows].any()
        return bool(self.captured.sum() > self.enqueue_work.sum() and not launched)

    @cached_property
    def steps_are_marked(self) -> bool:
        return are_marked(self.trace, self.pids)

    def between_pauses(self, until: int) -> tuple[Array, Array]:
        """The starts and ends of the pieces from the first work to the last, less the few long pauses of start-up."""
        first = self.start[np.argmax(self.enqueue_work)]
        own = (self.start >= first) & (self.start <= max(self.busy[1][-1], first))
        start, done = self.start[own], np.maximum.accumulate(self._done()[own])
        pauses = start[1:] - done[:-1] - covered(self.busy, done[:-1], start[1:])
        usual = float(min(np.sort(pauses)[-_LONGEST_PAUSES:], default=0))
        one_offs = np.flatnonzero(pauses > max(_ONE_OFF * usual, _ONE_OFF_SHARE * (done[-1] - first)))
        starts, ends = start[np.append(0, one_offs + 1)], done[np.append(one_offs, -1)] + 1
        # Work with no call, as when pages migrate, may come after that of the last call.
        last = pick(self.busy[1], np.searchsorted(self.busy[0], [max(ends[-1], until)]) - 1, NEVER)[0]
        ends[-1] = max(last, start[-1]) + 1
        return starts, ends

    def _done(self) -> Array:
        """When each call and its work were."""
        done = self.trace.calls["end_ns"].to_numpy().copy()
        for call, end in (self.trace[name][["call", "end_ns"]].to_numpy().T for name in GPU_WORK):
            np.maximum.at(done, call[call != NONE], end[call != NONE])
        return done[self.rows]
