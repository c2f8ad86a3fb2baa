"""What each call's work or wait had to follow on the GPU, by CUDA's rules for streams and events."""

import numpy as np

from gapline.simulate.calls import SKEW_NS, CallKind, Calls
from gapline.simulate.edges import Edges, edges, joined
from gapline.simulate.events import recorded_by
from gapline.trace.arrays import NONE, Array, among, first_after, last_before, pick


def stream_order(calls: Calls) -> Edges:
    every, record = np.arange(len(calls)), recorded_by(calls)
    orders = calls.are(CallKind.EVENT_RECORD, CallKind.STREAM_WAIT, CallKind.HOST_FUNCTION)
    queued = (calls.stream != NONE) & (calls.enqueues_work | orders)
    for_stream, for_device = _waits(calls, record)
    return joined(
        edges(np.where(queued | for_stream, last_before(queued, calls.stream), NONE), every),
        edges(record, every),
        _after_all(queued, for_device, context_of(calls), calls.stream),
        _around_the_legacy_stream(calls, queued, for_stream),
    )


def _waits(calls: Calls, record: Array) -> tuple[Array, Array]:
    """Those for a stream, and those for the device. An event that the trace does not name is a stream's end."""
    known = calls.stream != NONE
    waits = known & (calls.kind == CallKind.WAIT)
    frees = known & (calls.kind == CallKind.FREE) & ~calls.named("Async")
    unnamed_event = calls.named("Event") & (record == NONE) & (calls.column("event") == NONE)
    return waits & (calls.named("Stream") | unnamed_event), (waits & ~calls.named("Stream|Event")) | frees


def _around_the_legacy_stream(calls: Calls, queued: Array, for_stream: Array) -> Edges:
    """It waits for every blocking stream, and each of those waits for it."""
    kinds, context = calls.trace.streams["kind"], context_of(calls)
    legacy = pick(among(kinds, "legacy"), calls.stream, False)
    blocking = queued & pick(among(kinds, "blocking"), calls.stream, False)
    if not blocking.any():  # as in most programs. The legacy stream's own order is then all
        return joined()
    blocking &= ~_overlaps_legacy(calls, legacy & calls.enqueues_work, blocking & calls.enqueues_work, context)
    return joined(
        _after_all(blocking, legacy & queued, context, calls.stream),
        _after_all(blocking, legacy & for_stream, context, calls.stream),
        edges(np.where(blocking, last_before(legacy & queued, context), NONE), np.arange(len(calls))),
    )


def context_of(calls: Calls) -> Array:
    """A number for each call's process and device."""
    return calls.of_stream("pid").astype(np.int64) << 16 | calls.of_stream("device")


def _after_all(members: Array, joiners: Array, context: Array, stream: Array) -> Edges:
    """Makes each joiner follow all earlier members of its context. It follows the joiner before it, and the last member
    of each stream since then, so the edges do not grow with the number of streams."""
    every, joiner = np.arange(len(members)), first_after(joiners, context)
    last = members & (pick(joiner, first_after(members, stream), NONE) != joiner)
    chain = np.where(joiners, last_before(joiners, context), NONE)
    return joined(edges(every[last], joiner[last]), edges(chain, every))


def _overlaps_legacy(calls: Calls, legacy: Array, blocking: Array, context: Array) -> Array:
    """Whether the recording shows a call's stream running beside the legacy one, as a per-thread stream does."""
    free = []
    for own, other in ((legacy, blocking), (blocking, legacy)):
        later = np.flatnonzero(own)
        earlier = last_before(other, context)[later]
        beside = (earlier != NONE) & (calls.gpu_end[earlier] > calls.gpu_start[later] + SKEW_NS)
        free += [later[beside], earlier[beside]]
    return np.isin(calls.stream, calls.stream[np.concatenate(free)])
