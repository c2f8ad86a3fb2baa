"""The kernels of a loop, those inside CUDA graphs too, for the patterns of a busy GPU."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gapline.simulate.calls import CallKind, Calls
from gapline.trace.arrays import NONE, Array, changes, codes, pick
from gapline.trace.kernel_classes import class_of
from gapline.trace.own_time import own_durations
from gapline.trace.rates import WARP

_USUAL_WARPS = 64  # that a multiprocessor holds


class Kernels:
    """One entry a kernel, stream by stream, in the order that they ran. A graph's are on its launch's stream."""

    def __init__(self, calls: Calls, step: Array) -> None:
        table, call = calls.trace.kernels, np.flatnonzero(calls.kind == CallKind.KERNEL)
        row = calls.activity[call]
        if len(graphs := np.flatnonzero(calls.kind == CallKind.GRAPH)):
            launch = pick(graphs, pd.Index(calls.row[graphs]).get_indexer(pd.Index(table["call"])), NONE)
            row, call = np.append(row, np.flatnonzero(launch != NONE)), np.append(call, launch[launch != NONE])
        order = np.lexsort((table["start_ns"].to_numpy()[row], calls.stream[call]))
        self._calls, self._row, self.call = calls, row[order], call[order]
        self._step = step[self.call]
        self.name, used = pd.factorize(codes(table["full_name"])[self._row])
        self.full_names = table["full_name"].cat.categories[used]
        collectives, waiting = calls.trace.collectives, np.zeros(len(table))
        waiting[collectives["kernel"].to_numpy()] = collectives["waiting_ns"].to_numpy().clip(min=0)
        self.ns = own_durations(table)[self._row] - waiting[self._row]

    def __len__(self) -> int:
        return len(self.call)

    def column(self, name: str) -> Array:
        return self._calls.trace.kernels[name].to_numpy()[self._row]

    def each(self, of_name: Callable[[str], object]) -> Array:
        """Something that follows from a kernel's full name."""
        return np.array([of_name(name) for name in self.full_names])[self.name]

    def named(self, pattern: str) -> Array:
        return np.asarray(self.full_names.str.contains(pattern), bool)[self.name]

    def are(self, *classes: str) -> Array:
        return self.each(lambda name: class_of(name) in classes).astype(bool)

    @cached_property
    def blocks(self) -> Array:
        return self._size("grid")

    @cached_property
    def threads(self) -> Array:
        """Of a block."""
        return self._size("block")

    def fill(self, device: Mapping[Any, Any]) -> Array:
        """Each kernel's threads, as a share of those that the card can hold at once. 1 where that is not known."""
        warps = device["max_warps_per_sm"] if device["max_warps_per_sm"] > 0 else _USUAL_WARPS
        share = self.blocks * self.threads / (device["sm_count"] * warps * WARP)
        return np.where(share > 0, share.clip(max=1), 1)

    def _size(self, part: str) -> Array:
        return np.prod([self.column(f"{part}_{axis}").clip(min=0) for axis in "xyz"], axis=0, dtype=float)

    def runs(self, flags: Array) -> list[Array]:
        """The flagged kernels that follow each other in a step, with no other between them and no wait of the host."""
        calls = self._calls
        waits = np.cumsum(calls.are(CallKind.WAIT, CallKind.DOWNLOAD))[self.call]
        firsts = np.flatnonzero(changes(flags, calls.stream[self.call], waits, self._step))
        ends = np.append(firsts[1:], len(flags))
        return [np.arange(first, end) for first, end in zip(firsts[flags[firsts]], ends[flags[firsts]], strict=True)]
