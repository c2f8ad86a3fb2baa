"""Reads the calls that matter out of a trace's tables, and gives each the work that it queued."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gapline.simulate.calls import CallKind, Calls
from gapline.trace.arrays import NEVER, NONE, Array, among, changes, groups, keyed_by_process, last_before, matches
from gapline.trace.model import Trace
from gapline.trace.own_time import own_starts

_SHORTEST_OTHER_CALL_NS = 20_000  # a quicker call of no known kind counts as CPU time
_PREPARING_A_GRAPH = r"GraphExec\w*(?:SetParams|Update)"  # and so does this, which is part of the graph's launch
_FEWEST_POLLS = 3  # a library also asks once or twice, as to free a buffer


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
    thread, nested = pd.factorize(keyed_by_process(pid, table["tid"].to_numpy()))[0], table["nested"].to_numpy()
    work = _work_of(trace, rows, outer=np.where(nested, last_before(~nested, thread), np.arange(len(rows))))
    enqueues = work.end != NEVER
    kind, activity = _kinds(table, work, enqueues)
    folded = _fold_polling(table, thread, kind, end, np.sort(work.end[enqueues]))
    is_long = (end - start >= _SHORTEST_OTHER_CALL_NS) & ~matches(table["name"], _PREPARING_A_GRAPH)
    matters = ~nested & ~folded & ((kind != CallKind.OTHER) | is_long) & np.isin(thread, thread[enqueues])
    stream = keyed_by_process(pid, work.stream)
    backlog = _backlog(trace, stream, enqueues, end)
    known = pd.Index(keyed_by_process(trace.streams["pid"].to_numpy(), trace.streams["stream"].to_numpy()))
    gpu_start = np.where(kind == CallKind.KERNEL, own_starts(work.start, work.end, stream), work.start)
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


def _backlog(trace: Trace, stream: Array, enqueues: Array, returned: Array) -> Array:
    """Steps from the middle of a run find the launch queue full of work from before them."""
    done, used = np.full(len(trace.calls) + 1, NEVER), np.full(len(trace.calls) + 1, NONE)
    for table in (trace.memsets, trace.memcpys, trace.kernels, trace.graphs):
        np.maximum.at(done, table["call"].to_numpy(), table["end_ns"].to_numpy())
        used[table["call"].to_numpy()] = table["stream"].to_numpy()
    called = trace.calls["start_ns"].to_numpy()
    held = np.flatnonzero((done[:-1] >= returned.min(initial=-NEVER)) & (called <= returned.max(initial=NEVER)))
    held_on = keyed_by_process(trace.calls["pid"].to_numpy()[held], used[held])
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
