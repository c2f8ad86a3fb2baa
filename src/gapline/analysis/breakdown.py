"""Where a trace's time went: idle time by cause and by place, and the GPU's work by kernel and copy."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gapline.analysis.diagnosis import Diagnosis
from gapline.steps.table import STEADY
from gapline.trace.arrays import NEVER, NONE, among, groups, pick, union
from gapline.trace.kernel_classes import OTHER, identified
from gapline.trace.model import Trace
from gapline.trace.paths import RangePaths
from gapline.trace.ranks import work_of
from trace_tables.schema import GPU_WORK

_SLIGHT = 0.02


def focused(diagnosis: Diagnosis) -> tuple[Trace, int]:
    """The trace with only the work and gaps of its longest loop's steady steps, and their number. With no such loop,
    those of the part that was diagnosed, and 0. A collective's `duration_ns` loses its wait for other ranks."""
    trace, steps, pid = diagnosis.trace, diagnosis.steps, None
    if diagnosis.kinds and (step := diagnosis.kinds[0]).is_a_loop:
        steps, pid = steps[(steps["loop"] == step.loop) & (steps["kind"] == STEADY)], step.pid
        starts, ends = steps["start_ns"].to_numpy(), steps["end_ns"].to_numpy()
    else:
        starts, ends = np.array(diagnosis.span)[:, None] + [[0], [1]]

    def within(table: pd.DataFrame) -> pd.DataFrame:
        call = table["call"].to_numpy()
        time = np.where(call == NONE, table["start_ns"], pick(trace.calls["start_ns"].to_numpy(), call))
        kept = time < pick(ends, np.searchsorted(starts, time, "right") - 1, NEVER)
        kept &= (pid is None) | np.isin(table["pid"].to_numpy(), [pid or NONE, NONE])
        return table if kept.all() else table[kept]

    tables = {name: within(trace[name]) for name in (*GPU_WORK, "gaps")}
    kernels = tables["kernels"]
    if len(shared := trace.collectives[trace.collectives["kernel"].isin(kernels.index)]):
        waiting = shared.set_index("kernel")["waiting_ns"].clip(lower=0).reindex(kernels.index, fill_value=0)
        tables["kernels"] = kernels.assign(duration_ns=kernels["duration_ns"] - waiting)
    own = steps if pid is not None else steps.iloc[:0]
    return replace(trace, **tables, collectives=shared, steps=own), len(own)


def busy_ns(trace: Trace, since: str = "busy_from_ns") -> int:
    """Summed over the devices. Waiting for other ranks does not count."""
    work = work_of(trace)
    start, end = work[since].to_numpy(), work["end_ns"].to_numpy()
    spans = (union(start[own], end[own]) for own in groups(np.arange(len(work)), work["device"].to_numpy()))
    return sum(int((ends - starts).sum()) for starts, ends in spans)


def idle_by_cause(trace: Trace) -> pd.Series:
    """Of a trace that `focused` gave."""
    totals = trace.gaps.groupby("cause", observed=True)["duration_ns"].sum().rename(str)
    if trace.collectives["waiting_ns"].max() > 0:
        totals["other_ranks"] = busy_ns(trace, "start_ns") - busy_ns(trace)
    if len(trace.steps):  # a gap lies between two pieces of work, of any process
        shared = (trace.streams.groupby("device")["pid"].nunique() > 1).any()
        rest = trace.steps["step_ns"].sum() - busy_ns(trace) - totals.sum()
        totals["other_process" if shared else "edges"] = rest * (rest > _SLIGHT * trace.steps["step_ns"].sum())
    return totals[totals > 0].sort_values(ascending=False, kind="stable")


def idle_by_place(trace: Trace, paths: RangePaths, count: int) -> pd.DataFrame:
    """The causes, ranges and lines with most idle time, and the longest piece of each."""
    gaps = trace.gaps[["cause", "location", "duration_ns"]].assign(path=paths.of(trace.gaps["range_id"].to_numpy()))
    totals = gaps.groupby(["cause", "path", "location"], observed=True)["duration_ns"].agg(["sum", "max"])
    top = totals.nlargest(count, "sum").reset_index()
    return top.assign(range=[paths.text(path) for path in top["path"]])


def kernel_totals(trace: Trace) -> pd.DataFrame:
    """Kernel, class, count and ns, the largest first. Graphs that were traced as a whole count as one kernel."""
    kernels = identified(trace.kernels[["full_name", "duration_ns"]]).groupby(["kernel", "class"], observed=True)
    totals = kernels["duration_ns"].agg(count="size", ns="sum").reset_index().astype({"kernel": str, "class": str})
    graphs = trace.graphs["duration_ns"]
    whole = pd.DataFrame({"kernel": ["(whole graphs)"], "class": OTHER, "count": len(graphs), "ns": graphs.sum()})
    return _largest_first(pd.concat([totals, whole]) if len(graphs) else totals)


def copies_by_range(trace: Trace, paths: RangePaths) -> pd.DataFrame:
    copies = trace.memcpys
    kinds = [among(copies["src_kind"], kind) | among(copies["dst_kind"], kind) for kind in ("pageable", "pinned")]
    memory = pd.Categorical.from_codes(
        np.select([copies["unified"].to_numpy(), *kinds], [0, 1, 2], 3), pd.Index(["unified", "pageable", "pinned", ""])
    )
    rows = copies[["direction", "duration_ns", "bytes"]].assign(
        memory=memory, path=paths.of(copies["range_id"].to_numpy())
    )
    grouped = rows.groupby(["path", "direction", "memory"], observed=True, as_index=False)
    totals = grouped.agg(count=("duration_ns", "size"), ns=("duration_ns", "sum"), bytes=("bytes", "sum"))
    return _largest_first(totals.assign(range=[paths.text(path) for path in totals["path"]]))


def _largest_first(totals: pd.DataFrame) -> pd.DataFrame:
    return totals.sort_values("ns", ascending=False, kind="stable", ignore_index=True)


def time_by_range(trace: Trace, paths: RangePaths) -> pd.DataFrame:
    """For each path, its number of runs and their time together."""
    return trace.ranges.groupby(paths.of_range).agg(runs=("duration_ns", "size"), duration_ns=("duration_ns", "sum"))
