"""The dependency graph, the edits that fixes are made of, and its simulation.

Each call has three nodes: when it begins, when the GPU is done with all that it queued or waits for, and when it
returns. A collective has one more, which its ranks share: when the last of them arrives. Costs are columns with an
entry a call, from which each simulation takes the lags of the edges.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gapline.simulate.calls import Calls
from gapline.simulate.edges import Edges, earliest, in_order, joined
from gapline.trace.arrays import NEVER, NONE, Array, time_covered

_BEGIN, _DONE, _RETURN = range(3)
_COSTS = ("cpu", "cost", "latency", "gap", "duration", "blocks", "queues")


class Schedule(NamedTuple):
    begin: Array
    done: Array
    returned: Array


class Typical(NamedTuple):
    """Usual times in this trace, for calls that did not show their own: work that queued does not show its latency."""

    launch_ns: int
    latency_ns: int  # from a launch's return to the start of its work on an idle GPU
    gap_ns: int  # between queued kernels
    overhead_ns: int  # the framework's CPU time before a launch
    graph_gap_ns: int = 1000  # between the kernels of a CUDA graph


@dataclass(frozen=True, eq=False)
class Dependencies:
    """Between calls, each given by its position."""

    gpu: Edges  # the target's work or wait follows the source's
    woken_by: Array  # the call of another thread after which a call's CPU time begins
    queue: Array  # the call whose work must end before the launch queue has room for this one's
    shares: Array  # the first call of the same collective, or NONE
    time_slice: Array  # how long its work waited for another process to give up the GPU, which no fix changes


@dataclass(frozen=True, eq=False)
class Graph:
    calls: Calls
    dependencies: Dependencies
    typical: Typical
    cpu: Array  # CPU time before the call
    cost: Array  # the call's own time, less any wait
    latency: Array  # from the call's start to the earliest start of its work
    gap: Array  # from the end of what the work follows to its start
    duration: Array  # of a collective, from the last rank's arrival
    blocks: Array  # whether the call returns only when the GPU is done with it
    queues: Array  # whether it needs a place in the launch queue
    order: Array | None = None  # of the edges, which edits leave as it is

    def copy(self) -> "Graph":
        """One that can be edited."""
        return replace(self, **{name: getattr(self, name).copy() for name in _COSTS})

    def ordered(self) -> "Graph":
        """This graph, ready to simulate. An edit that adds a dependency or a wait must ask for this again."""
        every = self._edges()
        active = np.flatnonzero((every.source != NONE) & (every.lag > NEVER))
        return replace(self, order=active[in_order(every.take(active), self._nodes)])

    def simulate(self) -> Schedule:
        assert self.order is not None
        start = np.zeros(self._nodes, np.int64)
        start[_BEGIN : 3 * len(self.calls) : 3] = self.cpu.clip(min=0)
        times = earliest(self._edges().take(self.order), start)[: 3 * len(self.calls)]
        return Schedule(times[_BEGIN::3], times[_DONE::3], times[_RETURN::3])

    def busy_ns(self, schedule: Schedule) -> int:
        """In all, of the first process."""
        working = self.calls.enqueues_work & (self.calls.process == 0)
        return time_covered((schedule.done - self.duration)[working], schedule.done[working])

    @property
    def _nodes(self) -> int:
        return 3 * len(self.calls) + int(self.dependencies.shares.max(initial=NONE)) + 1

    def _edges(self) -> Edges:
        """All that may be, with a source of NONE or a lag of NEVER where one is not."""
        needs, previous, first = self.dependencies, self.calls.previous, 3 * np.arange(len(self.calls))
        begin, done, returned = first + _BEGIN, first + _DONE, first + _RETURN
        alone = needs.shares == NONE
        reached, took = np.where(alone, done, 3 * len(first) + needs.shares), needs.time_slice + self.duration * alone

        def nodes(among: Array, calls: Array) -> Array:
            return np.where(calls == NONE, NONE, among[calls])

        source, target, lag = needs.gpu
        return joined(
            Edges(nodes(returned, previous), begin, np.where(needs.woken_by == NONE, self.cpu, 0)),
            Edges(nodes(returned, needs.woken_by), begin, self.cpu),
            Edges(nodes(done, needs.queue), begin, np.where(self.queues, 0, NEVER)),
            Edges(begin, reached, self.latency + took),
            Edges(done[source], reached[target], lag + (self.gap + took)[target]),
            Edges(reached[~alone], done[~alone], self.duration[~alone]),
            Edges(begin, returned, self.cost),
            Edges(done, returned, np.where(self.blocks, self.cost, NEVER)),
        )

    def remove(self, calls: Array) -> None:
        """The calls are not made."""
        for name in _COSTS[1:]:
            getattr(self, name)[calls] = 0

    def unblock(self, copies: Array) -> None:
        """The copies are queued, and return at once."""
        typical = self.typical
        self.blocks[copies] = False
        self.cost[copies], self.gap[copies] = typical.launch_ns, typical.gap_ns
        self.latency[copies] = typical.launch_ns + typical.latency_ns

    def shorten_cpu(self, calls: Array, by: Array | int) -> None:
        self.cpu[calls] -= np.minimum(self.cpu[calls].clip(min=0), by)

    def shorten_calls(self, calls: Array, by: Array) -> None:
        """The calls return sooner, and their work can start that much sooner."""
        self.cost[calls] -= by
        self.latency[calls] -= by * (self.calls.enqueues_work & ~self.blocks)[calls]
