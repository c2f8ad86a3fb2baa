"""Each variant's best time from commit to commit, and the rises in it."""

from collections.abc import Iterator

import pandas as pd

from gapline.history.commits import History
from gapline.history.store import joined

_TIMES = ["median_ns", "low_ns", "high_ns"]
SMALLEST_RISE = 0.03


def trends(history: History) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """For each workload and GPU, the best configuration of each `series` in each commit."""
    results = pd.DataFrame(joined(history)).astype(dict.fromkeys(_TIMES, float))
    results = results[(results["median_ns"] > 0) & results["usual"]]
    for (workload, gpu), rows in results.groupby(["workload", "gpu"]):
        best = rows.loc[rows.groupby(["number", "variant", "problem"], sort=False)["median_ns"].idxmin()]
        # A new problem starts a series of its own, as its times say nothing of the old one's.
        several = best.groupby("variant")["problem"].transform("nunique") > 1
        yield str(workload), str(gpu), best.assign(series=best["variant"] + (" " + best["problem"]).where(several, ""))


def rises(trend: pd.DataFrame) -> pd.DataFrame:
    """The rises whose intervals do not overlap, the largest first. Columns of the commit before end in _before."""
    before = trend.groupby("series")[["hash", *_TIMES]].shift().add_suffix("_before")
    changes = trend.join(before).assign(rise=lambda rows: rows["median_ns"] / rows["median_ns_before"] - 1)
    clear = (changes["rise"] >= SMALLEST_RISE) & ~(changes["low_ns"] <= changes["high_ns_before"])
    return changes[clear].sort_values("rise", ascending=False, kind="stable")
