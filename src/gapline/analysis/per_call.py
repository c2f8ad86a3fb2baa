"""What one call of each harness case does on the GPU, from the outermost ranges of its trace."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from gapline.trace.model import Trace


def instances(trace: Trace) -> pd.DataFrame:
    """The harness's ranges in order of time, which never overlap."""
    ranges = trace.ranges
    return ranges[(ranges["depth"] == 0) & (ranges["domain"] == "")].reset_index(drop=True)


def within(events: pd.DataFrame, calls: pd.DataFrame) -> pd.DataFrame:
    """The events that began during one of the calls, with its number as `instance` and its name as `label`."""
    starts = events["start_ns"].to_numpy()
    number = np.searchsorted(calls["start_ns"].to_numpy(), starts, side="right") - 1
    inside = number >= 0
    inside[inside] = starts[inside] <= calls["end_ns"].to_numpy()[number[inside]]
    return events[inside].assign(instance=number[inside], label=calls["name"].astype(str).to_numpy()[number[inside]])


def totals(trace: Trace) -> pd.DataFrame:
    """For each case, the median over its calls of each count and time."""
    calls = instances(trace)
    kernels, copies = within(trace.kernels, calls), within(trace.memcpys, calls)
    transfers = copies[copies["direction"].isin(["HtoD", "DtoH"])]
    launches = within(trace.calls[trace.calls["kind"].isin(["launch", "graph_launch"])], calls)
    counted = pd.DataFrame(
        {
            "wall_ns": calls["duration_ns"],
            "launches": launches.groupby("instance").size(),
            "kernels": kernels.groupby("instance").size(),
            "kernel_ns": kernels.groupby("instance")["duration_ns"].sum(),
            "transfers": transfers.groupby("instance").size(),
            "transfer_bytes": transfers.groupby("instance")["bytes"].sum(),
            "transfer_ns": transfers.groupby("instance")["duration_ns"].sum(),
        },
        index=calls.index,
    )
    by_case = counted.fillna(0).groupby(calls["name"].astype(str))
    return by_case.median().assign(calls=by_case.size(), mean_wall_ns=by_case["wall_ns"].mean())


def main_kernels(trace: Trace) -> pd.DataFrame:
    """For each case, a launch of the kernel that takes most of its time."""
    kernels = within(trace.kernels, instances(trace))
    kernels["total_ns"] = kernels.groupby(["label", "full_name"], observed=True)["duration_ns"].transform("sum")
    return kernels.sort_values("total_ns", ascending=False, kind="stable").drop_duplicates("label").set_index("label")


def typical_window(trace: Trace, label: str) -> tuple[int, int]:
    """The start and end of a case's call of median length."""
    calls = instances(trace)
    own = calls[calls["name"] == label].sort_values("duration_ns", kind="stable")
    middle = own.iloc[(len(own) - 1) // 2]
    return int(middle["start_ns"]), int(middle["end_ns"])
