"""The calls that matter to a program's time, each with the GPU activity that it queued."""

from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from gapline.trace.arrays import NEVER, NONE, Array, among, changes, codes, groups, latest, matches, pick
from gapline.trace.model import Trace

SKEW_NS = 20_000  # the GPU's clock and the host's agree to about this
AROUND_A_CALL_NS = 150_000  # the most CPU time that a library takes to pass one call on. More is other work

_SHORTEST_OTHER_CALL_NS = 20_000  # a quicker call of no known kind counts as CPU time
_PREPARING_A_GRAPH = r"GraphExec\w*(?:SetParams|Update)"  # and so does this, which is part of the graph's launch
_FEWEST_POLLS = 3  # a library also asks once or twice, as to free a buffer


class CallKind(IntEnum):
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
    EVENT_RECORD = 10
    STREAM_WAIT = 11
    HOST_FUNCTION = 12
    LOAD = 13


@dataclass(frozen=True, eq=False)
class Calls:
    """One entry a call, by process and then in the order that they began, with times as recorded."""

    trace: Trace
    row: Array  # in trace.calls
    start: Array
    end: Array
    kind: Array
    thread: Array  # numbered over all processes
    stream: Array  # a row of trace.streams
    activity: Array  # a kernel's row in trace.kernels, or a copy's in trace.memcpys
    gpu_start: Array
    gpu_end: Array
    backlog: Array  # the calls whose work its stream still held as it returned, among all of the trace's

    def __len__(self) -> int:
        return len(self.row)

    def take(self, rows: Array) -> "Calls":
        return Calls(self.trace, *(getattr(self, field.name)[rows] for field in fields(self)[1:]))

    def are(self, *kinds: CallKind) -> Array:
        return np.isin(np.arange(len(CallKind)), kinds)[self.kind]

    def flags(self, positions: Array) -> Array:
        flags = np.zeros(len(self), bool)
        flags[positions] = True
        return flags

    def last_to_end(self, among: Array, times: Array) -> Array:
        """For each time, the one of some calls whose work was the last to end by then, or NONE."""
        by_end = among[np.argsort(self.gpu_end[among], kind="stable")]
        return pick(by_end, np.searchsorted(self.gpu_end[by_end], times, "right") - 1, NONE)

    def column(self, name: str) -> Array:
        """A column of trace.calls. Text comes as category codes."""
        column = self.trace.calls[name]
        return (codes(column) if column.dtype == "category" else column.to_numpy())[self.row]

    def named(self, pattern: str) -> Array:
        return matches(self.trace.calls["name"].iloc[self.row], pattern)

    def kernel_named(self, pattern: str) -> Array:
        """Whether each call launched a kernel whose full name has the pattern."""
        names = self.trace.kernels["full_name"].cat.categories
        used = np.unique(self.kernel[self.kernel != NONE])
        return np.isin(self.kernel, used[np.asarray(names[used].str.contains(pattern), bool)])

    def of_kernel(self, values: Array, default: object) -> Array:
        """A column of trace.kernels, by call. A graph has the values of its first kernel."""
        return pick(values, np.where(self.computes, self.activity, NONE), default)

    def of_stream(self, name: str) -> Array:
        return pick(self.trace.streams[name].to_numpy(), self.stream, NONE)

    def of_collective(self, name: str) -> Array:
        """A column of trace.collectives, by call. A graph has the values of its first."""
        return pick(self.trace.collectives[name].to_numpy(), self._collective, NONE)

    @cached_property
    def _collective(self) -> Array:
        launches = self.trace.kernels["call"].to_numpy()[self.trace.collectives["kernel"].to_numpy()]
        rows, first = np.unique(launches, return_index=True)
        return pick(first, pd.Index(rows).get_indexer(pd.Index(self.row)), NONE)

    @cached_property
    def communicates(self) -> Array:
        return (self._collective != NONE) & (self.kind == CallKind.KERNEL)

    @cached_property
    def process(self) -> Array:
        """Numbered from 0."""
        return np.cumsum(changes(self.column("pid"))) - 1

    @cached_property
    def enqueues_work(self) -> Array:
        return self.gpu_end != NEVER

    @cached_property
    def computes(self) -> Array:
        return self.are(CallKind.KERNEL, CallKind.GRAPH)

    @cached_property
    def on_a_launching_thread(self) -> Array:
        return np.isin(self.thread, self.thread[self.computes])

    @cached_property
    def launches_before(self) -> Array:
        """Calls that have the same number lie between the same two launches, or are the second of those."""
        return np.cumsum(self.computes) - self.computes

    @cached_property
    def kernel(self) -> Array:
        """The code of each kernel's full name."""
        return self.of_kernel(codes(self.trace.kernels["full_name"]), NONE)

    @cached_property
    def identity(self) -> Array:
        """Equal for calls of the same function that launch the same kernel, or copy the same way."""
        return self.kernel.astype(np.int64) << 24 | self.column("name").astype(np.int64) << 4 | self.kind

    def nth_in(self, step: Array) -> Array:
        """How many calls with the identity of each its step has made before it."""
        order = np.lexsort((self.identity, step))
        nth = np.empty(len(self), np.int64)
        nth[order] = np.arange(len(self)) - latest(changes(self.identity[order], step[order]))
        return nth

    @cached_property
    def bytes(self) -> Array:
        copies = self.are(CallKind.DEVICE_COPY, CallKind.UPLOAD, CallKind.DOWNLOAD)
        return pick(self.trace.memcpys["bytes"].to_numpy(), np.where(copies, self.activity, NONE), 0)

    @cached_property
    def pageable(self) -> Array:
        copies = self.trace.memcpys
        on_host = among(copies["src_kind"], "pageable") | among(copies["dst_kind"], "pageable")
        return pick(on_host, np.where(self.are(CallKind.UPLOAD, CallKind.DOWNLOAD), self.activity, NONE), False)

    @cached_property
    def previous(self) -> Array:
        """The same thread's call before each."""
        return last_before(np.ones(len(self), bool), self.thread)

    @cached_property
    def following(self) -> Array:
        return self.next_with(np.ones(len(self), bool))

    def last_with(self, flags: Array) -> Array:
        """The same thread's last flagged call before each."""
        return last_before(flags, self.thread)

    def next_with(self, flags: Array) -> Array:
        return first_after(flags, self.thread)


def last_before(flags: Array, key: Array) -> Array:
    """For each position, the last flagged one before it that has the same key."""
    order = np.argsort(key, kind="stable")
    before = pick(order, np.append(NONE, latest(flags[order])[:-1])[: len(order)], NONE)
    found = np.empty(len(key), np.int64)
    found[order] = np.where(pick(key, before, 0) == key[order], before, NONE)
    return found


def first_after(flags: Array, key: Array) -> Array:
    found = last_before(flags[::-1], key[::-1])[::-1]
    return np.where(found == NONE, NONE, len(key) - 1 - found)


class _Work(NamedTuple):
    """What each call queued. One that queued many activities, as a graph launch does, has one that spans them."""

    kind: Array
    activity: Array
    stream: Array  # CUDA's own number
    start: Array
    end: Array


def calls_of(trace: Trace, rows: Array) -> Calls:
    """Those among some sorted rows of trace.calls that matter. A thread that gives the GPU no work is left out."""
    table = trace.calls.iloc[rows]
    pid, start, end = table["pid"].to_numpy(), table["start_ns"].to_numpy(), table["end_ns"].to_numpy().copy()
    thread, nested = pd.factorize(_scoped(pid, table["tid"].to_numpy()))[0], table["nested"].to_numpy()
    work = _work_of(trace, rows, outer=np.where(nested, last_before(~nested, thread), np.arange(len(rows))))
    enqueues = work.end != NEVER
    kind, activity = _kinds(table, work, enqueues)
    folded = _fold_polling(table, thread, kind, end, np.sort(work.end[enqueues]))
    is_long = (end - start >= _SHORTEST_OTHER_CALL_NS) & ~matches(table["name"], _PREPARING_A_GRAPH)
    matters = ~nested & ~folded & ((kind != CallKind.OTHER) | is_long) & np.isin(thread, thread[enqueues])
    stream = _scoped(pid, work.stream)
    backlog = _backlog(trace, stream, enqueues, end)
    known = pd.Index(_scoped(trace.streams["pid"].to_numpy(), trace.streams["stream"].to_numpy()))
    gpu_start = _after_the_work_ahead(work, stream, kind == CallKind.KERNEL)
    calls = Calls(
        trace,
        rows,
        start,
        end,
        kind,
        thread,
        known.get_indexer(pd.Index(stream)),
        activity,
        gpu_start,
        work.end,
        backlog,
    )
    return calls.take(np.flatnonzero(matters))


def _scoped(pid: Array, number: Array) -> Array:
    """A thread's or a stream's number is unique only in its process."""
    return pid.astype(np.int64) << 32 | number.astype(np.uint32)


def _work_of(trace: Trace, rows: Array, outer: Array) -> _Work:
    """The work of a nested call goes to the `outer` one."""
    kind, activity = np.zeros(len(rows), np.int8), np.full(len(rows), NONE)
    stream = trace.calls["stream"].to_numpy()[rows]
    start, end = np.full(len(rows), -NEVER), np.full(len(rows), NEVER)
    chosen = np.zeros(len(trace.calls) + 1, bool)  # the last stands for no call
    chosen[rows[outer != NONE]] = True
    up, down = (among(trace.memcpys["direction"], way) for way in ("HtoD", "DtoH"))
    copies = np.select([up, down], [CallKind.UPLOAD, CallKind.DOWNLOAD], CallKind.DEVICE_COPY)
    tables = (trace.memsets, trace.memcpys, trace.kernels, trace.graphs)
    for table, kinds in zip(tables, (CallKind.MEMSET, copies, CallKind.KERNEL, CallKind.GRAPH), strict=True):
        own = np.flatnonzero(chosen[table["call"].to_numpy()])[::-1]  # so that a call's first activity stays
        call = outer[np.searchsorted(rows, table["call"].to_numpy()[own])]
        np.minimum.at(start, call, table["start_ns"].to_numpy()[own])
        np.maximum.at(end, call, table["end_ns"].to_numpy()[own])
        kind[call], activity[call] = np.broadcast_to(np.asarray(kinds), len(table))[own], own
        stream[call] = table["stream"].to_numpy()[own]
    return _Work(kind, activity, stream, start, end)


def _kinds(table: pd.DataFrame, work: _Work, enqueues: Array) -> tuple[Array, Array]:
    """And the activities, of which a graph keeps only its first kernel."""
    kind = work.kind.copy()
    for each in list(CallKind)[CallKind.WAIT :]:
        kind[among(table["kind"], each.name.lower()) & ~enqueues] = each
    kind[among(table["kind"], "graph_launch") & enqueues] = CallKind.GRAPH
    return kind, np.where((kind == CallKind.GRAPH) & (work.kind != CallKind.KERNEL), NONE, work.activity)


def _after_the_work_ahead(work: _Work, stream: Array, kernels: Array) -> Array:
    """With programmatic dependent launch, a kernel begins before the one ahead of it in its stream ends, and waits for
    that inside. Its own time is what follows."""
    ahead_ends = pick(work.end, last_before(work.end != NEVER, stream), NEVER)
    return np.where(kernels & (ahead_ends <= work.end), np.maximum(work.start, ahead_ends), work.start)


def _backlog(trace: Trace, stream: Array, enqueues: Array, returned: Array) -> Array:
    """Steps from the middle of a run find the launch queue full of work from before them."""
    done, used = np.full(len(trace.calls) + 1, NEVER), np.full(len(trace.calls) + 1, NONE)
    for table in (trace.memsets, trace.memcpys, trace.kernels, trace.graphs):
        np.maximum.at(done, table["call"].to_numpy(), table["end_ns"].to_numpy())
        used[table["call"].to_numpy()] = table["stream"].to_numpy()
    called = trace.calls["start_ns"].to_numpy()
    held = np.flatnonzero((done[:-1] >= returned.min(initial=-NEVER)) & (called <= returned.max(initial=NEVER)))
    held_on = _scoped(trace.calls["pid"].to_numpy()[held], used[held])
    asked = stream[enqueues], returned[enqueues]
    backlog = np.zeros(len(stream), np.int64)
    backlog[enqueues] = _count_until(held_on, called[held], *asked) - _count_until(held_on, done[held] + 1, *asked)
    return backlog


def _count_until(keys: Array, times: Array, asked_keys: Array, asked_times: Array) -> Array:
    """For each that is asked, the rows with a lower key, or with the same and no later time."""
    order = np.lexsort((np.append(times, asked_times), np.append(keys, asked_keys)))
    counts = np.empty(len(order), np.int64)
    counts[order] = np.cumsum(order < len(keys))
    return counts[len(keys) :]


def _fold_polling(table: pd.DataFrame, thread: Array, kind: Array, end: Array, gpu_ends: Array) -> Array:
    """Makes one wait of each run of queries that stopped when some work ended, and flags the rest of that run."""
    asks, start = matches(table["name"], "(?:Stream|Event)Query$"), table["start_ns"].to_numpy()
    folded = np.zeros(len(table), bool)
    for own in groups(np.flatnonzero(asks | (kind != CallKind.OTHER)), thread) if asks.sum() >= _FEWEST_POLLS else ():
        firsts = np.flatnonzero(changes(asks[own], table["event"].to_numpy()[own]))
        lasts = np.append(firsts[1:], len(own)) - 1
        runs = asks[own[firsts]] & (lasts - firsts + 1 >= _FEWEST_POLLS)
        firsts, lasts = firsts[runs], lasts[runs]
        answered = np.searchsorted(gpu_ends, end[own[lasts]]) > np.searchsorted(gpu_ends, start[own[lasts - 2]])
        for first, last in zip(firsts[answered], lasts[answered], strict=True):
            kind[own[first]], end[own[first]] = CallKind.WAIT, end[own[last]]
            folded[own[first + 1 : last + 1]] = True
    return folded
