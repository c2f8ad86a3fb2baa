"""Which steps of a long loop are simulated."""

import numpy as np

from gapline.simulate.sample import Sample
from gapline.steps.outliers import LONG, usual_of
from gapline.steps.sequence import FEWEST_ITERATIONS
from gapline.trace.arrays import Array, groups

SAMPLED_CALLS = 6000  # with more, savings change by under a hundredth, and each simulation takes longer
FEWEST_SAMPLED = 8  # or half as many, if they have more than:
_MANY_CALLS = 32_000  # which take some seconds to diagnose

_PLACES = 4  # in the run, as its pace may drift
_MOST_SIZES = 10  # of step, by its calls. With more, the number only varies with the data


def sample_of(pids: Array, start: Array, end: Array, took: Array, calls: Array, *, overlap: bool) -> Sample:
    """Steps in a row from a few places. Rarer sorts of step, as for work that comes now and then, are each sampled too,
    and each sort is weighed by how common it is. The times have a row for each process."""
    sort = _sorts(calls, took[0])
    fewest = FEWEST_SAMPLED // (1 + (FEWEST_SAMPLED * calls.mean() > _MANY_CALLS))
    chosen = _chosen(sort, max(int(SAMPLED_CALLS / max(calls.mean(), 1)), int(fewest)))
    weight = np.bincount(sort)[sort[chosen]] / np.bincount(sort[chosen])[sort[chosen]]
    start, end, took = (times[:, chosen].ravel() for times in (start, end, took))
    return Sample(np.repeat(pids, len(chosen)), start, end, np.tile(weight, len(pids)), overlap, took)


def _sorts(calls: Array, took: Array) -> Array:
    sizes, size = np.unique(calls, return_inverse=True)
    sizes_recur = len(sizes) <= min(_MOST_SIZES, len(calls) / FEWEST_ITERATIONS)
    doublings = np.log2(np.maximum(took / max(usual_of(took), 1), 1)) // np.log2(LONG)
    return np.unique(doublings * _MOST_SIZES + size * sizes_recur, return_inverse=True)[1]


def _chosen(sort: Array, wanted: int) -> Array:
    every = np.arange(len(sort))
    if len(sort) <= wanted:
        return every
    places = min(_PLACES, wanted // 2)  # a step needs the one before it
    length = wanted // places
    firsts = np.linspace(0, len(sort) - length, places).astype(int)
    in_rows = np.unique(firsts[:, None] + np.arange(length))
    seen = np.bincount(sort[in_rows], minlength=sort.max() + 1)
    rare = groups(every[seen[sort] < FEWEST_ITERATIONS], sort)
    more = np.array([own[np.linspace(0, len(own) - 1, FEWEST_ITERATIONS).astype(int)] for own in rare], int)
    return np.union1d(in_rows, np.append(more - 1, more).clip(min=0))  # each with the step that it follows
