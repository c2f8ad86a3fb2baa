"""Counts to hold against a fixed limit, for which no step may be left out: the rare slow one is what a limit is for."""

from collections.abc import Mapping, Sequence

import numpy as np

from gapline.compare.activity import amounts_by_call
from gapline.simulate.sample import Sample, calls_in
from gapline.trace.model import Trace


def most_in_a_step(trace: Trace, sums: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """For each name, the most that any step has of the counts given for it, together."""
    steps = trace.steps.sort_values(["pid", "start_ns"])
    every = Sample.of_all(steps)
    (calls,) = calls_in(trace, [every])
    amounts, step = amounts_by_call(calls), every.of(calls)
    totals = {name: np.bincount(step, amount, len(steps)) for name, amount in amounts.items()}
    return {name: int(np.max(sum(totals[part] for part in parts), initial=0)) for name, parts in sums.items()}
