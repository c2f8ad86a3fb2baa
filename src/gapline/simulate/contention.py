"""Work on different streams that could not run at once: it needed the same engine, or was seen to wait."""

import numpy as np

from gapline.simulate.calls import SKEW_NS, CallKind, Calls
from gapline.simulate.edges import Edges, edges, joined
from gapline.simulate.streams import context_of
from gapline.trace.arrays import NEVER, NONE, Array, groups, pick

_CORES, _UPLOADS, _DOWNLOADS = range(3)
_USUAL_MULTIPROCESSORS = 100  # where the trace does not say
_JUST_AFTER_NS = 3 * SKEW_NS
_LARGE_COPY_BYTES = 1 << 20  # a copy of this size within the GPU takes all its bandwidth


def engine_order(calls: Calls, ready: Array) -> Edges:
    """A kernel that fills the GPU, or a copy over the bus, gains nothing from running beside another of its kind. They
    keep their recorded order, and any overlap: a kernel starts as soon as the last blocks of the one before have."""
    engine, parts = _engines(calls, ready), []
    for users in groups(np.flatnonzero(engine != NONE), context_of(calls), engine):
        users = users[np.argsort(calls.gpu_start[users], kind="stable")]
        across = np.flatnonzero(np.diff(calls.stream[users]))
        first, second = users[across], users[across + 1]
        parts.append(edges(first, second, np.minimum(calls.gpu_start[second] - calls.gpu_end[first], 0)))
    return joined(*parts)


def observed_order(calls: Calls, ready: Array) -> Edges:
    """Work that started late, just as earlier work on another stream ended, is taken to have waited for that."""
    parts = []
    for own in groups(np.flatnonzero(calls.enqueues_work), calls.of_stream("pid")):
        late = own[_was_held_up(calls, ready)[own]]
        cause = calls.last_to_end(own, calls.gpu_start[late])
        ended = pick(calls.gpu_end, cause, NEVER)
        waited = (ended > ready[late]) & (calls.gpu_start[late] - ended < _JUST_AFTER_NS)
        parts.append(edges(cause[waited], late[waited]))
    return joined(*parts)


def _was_held_up(calls: Calls, ready: Array) -> Array:
    return calls.gpu_start - ready > SKEW_NS


def _engines(calls: Calls, ready: Array) -> Array:
    """A small kernel needs the cores too if it was held up, and got in only in the tail of a large one."""
    large = _fills_the_gpu(calls)
    squeezed_in = calls.are(CallKind.KERNEL, CallKind.MEMSET) & _was_held_up(calls, ready) & _start_during(calls, large)
    needs_cores = (large | squeezed_in) & ~calls.communicates  # which spends most of its time waiting
    downloads = np.where(_of_device(calls, "copy_engines") == 1, _UPLOADS, _DOWNLOADS)
    wants = [needs_cores, calls.kind == CallKind.UPLOAD, calls.kind == CallKind.DOWNLOAD]
    return np.select(wants, [_CORES, _UPLOADS, downloads], NONE)


def _fills_the_gpu(calls: Calls) -> Array:
    grid = [calls.of_kernel(calls.trace.kernels[f"grid_{axis}"].to_numpy(), 0) for axis in "xyz"]
    known = _of_device(calls, "sm_count")
    is_wide = np.prod(grid, axis=0, dtype=float) >= np.where(known > 0, known, _USUAL_MULTIPROCESSORS)
    is_a_large_copy = (calls.kind == CallKind.DEVICE_COPY) & (calls.bytes >= _LARGE_COPY_BYTES)
    return ((calls.kind == CallKind.KERNEL) & is_wide) | is_a_large_copy


def _start_during(calls: Calls, flagged: Array) -> Array:
    """Whether each call's work began while that of a flagged one ran."""
    during = np.zeros(len(calls), bool)
    for own in groups(np.flatnonzero(calls.enqueues_work), context_of(calls)):
        others = own[flagged[own]]
        others = others[np.argsort(calls.gpu_start[others], kind="stable")]
        began_before = np.searchsorted(calls.gpu_start[others], calls.gpu_start[own]) - 1
        busy_until = np.maximum.accumulate(calls.gpu_end[others])
        during[own] = pick(busy_until, began_before, NEVER) > calls.gpu_start[own]
    return during


def _of_device(calls: Calls, column: str) -> Array:
    devices = calls.trace.devices
    row = np.searchsorted(devices["device"].to_numpy(), calls.of_stream("device")).clip(max=len(devices) - 1)
    return devices[column].to_numpy()[row]
