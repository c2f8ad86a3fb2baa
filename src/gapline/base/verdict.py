"""The one rule that says whether a version is faster, slower or the same, and how sure that is."""

import math
from collections.abc import Iterable, Sequence
from enum import StrEnum
from statistics import NormalDist, fmean, median, stdev
from typing import NamedTuple

from gapline.base.statistics import CONFIDENCE, t_quantile

SMALLEST_CHANGE = 0.01  # two runs of one program agree to about this, however tight each run's own samples are
SAME_WITHIN = 0.03  # nobody would choose between two versions for less

# From this many samples on, their order alone gives an interval for the median, which a stray sample does not widen.
_MANY_SAMPLES = 10
_AS_GOOD_AS_NORMAL = 200  # degrees of freedom, from which Student's quantile is within 1% of the normal one
_WIDEST_MARGIN = 50  # as a logarithm. It stands for "unknown", and stays a number in JSON


class Verdict(StrEnum):
    FASTER = "faster"
    SLOWER = "slower"
    SAME = "same"
    INCONCLUSIVE = "inconclusive"


class Change(NamedTuple):
    """The head's time over the base's, less one, with its interval: 0.05 is 5% slower."""

    estimate: float
    low: float
    high: float

    def is_small(self, smallest: float) -> bool:
        """Twice as fast and twice as slow are changes of one size."""
        return abs(math.log1p(self.estimate)) < math.log1p(smallest)

    def verdict(self, smallest: float = SMALLEST_CHANGE) -> Verdict:
        """Faster or slower needs an interval without zero. The same needs an interval that hides nothing of note."""
        if not self.is_small(smallest) and (self.low > 0 or self.high < 0):
            return Verdict.SLOWER if self.low > 0 else Verdict.FASTER
        narrow = max(-self.low, self.high) <= max(SAME_WITHIN, smallest)
        return Verdict.SAME if narrow else Verdict.INCONCLUSIVE


class Noise(NamedTuple):
    """One cause of doubt in the logarithm of a time: its standard deviation, and how well that is itself known."""

    deviation: float
    freedom: float = math.inf


def compare(
    base: Sequence[float], head: Sequence[float], *, paired: bool = False, confidence: float = CONFIDENCE
) -> Change:
    """From two sets of positive times. If `paired`, each of the head's was taken in turn with that of the base.

    The samples must be independent, so give one for each process or turn. One sample a side decides nothing.
    """
    if paired:
        ratio, noise = _typical([math.log(now / was) for was, now in zip(base, head, strict=True)])
        return with_interval(ratio, [noise], confidence)
    (before, base_noise), (after, head_noise) = (_typical([math.log(time) for time in side]) for side in (base, head))
    return with_interval(after - before, [base_noise, head_noise], confidence)


def with_interval(
    log_ratio: float, noises: Iterable[Noise], confidence: float = CONFIDENCE, bias: float = 0.0
) -> Change:
    """For a caller that knows of more noise than its samples show. `bias` widens the interval by a known error."""
    noises = list(noises)
    deviation = math.hypot(*(noise.deviation for noise in noises))
    margin = min(_quantile(confidence, _freedom(noises, deviation)) * deviation + bias, _WIDEST_MARGIN)
    return Change(*(math.expm1(log_ratio + side * margin) for side in (0, -1, 1)))


def confidence_of_each(together: float, intervals: int) -> float:
    """What each of several intervals needs for all to hold together, by Bonferroni's bound."""
    return 1 - (1 - together) / max(intervals, 1)


def _typical(values: list[float]) -> tuple[float, Noise]:
    """The mean of a few values, or the median of many, with its standard error."""
    count = len(values)
    if count == 1:
        return values[0], Noise(math.inf)
    if count < _MANY_SAMPLES:
        return fmean(values), Noise(stdev(values) / math.sqrt(count), count - 1)
    # The number of values below the true median is binomial, so these two lie a known number of errors from it.
    ordered, outside = sorted(values), round(count / 2 - math.sqrt(count))
    errors = (count - 2 * outside - 1) / math.sqrt(count)
    return median(ordered), Noise((ordered[-1 - outside] - ordered[outside]) / (2 * errors), count / 2)


def _freedom(noises: list[Noise], deviation: float) -> float:
    """Of their sum, after Welch and Satterthwaite."""
    if not 0 < deviation < math.inf:
        return math.inf
    doubt = sum((noise.deviation / deviation) ** 4 / noise.freedom for noise in noises)
    return 1 / doubt if doubt else math.inf


def _quantile(confidence: float, freedom: float) -> float:
    if freedom >= _AS_GOOD_AS_NORMAL:
        return NormalDist().inv_cdf((1 + confidence) / 2)
    return t_quantile(confidence, round(freedom))
