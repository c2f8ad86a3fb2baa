"""Which stream and which event each call meant, with a guess where the trace does not say."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gapline.simulate.calls import SKEW_NS, CallKind, Calls
from gapline.trace.arrays import NEVER, NONE, Array, first_after, groups, last_before, pick

_RECENT_RECORDS = 16  # a wait is for one of these, as no program keeps more buffers in flight


def with_streams(calls: Calls) -> Calls:
    """Programs nearly always record after the work that they mean, and make a stream wait before the work that needs
    it."""
    work = calls.last_with(calls.enqueues_work)
    work = np.where((awaited := _awaited(calls)) != NONE, awaited, work)
    work = np.where(calls.kind == CallKind.STREAM_WAIT, calls.next_with(calls.enqueues_work), work)
    return replace(calls, stream=np.where(calls.stream == NONE, pick(calls.stream, work, NONE), calls.stream))


def _awaited(calls: Calls) -> Array:
    """For each wait on the host, the earlier call whose work ended last during it."""
    every, ended = np.arange(len(calls)), np.full(len(calls), NONE)
    for own in groups(every, calls.process):
        ended[own] = calls.last_to_end(own[calls.enqueues_work[own]], calls.end[own] + SKEW_NS)
    ended_during_it = pick(calls.gpu_end, ended, NEVER) > calls.start
    return np.where(calls.are(CallKind.WAIT, CallKind.FREE) & ended_during_it & (ended < every), ended, NONE)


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
    on_the_gpu, event, pid = calls.kind == CallKind.STREAM_WAIT, calls.column("event"), calls.column("pid")
    recorded_at = pick(calls.gpu_end, last_before(calls.enqueues_work, calls.stream), NEVER)
    next_work_starts = pick(calls.gpu_start, first_after(calls.enqueues_work, calls.stream), -NEVER)
    over_at = np.where(on_the_gpu, next_work_starts, calls.end + SKEW_NS)
    every_record = np.flatnonzero(calls.kind == CallKind.EVENT_RECORD)
    for own in groups(waits, pid, np.where(on_the_gpu, calls.stream, NONE)):
        first, skipped = own[0], 0
        records = every_record[pid[every_record] == pid[first]]
        if on_the_gpu[first]:
            records = records[calls.stream[records] != calls.stream[first]]
            if calls.kind[calls.following[first]] == CallKind.UPLOAD:
                skipped = _events_in_turn(event[own]) - 1
        latest = np.searchsorted(records, own) - 1
        for back in reversed(range(skipped, _RECENT_RECORDS)):
            record = pick(records, (latest - back).clip(min=NONE))
            in_time = (record != NONE) & (recorded_at[record] <= over_at[own])
            source[own[in_time]] = record[in_time]


def _events_in_turn(events: Array) -> int:
    count = len(np.unique(events))
    return count if len(events) >= 2 * count and (events[count:] == events[:-count]).all() else 1
