"""What libraries do around a copy between the host and the GPU."""

import numpy as np

from gapline.simulate.calls import CallKind
from gapline.simulate.graph import Graph
from gapline.steps.origins import Blame
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import NONE, Array, among, groups, latest, matches, pick

SMALL_BYTES = 256 * 1024  # below this a copy costs its wait, not its transfer
SAME_CALL_NS = 150_000  # calls this close together may come from one call of a library
LOADING_LAUNCH_NS = 1_000_000  # a launch this slow was loading its kernel

_FASTEST_HOST_COPY_BYTES_PER_NS = 50
_LAUNCHES_IN_A_TRANSFER = 4  # making an array and copying it costs a library as much CPU time as this many launches


def awaited_by(step: StepProfile) -> Array:
    """The wait that comes straight after each call, with an event recorded for it or not."""
    calls = step.calls
    after = calls.following
    recorded = pick(calls.kind == CallKind.EVENT_RECORD, after, False)
    after = np.where(recorded, calls.following[after], after)
    source, target, _ = step.graph.dependencies.gpu
    for_it = ~recorded
    for_it[calls.previous[source[(calls.previous[target] == source) & (calls.previous[source] != NONE)]]] = True
    close = step.graph.cpu[after] < SAME_CALL_NS + (calls.end - calls.start) // 10
    return np.where(pick(calls.kind == CallKind.WAIT, after, False) & for_it & close, after, NONE)


def own_waits(step: StepProfile, copies: Array, free: Array) -> Array:
    """The wait with which a library ends each of these copies."""
    after, line = awaited_by(step)[copies], step.origins.line
    same_place = (line[after] == line[copies]) & (step.call_path[after] == step.call_path[copies])
    return after[pick(free, after, False) & ((step.calls.kind[copies] == CallKind.DOWNLOAD) | same_place)]


def blocking_downloads(step: StepProfile) -> Array:
    calls = step.calls
    awaited = (awaited_by(step) != NONE) & (calls.bytes < SMALL_BYTES)
    return (calls.kind == CallKind.DOWNLOAD) & (step.graph.blocks | awaited | _called_back(step))


def _called_back(step: StepProfile) -> Array:
    """JAX copies on threads of its own, and learns through a host function that a copy is done."""
    calls = step.calls
    events = calls.are(CallKind.EVENT_RECORD, CallKind.STREAM_WAIT)
    launching = np.isin(calls.thread, calls.thread[step.calls.computes])
    return ~launching & pick(calls.kind == CallKind.HOST_FUNCTION, calls.next_with(~events), False)


def library_time(step: StepProfile, every: Array) -> Array:
    """The share of the CPU time before each call that a library spent on some transfers and their other calls."""
    calls, overhead = step.calls, step.graph.typical.overhead_ns
    saved, most = np.zeros(len(calls)), _LAUNCHES_IN_A_TRANSFER * overhead
    after = np.setdiff1d(calls.following[every], [NONE])
    saved[after] = (step.graph.cpu[after] - overhead).clip(0, most)
    saved[every] = staging(step)[every] + np.where(np.isin(calls.previous[every], every), SAME_CALL_NS, most)
    return np.maximum(step.cpu_share(saved), waiting_time(step, every[calls.enqueues_work[every]]))


def waiting_time(step: StepProfile, copies: Array) -> Array:
    """Where a library's own thread makes a copy, the program's thread stays on its line, from the last launch before
    the
    copy to the first after it. Gives that as a share of the CPU time before each call."""
    calls, origins, share = step.calls, step.origins, np.zeros(len(step.calls))
    copies = copies[_called_back(step)[copies]]
    if len(copies):
        launches = step.calls.launches_before
        between = np.isin(launches, launches[copies])
        lines = np.unique(origins.line[copies])
        on_line = np.isin(origins.cpu_line, lines).mean(axis=1)
        launched_there = np.isin(origins.line, lines) & np.isin(calls.thread, calls.thread[step.calls.computes])
        share[between] = (on_line * ~launched_there)[between]
    return share


def staging(step: StepProfile) -> Array:
    """The CPU time before each upload that went on copying a pageable array into a library's own pinned buffer. No call
    shows that, so the upload looks pinned."""
    calls = step.calls
    uploads = np.flatnonzero((calls.kind == CallKind.UPLOAD) & ~calls.pageable & (calls.bytes >= SMALL_BYTES))
    pause = np.zeros(len(calls))
    if len(uploads):
        launches = step.calls.launches_before
        waited = np.bincount(launches, waiting_time(step, uploads) * step.graph.cpu)[launches]
        pause[uploads] = np.where(_called_back(step), waited, _pause_of_cupy(step, uploads))[uploads]
    return np.where(pause * _FASTEST_HOST_COPY_BYTES_PER_NS > calls.bytes, pause, 0)


def _pause_of_cupy(step: StepProfile, uploads: Array) -> Array:
    """CuPy asks after its earlier uploads' events as it takes the buffer, and makes a new event after the copy."""
    calls, pause = step.calls, np.zeros(len(step.calls))
    first = max(calls.row.min() - 8, 0)
    table = calls.trace.calls.iloc[first : calls.row.max() + 8]
    creates, asks, destroys, pins = (
        matches(table["name"], f"^cuda{name}") for name in ("EventCreate", "EventQuery", "EventDestroy", "HostAlloc")
    )
    pid, tid, records = table["pid"].to_numpy(), table["tid"].to_numpy(), among(table["kind"], "event_record")
    telling = (asks | ~among(table["kind"], "query")) & ~table["nested"].to_numpy()
    for own in groups(uploads, calls.thread):
        at = calls.row[own] - first
        rows = np.flatnonzero(telling & (pid == pid[at[0]]) & (tid == tid[at[0]]))
        begins = asks[rows] & ~np.roll((records | destroys)[rows], 1)  # it also asks after each upload
        takes_a_buffer = latest(begins) > latest(~(asks | destroys | pins)[rows])
        at = np.searchsorted(rows, at)
        staged = pick(takes_a_buffer, at - 1, False) & np.append(creates[rows], False)[at + 1]
        pause[own] = np.where(staged, calls.start[own] - table["end_ns"].to_numpy()[rows[at - 1]], 0)
    return pause


def remove(graph: Graph, calls: Array) -> None:
    """Removes calls that blocked. A thread is slow for a moment after it was blocked, and that goes too."""
    graph.remove(calls)
    after = np.unique(graph.calls.following[calls])
    after = after[pick(graph.calls.kind == CallKind.KERNEL, after, False)]
    excess = (graph.cost[after] - graph.typical.launch_ns).clip(min=0)
    graph.shorten_calls(after, excess * (graph.cost[after] < LOADING_LAUNCH_NS))


def blame(step: StepProfile, copies: Array, every: Array) -> Blame:
    """Puts the time of each wait on the copy before it, whose line is the one to change."""
    is_copy = np.zeros(len(step.calls), bool)
    is_copy[copies] = True
    owner = np.where(is_copy[every], every, step.calls.last_with(is_copy)[every])
    within = np.bincount(owner[owner != NONE], step.in_call_ns[every[owner != NONE]].clip(min=1), len(is_copy))
    return Blame(within, np.zeros(len(is_copy)))
