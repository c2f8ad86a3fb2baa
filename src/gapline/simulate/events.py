"""Which stream and which event each call meant, with a guess where the trace does not say."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gapline.simulate.calls import SKEW_NS, CallKind, Calls, first_after, last_before
from gapline.trace.arrays import NEVER, NONE, Array, groups, pick

_RECENT_RECORDS = 16


def with_streams(calls: Calls) -> Calls:
    """Programs nearly always record after the work that they mean, and make a stream wait before the work that needs
    it. A wait on the host was for the work that ended last during it."""
    ended, last = np.full(len(calls), NONE), calls.last_with(calls.enqueues_work)
    for own in groups(np.arange(len(calls)), calls.process):
        working = own[calls.enqueues_work[own]]
        working = working[np.argsort(calls.gpu_end[working], kind="stable")]
        ended[own] = pick(working, np.searchsorted(calls.gpu_end[working], calls.end[own] + SKEW_NS, "right") - 1, NONE)
    awaited = (pick(calls.gpu_end, ended, NEVER) > calls.start) & (ended < np.arange(len(calls)))
    awaited &= calls.are(CallKind.WAIT, CallKind.FREE)
    neighbour = np.where(
        calls.kind == CallKind.STREAM_WAIT, calls.next_with(calls.enqueues_work), np.where(awaited, ended, last)
    )
    return replace(calls, stream=np.where(calls.stream == NONE, pick(calls.stream, neighbour, NONE), calls.stream))


def recorded_by(calls: Calls) -> Array:
    """For each call that waits for an event, the call that recorded it."""
    records = calls.kind == CallKind.EVENT_RECORD
    waits = (calls.kind == CallKind.STREAM_WAIT) | ((calls.kind == CallKind.WAIT) & calls.named("Event"))
    found = pd.Index(calls.row).get_indexer(pd.Index(calls.column("record")))
    source = np.where(waits & records[found], found, NONE)
    if records.any() and (calls.column("event")[records] == NONE).all():
        _guess(calls, source, np.flatnonzero(waits & (source == NONE)))
    return source


def _guess(calls: Calls, source: Array, waits: Array) -> None:
    """Takes the latest record, on another stream, whose work was done in time. But an upload that waits for several
    events in turn is waiting to get a buffer back, so its record is as many back as there are events."""
    held, event, pid = calls.kind == CallKind.STREAM_WAIT, calls.column("event"), calls.column("pid")
    done = pick(calls.gpu_end, last_before(calls.enqueues_work, calls.stream), NEVER)
    deadline = np.where(
        held, pick(calls.gpu_start, first_after(calls.enqueues_work, calls.stream), -NEVER), calls.end + SKEW_NS
    )
    for own in groups(waits, pid, np.where(held, calls.stream, NONE)):
        records = np.flatnonzero((calls.kind == CallKind.EVENT_RECORD) & (pid == pid[own[0]]))
        records = records[calls.stream[records] != calls.stream[own[0]]] if held[own[0]] else records
        uploads = held[own[0]] and calls.kind[calls.following[own[0]]] == CallKind.UPLOAD
        skipped = _events_in_turn(event[own]) - 1 if uploads else 0
        for back in reversed(range(skipped, _RECENT_RECORDS)):
            record = pick(records, (np.searchsorted(records, own) - 1 - back).clip(min=NONE))
            fits = (record != NONE) & (done[record] <= deadline[own])
            source[own[fits]] = record[fits]


def _events_in_turn(events: Array) -> int:
    count = len(np.unique(events))
    return count if len(events) >= 2 * count and (events[count:] == events[:-count]).all() else 1
