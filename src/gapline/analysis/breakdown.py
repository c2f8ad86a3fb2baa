"""Where a trace's time went: idle time by cause and by place, and the GPU's work by range."""

import numpy as np
import pandas as pd

from gapline.trace.arrays import among
from gapline.trace.model import Trace
from gapline.trace.paths import Paths


def idle_by_cause(trace: Trace) -> pd.Series:
    totals = trace.gaps.groupby("cause", observed=True)["duration_ns"].sum()
    return totals[totals > 0].sort_values(ascending=False, kind="stable")


def idle_by_place(trace: Trace, paths: Paths, count: int) -> pd.DataFrame:
    """The causes, ranges and lines with most idle time, and the longest piece of each."""
    gaps = trace.gaps[["cause", "location", "duration_ns"]].assign(path=paths.of(trace.gaps["range_id"].to_numpy()))
    totals = gaps.groupby(["cause", "path", "location"], observed=True)["duration_ns"].agg(["sum", "max"])
    top = totals.nlargest(count, "sum").reset_index()
    return top.assign(range=[paths.text(path) for path in top["path"]])


def kernels_by_range(trace: Trace, paths: Paths) -> pd.DataFrame:
    """Range, name, count and sum, the largest first. Graphs that were traced as a whole count as one kernel."""
    tables = [
        _by_range(trace.kernels, paths, ["name"]),
        _by_range(trace.graphs, paths, []).assign(name="(whole graphs)"),
    ]
    return _largest_first(pd.concat([table.astype({"name": str}) for table in tables]))


def copies_by_range(trace: Trace, paths: Paths) -> pd.DataFrame:
    copies = trace.memcpys
    kinds = [among(copies["src_kind"], kind) | among(copies["dst_kind"], kind) for kind in ("pageable", "pinned")]
    memory = pd.Categorical.from_codes(
        np.select([copies["unified"].to_numpy(), *kinds], [0, 1, 2], 3), pd.Index(["unified", "pageable", "pinned", ""])
    )
    return _largest_first(_by_range(copies.assign(memory=memory), paths, ["direction", "memory"]))


def _by_range(table: pd.DataFrame, paths: Paths, keys: list[str]) -> pd.DataFrame:
    sizes = {"bytes": ("bytes", "sum")} if "bytes" in table else {}
    rows = table[[*keys, "duration_ns", *sizes]].assign(path=paths.of(table["range_id"].to_numpy()))
    grouped = rows.groupby(["path", *keys], observed=True, as_index=False)
    totals = grouped.agg(count=("duration_ns", "size"), ns=("duration_ns", "sum"), **sizes)
    return totals.assign(range=[paths.text(path) for path in totals["path"]])


def _largest_first(totals: pd.DataFrame) -> pd.DataFrame:
    return totals.sort_values("ns", ascending=False, kind="stable", ignore_index=True)


def time_by_range(trace: Trace, paths: Paths) -> pd.DataFrame:
    """For each path, its number of runs and their time together."""
    return trace.ranges.groupby(paths.of_range).agg(runs=("duration_ns", "size"), duration_ns=("duration_ns", "sum"))
