"""Finds the patterns in one kind of step, and prices their fixes."""

import copy
from collections.abc import Collection, Iterator
from functools import reduce

import numpy as np

from gapline.analysis.savings import Chosen, Fix, Prices, choose
from gapline.patterns import patterns
from gapline.patterns.shared.pattern import Family, Unclaimed
from gapline.simulate.calls import CallKind
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import changes


class Pricing:
    """`prices` are with no profiler, and `bounds` with the least and the most cost that it is likely to have had."""

    def __init__(self, step: StepProfile, min_share: float) -> None:
        self.step, time = step, step.time
        busy = step.busy_ns / max(step.step_ns, 1)
        self.prices, *self.bounds = (Prices(step, time.graph_without(share), busy) for share in time.overhead)
        self.profiled = Prices(step, time.simulation.recorded, min(step.recorded_busy_ns / max(step.recorded_ns, 1), 1))
        fixes = list(_fixes(step))
        self.chosen = choose(self.prices, self.bounds, fixes, step, min_share) if fixes else Chosen([], [], [], [], [])

    def without(self, fixes: Collection[Fix]) -> "Pricing":
        """Those have turned out not to work, and so are only costs."""
        *promised, costs = self.chosen
        left = copy.copy(self)
        kept = ([fix for fix in each if fix not in fixes] for each in promised)
        left.chosen = Chosen(*kept, costs=[*costs, *(fix for fix in self.chosen.every if fix in fixes)])  # type: ignore[misc]
        return left

    def saved_by(self, fixes: Collection[Fix]) -> float:
        """Of a step with no profiler, by all of them together."""
        return self.step.step_ns * self.prices.share_saved(fixes)

    @property
    def saved_together(self) -> float:
        return self.saved_by(self.chosen.every)

    @property
    def recorded_saved_together(self) -> float:
        return self.step.recorded_ns * self.profiled.share_saved(self.chosen.every)


def _fixes(step: StepProfile) -> Iterator[Fix]:
    ends_its_step = np.roll(changes(step.instance), -1)
    closes_a_run = ends_its_step & (step.calls.kind == CallKind.WAIT) & step.is_a_range
    reserved = reduce(np.logical_or, (pattern.reserves(step) for pattern in patterns().values()), closes_a_run)
    unclaimed = Unclaimed(~reserved, np.ones(len(step.calls)))
    for pattern in patterns().values():
        matches = list(pattern.find(step, unclaimed))
        yield from (Fix(pattern, match) for match in matches)
        unclaimed = unclaimed.less(matches, calls=pattern.family == Family.BLOCKING)  # the rest take only time
