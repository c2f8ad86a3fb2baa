"""Which kernels are worth Nsight Compute's time, and what its counters say bounds each."""

import re
from typing import NamedTuple

import pandas as pd

from gapline.trace.kernel_classes import COMMUNICATION, identified
from gapline.trace.kernel_names import telling_words

_MOST_KERNELS, _MOST_LAUNCHES = 4, 40
_WARM_INVOCATION = 3
_SHAPE = ["grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z"]


class Wanted(NamedTuple):
    names: str  # a regular expression
    invocation: int
    launches: int


def longest(kernels: pd.DataFrame) -> pd.DataFrame:
    """The longest kernels, each with the grid and block that take most of its time. A collective cannot be repeated."""
    kernels = identified(kernels)
    shapes = kernels[kernels["class"] != COMMUNICATION].groupby(["kernel", "full_name", *_SHAPE], observed=True)
    totals = shapes["duration_ns"].agg(ns="sum", count="size").reset_index()
    totals["total_ns"] = totals.groupby("kernel", observed=True)["ns"].transform("sum")
    return totals.sort_values(["total_ns", "ns"], ascending=False).drop_duplicates("kernel").head(_MOST_KERNELS)


def wanted(kernels: pd.DataFrame) -> Wanted:
    """ncu spells names in its own way, so they are asked for by their telling words, which other kernels may share."""
    chosen = longest(kernels)
    names = "|".join(dict.fromkeys(".*".join(telling_words(name)) for name in chosen["full_name"]))
    invocation = min(_WARM_INVOCATION, int(chosen["count"].min()))
    counts = kernels.groupby(["full_name", *_SHAPE, "shared_bytes"], observed=True).size()
    fitting = [shape for shape in counts[counts >= invocation].index if re.search(names, shape[0])]
    return Wanted(names, invocation, min(len(fitting), _MOST_LAUNCHES))
