"""Which kernels are worth Nsight Compute's time, and what its counters say bounds each."""

import math
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

import pandas as pd

from gapline.store.counters import Launch
from gapline.trace.arrays import matches
from gapline.trace.kernel_classes import COMMUNICATION, identified
from gapline.trace.kernel_names import signature, telling_words
from gapline.trace.model import Trace

_MOST_KERNELS, _MOST_LAUNCHES = 4, 150
_NEAR_PEAK = 0.6  # below this, Nsight Compute too looks for latency
_AS_BUSY, _LOW_OCCUPANCY, _CLEARLY = 0.8, 0.4, 1.1
_SHAPE = ["grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z"]


class Wanted(NamedTuple):
    names: str  # a regular expression
    skipped: int  # launches of those
    counted: int


def longest(kernels: pd.DataFrame) -> pd.DataFrame:
    """The longest kernels, each with the grid and block that take most of its time. A collective cannot be repeated."""
    kernels = identified(kernels)
    shapes = kernels[kernels["class"] != COMMUNICATION].groupby(["kernel", "full_name", *_SHAPE], observed=True)
    totals = shapes["duration_ns"].agg(ns="sum").reset_index()
    totals["total_ns"] = totals.groupby("kernel", observed=True)["ns"].transform("sum")
    return totals.sort_values(["total_ns", "ns"], ascending=False).drop_duplicates("kernel").head(_MOST_KERNELS)


def wanted(trace: Trace) -> Wanted:
    """A step's worth of launches, after another. ncu spells names in its own way, so they are asked for by their
    telling words, which other kernels may share."""
    names = "|".join(dict.fromkeys(".*".join(telling_words(name)) for name in longest(trace.kernels)["full_name"]))
    launches = int(matches(trace.kernels["full_name"], names).sum())
    counted = min(math.ceil(launches / max(len(trace.steps), 1)), _MOST_LAUNCHES)
    return Wanted(names, min(counted, launches - counted), counted)


def of_longest(kernels: pd.DataFrame, launches: Sequence[Launch]) -> Iterator[tuple[str, Launch]]:
    """The name and counters of each of the longest kernels that was counted in its main shape."""
    for row in longest(kernels).to_dict("records") if launches and len(kernels) else ():
        shape, words = tuple(row[axis] for axis in _SHAPE), telling_words(row["full_name"])
        same = [each for each in launches if each.grid + each.block == shape and telling_words(each.full_name) == words]
        if same:  # several may be launched alike, as a product by a number and by an array are
            yield row["kernel"], max(same, key=lambda each: _likeness(each.full_name, row["full_name"]))


def _likeness(one: str, other: str) -> float:
    return SequenceMatcher(None, signature(one), signature(other)).ratio()


def bound_by(launch: Launch) -> str:
    """memory, cache or arithmetic if one is near its peak. Else too small a grid, low occupancy, or latency."""
    if max(launch.memory, launch.arithmetic) >= _NEAR_PEAK:
        if launch.arithmetic > launch.memory:
            return "arithmetic"
        return "memory" if launch.dram >= _AS_BUSY * launch.memory else "cache"
    if launch.occupancy < _LOW_OCCUPANCY:
        return "grid" if launch.waves < 1 else "occupancy"
    return "latency"


def handicaps(slow: Launch, best: Launch) -> dict[str, float]:
    """The counters in which a launch is clearly worse than another of the same work, each with its ratio to that."""

    def costs(launch: Launch) -> dict[str, float]:
        amounts = {
            "dram": launch.dram * launch.duration_ns,
            "l2": launch.l2_sectors,
            "instructions": launch.instructions,
        }
        return amounts | {"occupancy": 1 / max(launch.occupancy, 1e-3)}

    ratios = {name: cost / max(costs(best)[name], 1e-9) for name, cost in costs(slow).items()}
    return dict(
        sorted(((name, ratio) for name, ratio in ratios.items() if ratio >= _CLEARLY), key=lambda each: -each[1])
    )
