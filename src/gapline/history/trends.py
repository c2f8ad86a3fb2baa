"""Each variant's best time from commit to commit, and the pairs of commits that tell whether it became slower."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import pandas as pd

from gapline.history.commits import History
from gapline.history.store import joined

_TIMES = ["median_ns", "low_ns", "high_ns"]


class WorkloadTrend(NamedTuple):
    """One workload on one GPU."""

    workload: str
    gpu: str
    results: pd.DataFrame  # on the usual problem
    pairs: list[tuple[str, str]]  # the base and the head of each diff

    @property
    def best(self) -> pd.DataFrame:
        """The best configuration of each `series` in each commit."""
        rows = self.results
        best = rows.loc[rows.groupby(["number", "variant", "problem"], sort=False)["median_ns"].idxmin()]
        # A new problem starts a series of its own, as its times say nothing of the old one's.
        several = best.groupby("variant")["problem"].transform("nunique") > 1
        return best.assign(series=best["variant"] + (" " + best["problem"]).where(several, ""))


def trends(history: History) -> Iterator[WorkloadTrend]:
    results = pd.DataFrame(joined(history)).astype(dict.fromkeys(_TIMES, float))
    results = results[results["median_ns"] > 0]
    hashes = [commit["hash"] for commit in history.commits]
    for (workload, gpu), rows in results.groupby(["workload", "gpu"]):
        recorded = sorted(set(results["number"][results["workload"] == workload] - 1))
        pairs = _pairs(recorded, sorted(set(rows["number"] - 1)))
        if rows["usual"].any():
            named = [(hashes[base], hashes[head]) for base, head in pairs]
            yield WorkloadTrend(str(workload), str(gpu), rows[rows["usual"]], named)


def _pairs(recorded: list[int], on_this_gpu: list[int]) -> list[tuple[int, int]]:
    """Each commit against the one before it, and against the last that still had this GPU's earlier recording."""
    replaced_by = dict(pairwise(recorded))
    adjacent = {(head - 1, head) for head in on_this_gpu if head != recorded[0]}
    alike = {(replaced_by[earlier] - 1, head) for earlier, head in pairwise(on_this_gpu)}
    return sorted(adjacent | alike)
