"""How far a time moves when nothing has changed, and so how sure a change is."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from gapline.base.verdict import Change, Noise, Verdict, with_interval
from gapline.trace.arrays import Array

# The chance that all the intervals of one diff hold together.
CONFIDENCE = 0.99

# Standard deviations of the logarithm of one run's time, from what all of its processes share and so cannot reveal:
# the GPU's clocks and temperature, and the host's other load.
GPU_DRIFT = 0.005
HOST_DRIFT = 0.15
LAUNCH_JITTER = 0.008  # the same for one launch, which a few launches cannot reveal either
# A short kernel's time moves in steps of a few hundred nanoseconds from one process to the next.
LAUNCH_DRIFT_NS = 80

_MAD_TO_DEVIATION = 1.4826


class Standard(NamedTuple):
    """What a change must clear."""

    smallest: float
    confidence: float  # of each interval
    machine_shift: float = 0.0  # how far the GPU itself was seen to move, as a logarithm

    def change(self, log_ratio: float, *deviations: float) -> Change:
        return with_interval(log_ratio, map(Noise, deviations), self.confidence, self.machine_shift)

    @property
    def deviations(self) -> float:
        return NormalDist().inv_cdf((1 + self.confidence) / 2)


def direction_of(change: Change, smallest: float) -> int:
    return {Verdict.SLOWER: 1, Verdict.FASTER: -1}.get(change.verdict(smallest), 0)


def drift(exposed: float) -> float:
    """For a time of which this share depends on the host."""
    return math.hypot(GPU_DRIFT, HOST_DRIFT * exposed)


def kernel_drift(launch_ns: float, launches: int) -> float:
    return math.hypot(GPU_DRIFT, LAUNCH_DRIFT_NS / launch_ns, LAUNCH_JITTER / math.sqrt(launches))


def spread(times: Sequence[float]) -> float:
    """The standard deviation of the logarithms."""
    return float(np.std(np.log(times), ddof=1)) if len(times) > 1 else 0.0


def _weighted_median(values: Array, weights: Array) -> float:
    order = np.argsort(values)
    reached = np.cumsum(weights[order]) / weights.sum()
    below, above = np.searchsorted(reached, [0.5 - 1e-9, 0.5 + 1e-9])
    return float(values[order[below]] + values[order[above]]) / 2


def centre_and_spread(values: Array, weights: Array | None = None) -> tuple[float, float]:
    """The median and a standard deviation, neither of which a stray value moves."""
    weights = np.ones(len(values)) if weights is None else weights
    centre = _weighted_median(values, weights)
    return centre, _MAD_TO_DEVIATION * _weighted_median(np.abs(values - centre), weights)
