"""Diagnoses one loop: takes the profiler's cost out, finds the patterns, and checks the simulation."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from gapline.analysis.savings import Chosen, Fix, Prices, choose
from gapline.analysis.scopes import Scope
from gapline.matching.loop import Bandwidth, Loop
from gapline.matching.origins import origins_of
from gapline.matching.pattern import Family, Unclaimed
from gapline.patterns import patterns
from gapline.simulate import profiler
from gapline.simulate.calls import Calls, Kind
from gapline.simulate.costs import with_typical_delays
from gapline.simulate.graph import Graph
from gapline.simulate.steps import Simulation, calls_in
from gapline.trace import notes
from gapline.trace.arrays import NONE, among, changes
from gapline.trace.notes import Timing
from gapline.trace.paths import Paths
from gapline.trace.places import Places

TOLERANCE = 0.1  # of a step, within which the simulation must match the recording
TIMED_TOLERANCE = 0.25  # and the timed step, which the host ran at another moment, and maybe at another speed

_MOST_LOST = 0.05  # of the launches
_NUDGE = 20  # kernels are made slower by one part in this many


@dataclass(frozen=True)
class Context:
    """What all loops of a trace share."""

    paths: Paths
    places: Places
    pinned: Bandwidth
    ceilings: Mapping[str, float]
    min_share: float


class DiagnosedLoop:
    """Times are for one of the program's steps, with no profiler, unless their names say otherwise."""

    def __init__(self, scope: Scope, calls: Calls, timing: Timing | None, context: Context) -> None:
        self.scope, self.timing = scope, timing
        self.simulation = simulation = Simulation(calls, scope.steps)
        self.recorded_ns = scope.wall_ns / scope.count
        # A sample may be quicker or slower than all the steps, and a benchmark's run may hold many.
        self.scale = self.recorded_ns / max(simulation.recorded_ns, 1)
        flushed = profiler.without_flushes(simulation.recorded)
        graph = cache(lambda share: profiler.without_share(flushed, share))
        self.overhead = profiler.estimate(cache(lambda share: self.scale * simulation.step_ns(graph(share))), timing)
        self.loop = loop = self._loop(graph(self.overhead.share), context)
        self.prices, *self.bounds = (Prices(simulation, graph(share), loop) for share in self.overhead)
        self.profiled = Prices(simulation, simulation.recorded, loop)
        fixes = list(self._fixes())
        self.chosen = (
            choose(self.prices, self.bounds, fixes, loop, context.min_share) if fixes else Chosen([], [], [], [])
        )

    @property
    def step_ns(self) -> float:
        if self.timing:
            return self.timing.step_ns
        if abs(self.error) > TOLERANCE:  # what the simulation lacks would pass for the profiler's cost
            return self.recorded_ns
        return max(self.scale * self.prices.step_ns(), self.recorded_busy_ns)

    @property
    def busy_ns(self) -> float:
        return min(self.recorded_busy_ns, self.step_ns)

    @property
    def recorded_busy_ns(self) -> float:
        """Less any waiting for other ranks."""
        scope = self.scope
        waiting = 0 if scope.ranks is None else scope.ranks["waiting_ns"][scope.pid]
        return max(float(scope.busy_ns / scope.count - waiting), 0)

    @property
    def waiting_for_kernels_ns(self) -> float:
        """The part of a step that grows with its kernels' times."""
        slower, kernels = self.prices.fixed(()), self.loop.computes
        slower.duration[kernels] += slower.duration[kernels] // _NUDGE
        return max(self.scale * (self.simulation.step_ns(slower) - self.prices.step_ns()) * _NUDGE, 0)

    def saved_together(self, prices: Prices) -> float:
        whole = self.recorded_ns if prices is self.profiled else self.step_ns
        return whole * max(1 - prices.step_ns(self.chosen.every) / max(prices.step_ns(), 1), 0)

    @cached_property
    def error(self) -> float:
        """How far the model, with only typical delays, is from the recording."""
        simulation = self.simulation
        return simulation.step_ns(with_typical_delays(simulation.recorded)) / max(simulation.recorded_ns, 1) - 1

    @property
    def timed_error(self) -> float:
        return self.scale * self.prices.step_ns() / self.timing.step_ns - 1 if self.timing else 0

    @cached_property
    def distrust(self) -> str:
        """Why its savings are not given: lost, short, long or timed. Empty if they are."""
        calls = self.loop.calls
        table = calls.trace.calls
        launches = table.iloc[self.scope.steps.rows_in(table["start_ns"].to_numpy(), table["pid"].to_numpy())]
        ran = ~launches["nested"] & ~launches["captured"] & (launches["result"] <= 0)
        if (
            self.loop.computes.sum()
            < (1 - _MOST_LOST) * (among(launches["kind"], "launch", "graph_launch") & ran).sum()
        ):
            return "lost"
        if abs(self.error) > TOLERANCE:
            return "short" if self.error < 0 else "long"
        return "timed" if abs(self.timed_error) > TIMED_TOLERANCE else ""

    def _loop(self, graph: Graph, context: Context) -> Loop:
        scope, calls, step = self.scope, graph.calls, self.simulation.step
        parts = [(calls, scope.steps)]
        if scope.attributed:
            parts.append((calls_in(calls.trace, [scope.attributed])[0], scope.attributed))
        return Loop(
            graph,
            step,
            per_step=scope.steps.weight[step] / scope.count,
            unit=f" a {scope.unit}" if scope.unit else "",
            fewest=scope.fewest,
            paths=context.paths,
            origins=origins_of(context.places, *(part for part in parts if len(part[0]))),
            places=context.places,
            pinned=context.pinned,
            ceilings=context.ceilings,
            settings=notes.settings(calls.trace.marks, scope.pid),
            ranks=scope.ranks,
        )

    def _fixes(self) -> Iterator[Fix]:
        loop = self.loop
        closing = np.roll(changes(loop.step), -1) & (loop.calls.kind == Kind.WAIT) & (self.scope.path != NONE)
        left = Unclaimed(~closing, np.ones(len(closing)))
        for pattern in patterns().values():
            matches = list(pattern.find(loop, left))
            yield from (Fix(pattern, match) for match in matches)
            left = left.less(matches, calls=pattern.family == Family.BLOCKING)  # the rest take only time
