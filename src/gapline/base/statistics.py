"""Intervals for measured times. The standard library alone, so that a workload can print its table quickly."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import median, stdev
from typing import NamedTuple

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    median: float
    low: float
    high: float


def _t_coverage(angle: float, freedom: int) -> float:
    """P(|T| < t) at t = sqrt(freedom) tan(angle), by the finite series that whole degrees of freedom allow."""
    odd, cosine = freedom % 2, math.cos(angle)
    term, total = cosine if odd else 1.0, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    total *= math.sin(angle)
    return (angle + total) * 2 / math.pi if odd else total


@cache
def t_quantile(confidence: float, freedom: int) -> float:
    """The t that Student's distribution stays within, on both sides, with this probability."""
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if _t_coverage(middle, freedom) < confidence else (low, middle)
    return math.sqrt(freedom) * math.tan(low)


def across_processes(samples: Sequence[Sequence[float]]) -> Estimate:
    """The median of each process's median, with a t interval on their logarithms. One process gives no interval.

    Samples within a process share its memory layout and clocks, so only whole processes count as independent.
    """
    medians = [median(process) for process in samples if process]
    middle = median(medians)
    if len(medians) < 2:
        return Estimate(middle, math.nan, math.nan)
    error = stdev(map(math.log, medians)) / math.sqrt(len(medians))
    factor = math.exp(t_quantile(CONFIDENCE, len(medians) - 1) * error)
    return Estimate(middle, middle / factor, middle * factor)
