"""Each pattern's fix, as an edit of what the steps cost."""

from dataclasses import dataclass

import numpy as np

from gapline.analysis.patterns.candidate import Candidate, Context
from gapline.analysis.patterns.starving import LOADING_LAUNCH_NS
from gapline.analysis.replay.program import Action, Costs
from gapline.analysis.replay.steps import Kind
from gapline.trace.arrays import NONE, Array, among, distinct, groups
from gapline.trace.model import Trace

_GRAPH_TURNAROUND_NS = 1000
_GRAPH_LAUNCH_CALLS = 2  # launching a graph costs the host about this many plain launches
_SHORTEST_COPY_NS = 1000
_SETTING_UP_NS = 10_000_000
_LARGE_COPY_BYTES = 1 << 20
# What a PCIe x16 link delivers, by the first compute capability whose GPUs have that generation of it.
_LINK_BYTES_PER_S = (((9, 0), 50e9), ((8, 0), 24e9), ((0, 0), 12e9))


@dataclass(frozen=True)
class Bandwidth:
    upload: float
    download: float
    source: str  # given, trace or assumed


def pinned_bandwidth(trace: Trace, given: float | None) -> Bandwidth:
    if given is not None:
        return Bandwidth(given, given, "given")
    copies = trace.memcpys
    large = (copies["bytes"] >= _LARGE_COPY_BYTES).to_numpy() & (copies["duration_ns"] > 0).to_numpy()
    pinned = large & (among(copies["src_kind"], "pinned") | among(copies["dst_kind"], "pinned"))
    rate = (copies["bytes"] / copies["duration_ns"] * 1e9).to_numpy()
    ways = [rate[pinned & among(copies["direction"], way)] for way in ("HtoD", "DtoH")]
    if seen := [float(np.median(rates)) for rates in ways if len(rates)]:
        return Bandwidth(seen[0], seen[-1], "trace")
    capability = max(zip(trace.devices["compute_major"], trace.devices["compute_minor"], strict=True), default=(0, 0))
    link = next((rate for first, rate in _LINK_BYTES_PER_S if capability >= first), _LINK_BYTES_PER_S[-1][1])
    return Bandwidth(link, link, "assumed")


class Editor:
    """Applies fixes to the costs of the steps in `rows`."""

    def __init__(self, context: Context, bandwidth: Bandwidth, rows: Array, costs: Costs) -> None:
        self.context, self.bandwidth, self.rows, self.costs = context, bandwidth, rows, costs
        self.steps, self.machine = context.steps, context.program.machine

    def apply(self, candidate: Candidate) -> None:
        getattr(self, f"_fix_{candidate.pattern}")(candidate)

    def _fix_sync_in_loop(self, candidate: Candidate) -> None:
        waits = self._but_the_last(candidate.every)
        self._unblock(waits[self.steps.works[waits]])
        self._drop(waits[~self.steps.works[waits]], with_glue=True)

    def _fix_readback_in_loop(self, candidate: Candidate) -> None:
        """The host time around a value's readback stays, as the value must now be kept on the GPU."""
        if candidate.form == "mask":
            self._remove(candidate.every)
            return
        calls = self._but_the_last(candidate.every)
        if candidate.form == "array":
            self._unblock(calls[self.steps.works[calls]])
            calls = calls[~self.steps.works[calls]]
        self._drop(calls, with_glue=candidate.form == "array")

    def _fix_pageable_copy(self, candidate: Candidate) -> None:
        if candidate.form == "small":
            self._remove(candidate.every)
            return
        if candidate.form == "staged":
            self._shorten(candidate.steps, self.context.staging[candidate.steps])
            return
        copies, at = candidate.steps, self._at(candidate.steps)
        rate = np.where(self.steps.kind[copies] == Kind.UPLOAD, self.bandwidth.upload, self.bandwidth.download)
        at_full_speed = _SHORTEST_COPY_NS + self.steps.bytes[copies] / rate * 1e9
        self.costs.duration[at] = np.minimum(self.costs.duration[at], at_full_speed)
        self._unblock(copies)
        self._drop(self._but_the_last(candidate.extras), with_glue=True)

    def _fix_round_trip(self, candidate: Candidate) -> None:
        self._remove(candidate.every)

    def _fix_alloc_in_loop(self, candidate: Candidate) -> None:
        """A call that is far slower than the others was setting something up, and some call still must."""
        at = self._at(candidate.every)
        cost = self.costs.cost[at]
        self._drop(candidate.every, with_glue=True)
        self.costs.cost[at] = np.where(cost > 20 * np.quantile(cost, 0.75, method="lower") + _SETTING_UP_NS, cost, 0)

    def _fix_launch_bound(self, candidate: Candidate) -> None:
        costs, at, firsts = self.costs, self._at(candidate.steps), self._at(candidate.extras)
        think = costs.think[firsts]
        costs.think[at] = self.context.overhead[candidate.steps]
        costs.cost[at] = costs.slots[at] = 0
        costs.latency[at] = self.machine.latency_ns
        costs.turnaround[at] = np.minimum(costs.turnaround[at], _GRAPH_TURNAROUND_NS)
        costs.think[firsts], costs.slots[firsts] = think, 1
        costs.cost[firsts] = _GRAPH_LAUNCH_CALLS * self.machine.launch_ns
        costs.latency[firsts] += costs.cost[firsts]

    def _fix_host_bound(self, candidate: Candidate) -> None:
        rows = candidate.steps
        work = self.costs.think[self._at(rows)] - self.context.overhead[rows] - self.context.glue_ns
        self._shorten(rows, work.clip(min=0))

    def _but_the_last(self, calls: Array) -> Array:
        """A loop must still wait once in the end, unless the next wait is the one that closes its experiment."""
        steps, layout, kept = self.steps, self.context.layout, []
        for own in groups(calls, layout.part):
            following = steps.waits[np.searchsorted(steps.waits, own[-1], "right") :][:1]
            closed = layout.closing[following].any() and layout.part[following[0]] == layout.part[own[0]]
            kernels = self.context.kernels_so_far[own]
            kept.append(own if closed else own[kernels < kernels[-1]] if kernels[0] < kernels[-1] else own[:-1])
        return np.concatenate([calls[:0], *kept])

    def _at(self, steps: Array) -> Array:
        return np.searchsorted(self.rows, steps)

    def _shorten(self, steps: Array, by: Array | int) -> None:
        at = self._at(steps)
        self.costs.think[at] -= np.minimum(self.costs.think[at].clip(min=0), by)

    def _remove(self, calls: Array) -> None:
        """Drops calls together with all that their library did for them."""
        nearby = np.setdiff1d(distinct(calls, self.steps.following[calls]), [NONE])
        nearby = nearby[self.context.handling[nearby] > 0]
        self._shorten(nearby, self.context.handling[nearby])
        self._drop(calls, with_glue=False)

    def _drop(self, steps: Array, with_glue: bool) -> None:
        costs, at = self.costs, self._at(steps)
        costs.action[at] = Action.HOST
        costs.cost[at] = costs.duration[at] = costs.turnaround[at] = costs.slots[at] = 0
        if with_glue:
            self._shorten(steps, 2 * self.context.glue_ns)
        self._warm_up(self.steps.following[steps])

    def _warm_up(self, steps: Array) -> None:
        """The first launch after a thread was blocked is slower than one in a row of launches."""
        steps = steps[np.isin(steps, self.rows, kind="table") & (self.steps.kind[steps] == Kind.KERNEL)]
        at = self._at(steps)
        cost = self.costs.cost[at]
        excess = np.where(cost < LOADING_LAUNCH_NS, cost - self.machine.launch_ns, 0).clip(min=0)
        self.costs.cost[at] -= excess
        self.costs.latency[at] -= excess

    def _unblock(self, copies: Array) -> None:
        costs, at, machine = self.costs, self._at(copies), self.machine
        costs.action[at] = Action.QUEUE
        costs.cost[at] = machine.launch_ns
        costs.latency[at] = machine.launch_ns + machine.latency_ns
        costs.turnaround[at] = machine.turnaround_ns
