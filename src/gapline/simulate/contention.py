"""Work on different streams that could not run at once: it needed the same engine, or was seen to wait."""

import numpy as np

from gapline.simulate.calls import SKEW_NS, CallKind, Calls
from gapline.simulate.edges import Edges, edges, joined
from gapline.simulate.streams import context_of
from gapline.trace.arrays import NEVER, NONE, Array, groups, pick

_CORES, _UPLOADS, _DOWNLOADS = range(3)
_USUAL_MULTIPROCESSORS = 100
_LARGE_COPY_BYTES = 1 << 20  # a copy of this size within the GPU takes all its bandwidth


def engine_order(calls: Calls, ready: Array) -> Edges:
    """A kernel that fills the GPU, or a copy over the bus, gains nothing from running beside another of its kind. They
    keep their recorded order, and any overlap: a kernel starts as soon as the last blocks of the one before have."""
    engine, parts = _engines(calls, ready), [edges(np.empty(0), np.empty(0))]
    for users in groups(np.flatnonzero(engine != NONE), context_of(calls), engine):
        users = users[np.argsort(calls.gpu_start[users], kind="stable")]
        across = np.flatnonzero(np.diff(calls.stream[users]))
        first, second = users[across], users[across + 1]
        parts.append(edges(first, second, np.minimum(calls.gpu_start[second] - calls.gpu_end[first], 0)))
    return joined(*parts)


def observed_order(calls: Calls, ready: Array) -> Edges:
    """Work that started late, just as earlier work on another stream ended, is taken to have waited for that."""
    context, parts = context_of(calls) >> 16, [edges(np.empty(0), np.empty(0))]
    for own in groups(np.flatnonzero(calls.enqueues_work), context):
        late = own[calls.gpu_start[own] - ready[own] > SKEW_NS]
        by_end = own[np.argsort(calls.gpu_end[own], kind="stable")]
        cause = pick(by_end, np.searchsorted(calls.gpu_end[by_end], calls.gpu_start[late], "right") - 1, NONE)
        ended = pick(calls.gpu_end, cause, NEVER)
        fits = (ended > ready[late]) & (calls.gpu_start[late] - ended < 3 * SKEW_NS)
        parts.append(edges(cause[fits], late[fits]))
    return joined(*parts)


def _engines(calls: Calls, ready: Array) -> Array:
    kernels, devices = calls.trace.kernels, calls.trace.devices
    device = np.searchsorted(devices["device"].to_numpy(), calls.of_stream("device")).clip(max=len(devices) - 1)
    multiprocessors = np.where(devices["sm_count"] > 0, devices["sm_count"], _USUAL_MULTIPROCESSORS)[device]
    blocks = np.prod([calls.of_kernel(kernels[f"grid_{axis}"].to_numpy(), 0) for axis in "xyz"], axis=0, dtype=float)
    fills = (calls.kind == CallKind.KERNEL) & (blocks >= multiprocessors)
    fills |= (calls.kind == CallKind.DEVICE_COPY) & (calls.bytes >= _LARGE_COPY_BYTES)
    # A small kernel needs the cores too if it was held up, and got in only in the tail of a large one.
    during = np.zeros(len(calls), bool)
    for own in groups(np.flatnonzero(calls.enqueues_work), context_of(calls)):
        large = own[fills[own]][np.argsort(calls.gpu_start[own[fills[own]]], kind="stable")]
        running = np.searchsorted(calls.gpu_start[large], calls.gpu_start[own]) - 1
        during[own] = pick(np.maximum.accumulate(calls.gpu_end[large]), running, NEVER) > calls.gpu_start[own]
    fills |= during & calls.are(CallKind.KERNEL, CallKind.MEMSET) & (calls.gpu_start - ready > SKEW_NS)
    fills &= ~calls.communicates  # which spends most of its time waiting
    downloads = np.where(devices["copy_engines"].to_numpy()[device] == 1, _UPLOADS, _DOWNLOADS)
    wants = [fills, calls.kind == CallKind.UPLOAD, calls.kind == CallKind.DOWNLOAD]
    return np.select(wants, [_CORES, _UPLOADS, downloads], NONE)
