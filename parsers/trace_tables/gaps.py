"""The intervals in which a device ran nothing, split by cause.

Until the next operation's launch returns, the cause is whatever its thread was doing. After that the operation is
in the driver's hands.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np

from trace_tables import ids
from trace_tables.arrays import NONE, Array, by_key, changes, nothing, pick, union
from trace_tables.columns import Labels, Piecewise, Table, between, compact_all, cover, gather, keep, select, sort
from trace_tables.places import Places

CAUSES = (
    "wait",
    "copy",
    "alloc",
    "launch",
    "queued",
    "dependency",
    "load",
    "profiler",
    "api",
    "host",
    "unified_memory",
    "unknown",
)
NO_THREAD = 0  # of a stall that torch.profiler reports as its own, which holds up any thread
_CODE = {cause: np.int8(code) for code, cause in enumerate(CAUSES)}
_CAUSE_OF_KIND = {
    **dict.fromkeys(("launch", "graph_launch", "copy", "memset"), "launch"),
    **dict.fromkeys(("alloc", "free"), "alloc"),
    "wait": "wait",
    "load": "load",
}
# An operation that starts this soon after its launch was not held up by an event.
_LAUNCH_LATENCY_NS = 20_000
# One that starts this long after it was behind something, such as work that the trace lacks.
_QUEUED_NS = 1_000_000
# Gaps are split this many at a time, which keeps the temporary columns small and in cache.
_CHUNK = 1 << 15


def find(operations: list[Table]) -> tuple[Table, Table]:
    """Whole gaps, each with the `call` that launched the operation after it; and each device's window."""
    every = {
        name: np.concatenate([table.get(name, np.zeros(len(table["start"]), bool)) for table in operations])
        for name in ("start", "end", "device", "call", "unified")
    }
    sort(every, "start", "call", "unified")
    next_work, idle_from, windows = [np.empty(0, np.int64)], [np.empty(0, np.int64)], []
    for device, rows in by_key(every["device"]):
        starts = every["start"][rows]
        busy_from, busy_until = union(starts, every["end"][rows])
        busy_ns, window_ns = int((busy_until - busy_from).sum()), busy_until[-1] - starts[0]
        windows.append((device, starts[0], busy_until[-1], busy_ns, window_ns - busy_ns))
        next_work.append(rows[np.searchsorted(starts, busy_from[1:])])
        idle_from.append(busy_until[:-1])
    keep(every, np.concatenate(next_work))
    every["start"], every["end"] = np.concatenate(idle_from), every["start"]
    columns = np.array(windows, np.int64).reshape(-1, 5).T
    table: Table = dict(zip(("device", "start_ns", "end_ns", "busy_ns", "idle_ns"), columns, strict=True))
    return every, table | {"device": table["device"].astype(np.int32)}


def split(gaps: Table, calls: Table, overhead: Table, places: Places) -> Table:
    """The pieces of the gaps, each with one cause, range and line. The gaps are used up."""
    # Only the first of a graph's operations waits for what its launch did.
    first = pick(calls["work_start"], gaps["call"]) == gaps["end"]
    gaps["held"] = first & pick(_follows_stream_wait(calls), gaps["call"], False)
    with ThreadPoolExecutor(2) as pool:
        chunks = pool.map(lambda job: job[0].split(gaps, job[1]), _chunks(gaps, calls, overhead, places))
        pieces = gather(chain([_without_launch(gaps)], chunks))
    gaps.clear()
    sort(pieces, "start", "device")
    compact_all(pieces)
    pieces["cause"] = Labels(pieces["cause"], CAUSES)
    return pieces | places.describe(pieces.pop("state"), pieces.pop("line"))


def _chunks(gaps: Table, calls: Table, overhead: Table, places: Places) -> Iterator[tuple["_LaunchingThread", Array]]:
    causes = np.array([_CODE[_CAUSE_OF_KIND.get(kind, "api")] for kind in calls["kind"].names], np.int8)
    causes = causes[calls["kind"].codes]
    causes[calls["blocking"] & (causes == _CODE["launch"])] = _CODE["copy"]
    calls_of, overhead_of = dict(by_key(calls["thread"])), dict(by_key(overhead["thread"]))
    launched = np.flatnonzero(gaps["call"] != NONE)
    for key, rows in by_key(calls["thread"][gaps["call"][launched]]):
        thread = _LaunchingThread(key, calls, causes, calls_of[key], places)
        stalls = (overhead_of.get(each, np.empty(0, int)) for each in (key, key >> 32 << 32 | NO_THREAD))
        thread.add_overhead(overhead, np.concatenate(list(stalls)))
        for _, on_device in by_key(gaps["device"][launched[rows]]):
            for first in range(0, len(on_device), _CHUNK):
                yield thread, launched[rows[on_device[first : first + _CHUNK]]]


def _without_launch(gaps: Table) -> Table:
    rows = np.flatnonzero(gaps["call"] == NONE)
    return {
        **{name: gaps[name][rows] for name in ("start", "end", "device")},
        **{name: nothing(len(rows)) for name in ("pid", "tid", "call", "state", "line")},
        "cause": np.where(gaps["unified"][rows], _CODE["unified_memory"], _CODE["unknown"]),
    }


def _follows_stream_wait(calls: Table) -> Array:
    """For each call, whether it is the first to give work to a stream since that stream was told to wait."""
    follows = np.zeros(len(calls["start"]), bool)
    waits = calls["kind"].among("stream_wait")
    if waits.any():
        rows = np.flatnonzero((waits | calls["ran"]) & (calls["stream"] != NONE))
        keys = ids.scoped(calls["pid"][rows], calls["stream"][rows])
        order = np.argsort(keys, kind="stable")
        rows = rows[order]
        follows[rows[1:]] = waits[rows[:-1]] & ~changes(keys[order])[1:]
    return follows


class _LaunchingThread:
    """What one thread was doing, as a function of time."""

    def __init__(self, key: int, calls: Table, causes: Array, rows: Array, places: Places) -> None:
        self._key, self._calls, self._causes, self._places = key, calls, causes, places
        rows = rows[~calls["nested"][rows]].astype(np.int32)
        starts, ends = calls["start"][rows], calls["end"][rows]
        np.minimum(ends[:-1], starts[1:], out=ends[:-1])
        self._in_call = cover(starts, ends, rows)
        self._moves = places.changes(key)
        self._overheads: list[tuple[np.int8, Piecewise]] = []

    def add_overhead(self, overhead: Table, rows: Array) -> None:
        for cause in ("load", "profiler"):
            own = rows[overhead["kind"][rows].among(cause)]
            if len(own):
                starts, ends = union(overhead["start"][own], overhead["end"][own])
                self._overheads.append((_CODE[cause], cover(starts, ends, np.zeros(len(ends), np.int32))))

    def split(self, every_gap: Table, rows: Array) -> Table:
        """Splits gaps of one device, in order, that all end with an operation which this thread launched."""
        gaps = select(every_gap, rows)
        launch_returned = self._calls["end"][gaps["call"]].clip(gaps["start"], gaps["end"])
        starts, gap = self._cuts(gaps, launch_returned)
        call, cause = self._doing_at(starts)

        with_the_driver = np.flatnonzero(starts >= launch_returned[gap])
        call[with_the_driver] = gaps["call"][gap[with_the_driver]]
        cause[with_the_driver] = _after_launch(gaps, launch_returned)[gap[with_the_driver]]
        place = self._places.at(self._key, np.where(call == NONE, starts, self._calls["start"][call]))

        pieces = {"start": starts, "gap": gap, "call": call, "cause": cause, "state": place["state"]}
        pieces["line"] = place["line"]
        keep(pieces, np.flatnonzero(changes(gap, call, cause, pieces["state"], pieces["line"])))
        gap = pieces.pop("gap")
        return pieces | {
            "end": np.minimum(gaps["end"][gap], np.append(pieces["start"][1:], gaps["end"][-1])),
            "device": gaps["device"][gap],
            "pid": np.full(len(gap), ids.pid(self._key)),
            "tid": np.full(len(gap), ids.tid(self._key)),
        }

    def _doing_at(self, times: Array) -> tuple[Array, Array]:
        """The call that the thread was in, and what that makes the cause."""
        call = self._in_call.at(times)
        cause = pick(self._causes, call, _CODE["host"])
        for code, in_overhead in self._overheads:
            cause[in_overhead.at(times) != NONE] = code
        return call, cause

    def _cuts(self, gaps: Table, returned: Array) -> tuple[Array, Array]:
        """Every time within the gaps at which the cause or the place may change, and the gap that it is in."""
        moves = [self._in_call.times, *(each.times for _, each in self._overheads), *self._moves]
        within = (between(times, gaps["start"], returned) for times in moves)
        cuts = np.sort(np.concatenate([gaps["start"], returned[returned < gaps["end"]], *within]), kind="stable")
        cuts = cuts[changes(cuts)]
        return cuts, np.searchsorted(gaps["start"], cuts, "right") - 1


def _after_launch(gaps: Table, returned: Array) -> Array:
    after_the_launch = gaps["end"] - returned
    was_queued = (returned == gaps["start"]) | (after_the_launch > _QUEUED_NS)
    came_late = after_the_launch > _LAUNCH_LATENCY_NS
    held_by_an_event = gaps["held"] & (was_queued | came_late)
    return np.select([held_by_an_event, was_queued], [_CODE["dependency"], _CODE["queued"]], _CODE["launch"])
