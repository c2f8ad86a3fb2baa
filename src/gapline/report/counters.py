"""Nsight Compute's counters in words."""

from collections.abc import Sequence

import pandas as pd

from gapline.analysis import counters
from gapline.base.prose import Text, listing, say
from gapline.base.units import number, percent
from gapline.report.names import name
from gapline.store.counters import Launch

_NEITHER = "memory and arithmetic reach only {memory} and {arithmetic} of their peaks"
_BOUNDS = {
    "memory": "bound by memory: it draws {dram} of the peak bandwidth, so only moving fewer bytes will help much",
    "cache": "bound by the caches or shared memory, at {memory} of their peak, while device memory is at {dram}",
    "arithmetic": "bound by arithmetic: its busiest unit is at {arithmetic} of its peak, and device memory at {dram}",
    "grid": "bound by occupancy, as its grid is too small to fill the GPU: " + _NEITHER,
    "occupancy": "bound by occupancy: with {occupancy} of the warps resident, " + _NEITHER,
    "latency": "bound by latency: {occupancy} of the warps are resident but mostly waiting, and " + _NEITHER,
}
_HANDICAPS = {
    "dram": "moves {ratio} times as much through device memory",
    "l2": "asks {ratio} times as much of the L2 cache",
    "instructions": "runs {ratio} times as many instructions",
    "occupancy": "keeps {slow} of the warps resident against {best}",
}


def bound(launch: Launch) -> str:
    shares = {share: percent(getattr(launch, share)) for share in ("memory", "dram", "arithmetic", "occupancy")}
    return _BOUNDS[counters.bound_by(launch)].format(**shares)


def longest_kernels(kernels: pd.DataFrame, launches: Sequence[Launch]) -> list[Text]:
    return [
        say("{} is {}.", name(kernel, 64), bound(launch)) for kernel, launch in counters.of_longest(kernels, launches)
    ]


def against_the_best(shape: Text, slow: Launch, best: Launch) -> Text:
    shares = {"slow": percent(slow.occupancy), "best": percent(best.occupancy)}
    found = [
        _HANDICAPS[each].format(ratio=number(ratio), **shares) for each, ratio in counters.handicaps(slow, best).items()
    ]
    if not found:
        return say(
            "The counters do not say why {} is slower: its traffic, instructions and occupancy are no worse.", shape
        )
    return say("Against the best, {} {}.", shape, listing(found))
