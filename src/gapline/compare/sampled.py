"""Amounts for one step, from the steps in a profile's sample, and how far they can be trusted."""

from typing import NamedTuple

import numpy as np

from gapline.steps.profile import StepProfile
from gapline.trace.arrays import Array

_FEWEST_TO_TRIM = 5  # runs of a range, of which the first and the last can then be spared


class Amount(NamedTuple):
    """Of one step."""

    mean: float = 0
    doubt: float = 0  # how far that may be off, had the capture caught other steps

    def rise_from(self, earlier: "Amount") -> float:
        """The least by which it rose."""
        return self.mean - earlier.mean - self.doubt - earlier.doubt


class SampledSteps:
    """Adds values up over each step of the profile's sample. With no loop, a process's calls are all one step."""

    def __init__(self, step: StepProfile) -> None:
        # The first run of a range may hold its warm-up, and the capture may have cut it or the last.
        trimmed = int(step.is_a_range and step.sample.size >= _FEWEST_TO_TRIM)
        weights = step.sample.weight if step.unit else np.ones(len(step.sample.pids))
        self.weights = weights[trimmed : len(weights) - trimmed]
        self.of_call = (step.instance if step.unit else step.calls.process) - trimmed
        self.kept = (self.of_call >= 0) & (self.of_call < len(self.weights))

    def totals(self, calls: Array | slice, values: Array | int = 1) -> Array:
        kept = self.kept[calls]
        return np.bincount(self.of_call[calls][kept], (kept * values)[kept], len(self.weights))

    def mean(self, totals: Array) -> float:
        return float(np.average(totals, weights=self.weights))

    def error(self, totals: Array) -> float:
        """The standard error of their mean."""
        variance = np.average((totals - self.mean(totals)) ** 2, weights=self.weights)
        return float(np.sqrt(variance / max(len(totals) - 1, 1)))

    def amount(self, calls: Array | slice, values: Array | int = 1) -> Amount:
        totals = self.totals(calls, values)
        return Amount(self.mean(totals), 2 * self.error(totals))
