"""The calls of one process that matter to its time, each with the GPU work that it queued."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
import pandas as pd

from gapline.trace.arrays import NEVER, NONE, Array, among, changes, codes, groups, latest, matches, pick
from gapline.trace.model import Trace

# The GPU's clock and the host's agree to about this.
SKEW_NS = 20_000

_SHORTEST_OTHER_CALL_NS = 20_000  # anything quicker counts as host time
_FEWEST_POLLS = 3
_MOST_STALLS = 10


class Kind(IntEnum):
    OTHER = 0
    KERNEL = 1
    GRAPH = 2
    MEMSET = 3
    DEVICE_COPY = 4
    UPLOAD = 5
    DOWNLOAD = 6
    WAIT = 7
    ALLOC = 8
    FREE = 9
    RECORD = 10
    STREAM_WAIT = 11
    LOAD = 12


_KIND_OF_CALL = {
    "wait": Kind.WAIT,
    "alloc": Kind.ALLOC,
    "free": Kind.FREE,
    "event_record": Kind.RECORD,
    "stream_wait": Kind.STREAM_WAIT,
    "load": Kind.LOAD,
}


@dataclass(frozen=True, eq=False)
class Steps:
    """One entry a call, in the order that they began. Times are as recorded."""

    trace: Trace
    pid: int
    streams: pd.DataFrame  # device, stream and kind; `stream` below is a row of it
    call: Array
    thread: Array
    start: Array
    end: Array
    kind: Array
    stream: Array
    work_start: Array
    work_end: Array
    row: Array  # of the step's kernel in trace.kernels, or of its copy in trace.memcpys
    lost: Array  # not by step: the times of the launches whose work the trace lacks

    def __len__(self) -> int:
        return len(self.call)

    def code(self, column: str) -> Array:
        """A text column of the calls, as category codes."""
        return codes(self.trace.calls[column])[self.call]

    def column(self, name: str) -> Array:
        return self.trace.calls[name].to_numpy()[self.call]

    def named(self, pattern: str) -> Array:
        return matches(self.trace.calls["name"], pattern)[self.call]

    def kernel_named(self, pattern: str) -> Array:
        return pick(
            matches(self.trace.kernels["name"], pattern), np.where(self.kind == Kind.KERNEL, self.row, NONE), False
        )

    def of_copy(self, values: Array, default: object) -> Array:
        """A column of trace.memcpys, by step."""
        copies = (self.kind >= Kind.DEVICE_COPY) & (self.kind <= Kind.DOWNLOAD)
        return pick(values, np.where(copies, self.row, NONE), default)

    @cached_property
    def works(self) -> Array:
        return self.work_end != NEVER

    @cached_property
    def window_ns(self) -> int:
        """From the first work to the last, less the few long stalls of start-up."""
        first, last = self.work_start.min(), self.work_end.max()
        pauses = np.sort(np.diff(np.concatenate([[first], self.start.clip(first, last), [last]])))
        longest = pauses[-_MOST_STALLS:]
        return int(last - first - (longest - longest[0]).sum())

    @cached_property
    def waits(self) -> Array:
        return np.flatnonzero(self.kind == Kind.WAIT)

    @cached_property
    def bytes(self) -> Array:
        return self.of_copy(self.trace.memcpys["bytes"].to_numpy(), 0)

    @cached_property
    def pageable(self) -> Array:
        copies = self.trace.memcpys
        on_host = among(copies["src_kind"], "pageable") | among(copies["dst_kind"], "pageable")
        return self.of_copy(on_host, False) & (self.kind != Kind.DEVICE_COPY)

    @cached_property
    def busy_until(self) -> Array:
        """For each stream, the end of the work that it had been given before the capture began."""
        until = np.full(len(self.streams), NEVER)
        first = np.full(len(self.streams), -NEVER)
        np.minimum.at(first, self.stream[self.works], self.work_start[self.works])
        for work in self.unlaunched:
            stream = pd.Index(self.streams["stream"]).get_indexer(pd.Index(work["stream"]))
            earlier = work["start_ns"].to_numpy() < pick(first, stream, NEVER)
            np.maximum.at(until, stream[earlier], work["end_ns"].to_numpy()[earlier])
        return until

    @cached_property
    def unlaunched(self) -> list[pd.DataFrame]:
        """The process's work that has no launch in the trace."""
        tables = (self.trace.kernels, self.trace.memcpys, self.trace.memsets, self.trace.graphs)
        return [table[(table["call"] == NONE) & (table["pid"] == self.pid)] for table in tables]

    @cached_property
    def threads(self) -> list[Array]:
        return list(groups(np.arange(len(self), dtype=np.int32), self.thread))

    @cached_property
    def previous(self) -> Array:
        """The same thread's step before each."""
        previous = np.full(len(self), NONE, np.int32)
        for own in self.threads:
            previous[own[1:]] = own[:-1]
        return previous

    @cached_property
    def following(self) -> Array:
        following = np.full(len(self), NONE, np.int32)
        for own in self.threads:
            following[own[:-1]] = own[1:]
        return following

    def last_with(self, flags: Array) -> Array:
        """The same thread's last flagged step up to each."""
        found = np.empty(len(self), np.int32)
        for own in self.threads:
            found[own] = pick(own, latest(flags[own]), NONE)
        return found

    def next_with(self, flags: Array) -> Array:
        found = np.empty(len(self), np.int32)
        for own in self.threads:
            found[own[::-1]] = pick(own[::-1], latest(flags[own[::-1]]), NONE)
        return found


def processes(trace: Trace) -> list[Steps]:
    """The steps of each process that gave a GPU work. A thread that gave none is left out."""
    calls = trace.calls
    start, end, pid, tid = (calls[name].to_numpy() for name in ("start_ns", "end_ns", "pid", "tid"))
    nested = calls["nested"].to_numpy()
    work = _work_by_call(trace, _outer_calls(pid, tid, nested))
    kind, works = work["kind"], work["end"] != NEVER
    for name, value in _KIND_OF_CALL.items():
        kind[among(calls["kind"], name) & ~works] = value
    end, polls = _fold_polling(calls, end, kind, work["end"][works])
    matters = ~nested & ~polls & ((kind != Kind.OTHER) | (end - start >= _SHORTEST_OTHER_CALL_NS))

    lost = among(calls["kind"], "launch", "graph_launch") & ~works & ~nested & ~calls["captured"].to_numpy()
    lost &= calls["result"].to_numpy() <= 0

    found = []
    for rows in groups(np.flatnonzero(matters), pid):
        working = pd.unique(tid[rows[works[rows]]])
        rows = rows[np.isin(tid[rows], working)].astype(np.int32)
        if len(rows):
            streams, stream = _streams(trace, rows, work["device"][rows], work["stream"][rows])
            thread = np.searchsorted(np.sort(working), tid[rows]).astype(np.int32)
            times = (start[rows], end[rows])
            queued = (work["start"][rows], work["end"][rows], work["row"][rows], start[lost & (pid == pid[rows[0]])])
            found.append(Steps(trace, int(pid[rows[0]]), streams, rows, thread, *times, kind[rows], stream, *queued))
    return found


def _outer_calls(pid: Array, tid: Array, nested: Array) -> Array:
    outer = np.arange(len(nested), dtype=np.int32)
    if nested.any():
        for own in groups(outer.copy(), pid, tid):
            outer[own] = own[latest(~nested[own]).clip(min=0)]
    return outer


def _work_by_call(trace: Trace, outer: Array) -> dict[str, Array]:
    """A call that queued many operations, as a graph launch does, is taken to have queued one that spans them."""
    count = len(outer)
    work = {
        "start": np.full(count, -NEVER),
        "end": np.full(count, NEVER),
        "kind": np.zeros(count, np.int8),
        "row": np.full(count, NONE, np.int32),
        "device": trace.calls["device"].to_numpy().copy(),
        "stream": trace.calls["stream"].to_numpy().copy(),
    }
    direction = trace.memcpys["direction"]
    copies = np.select(
        [among(direction, "HtoD"), among(direction, "DtoH")], [Kind.UPLOAD, Kind.DOWNLOAD], Kind.DEVICE_COPY
    )
    for table, kind in (
        (trace.memsets, Kind.MEMSET),
        (trace.memcpys, copies),
        (trace.kernels, Kind.KERNEL),
        (trace.graphs, Kind.GRAPH),
    ):
        launch = table["call"].to_numpy()
        rows = np.flatnonzero(launch != NONE)[::-1]
        call = outer[launch[rows]]
        np.minimum.at(work["start"], call, table["start_ns"].to_numpy()[rows])
        np.maximum.at(work["end"], call, table["end_ns"].to_numpy()[rows])
        work["kind"][call], work["row"][call] = np.broadcast_to(kind, len(launch))[rows], rows
        for name in ("device", "stream"):
            work[name][call] = table[name].to_numpy()[rows]
    work["kind"][among(trace.calls["kind"], "graph_launch") & (work["end"] != NEVER)] = Kind.GRAPH
    return work


def _fold_polling(calls: pd.DataFrame, end: Array, kind: Array, work_ends: Array) -> tuple[Array, Array]:
    """Makes one wait of each run of queries that stopped when some work ended. Gives the calls' ends, and the rest."""
    asks = matches(calls["name"], "(?:Stream|Event)Query$")
    folded = np.zeros(len(calls), bool)
    if asks.sum() < _FEWEST_POLLS:
        return end, folded
    end, start, work_ends = end.copy(), calls["start_ns"].to_numpy(), np.sort(work_ends)
    for own in groups(np.flatnonzero(asks | (kind != Kind.OTHER)), calls["pid"].to_numpy(), calls["tid"].to_numpy()):
        firsts = np.flatnonzero(changes(asks[own], calls["event"].to_numpy()[own]))
        lasts = np.append(firsts[1:], len(own)) - 1
        runs = asks[own[firsts]] & (lasts - firsts + 1 >= _FEWEST_POLLS)
        firsts, lasts = firsts[runs], lasts[runs]
        answered = np.searchsorted(work_ends, end[own[lasts]]) > np.searchsorted(work_ends, start[own[lasts - 2]])
        for first, last in zip(firsts[answered], lasts[answered], strict=True):
            kind[own[first]], end[own[first]] = Kind.WAIT, end[own[last]]
            folded[own[first + 1 : last + 1]] = True
    return end, folded


def _streams(trace: Trace, rows: Array, device: Array, stream: Array) -> tuple[pd.DataFrame, Array]:
    """The streams that the calls name, and each call's row among them. A stream's id is unique in its process."""
    named = np.flatnonzero(stream != NONE)
    position = np.full(len(rows), NONE, np.int32)
    position[named], ids = pd.factorize(stream[named])
    devices = np.full(len(ids), NONE)
    np.maximum.at(devices, position[named], device[named])
    known = trace.streams[trace.streams["pid"] == trace.calls["pid"].iloc[rows[0]]]
    kinds = dict(zip(known["stream"], known["kind"], strict=True))
    return pd.DataFrame(
        {"device": devices, "stream": ids, "kind": [kinds.get(each, "unknown") for each in ids]}
    ), position
