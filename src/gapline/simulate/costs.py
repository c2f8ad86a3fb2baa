"""Builds the graph: parts each call's recorded time into its own costs and the time that it spent waiting."""

import numpy as np

from gapline.simulate.calls import SKEW_NS, CallKind, Calls, last_before
from gapline.simulate.contention import engine_order, observed_order
from gapline.simulate.edges import Edges, earliest, joined
from gapline.simulate.events import with_streams
from gapline.simulate.graph import Dependencies, Graph, Typical
from gapline.simulate.processes import meetings, time_slices
from gapline.simulate.streams import stream_order
from gapline.simulate.threads import woken_by
from gapline.trace.arrays import NEVER, NONE, Array, groups, pick, typical

_USUAL = Typical(launch_ns=5000, latency_ns=2000, gap_ns=1500, overhead_ns=0)  # where a trace shows none
_USUAL_QUEUE_DEPTH, _SHALLOWEST_QUEUE = 1024, 200
_UNSTAGED_BYTES = 64 * 1024  # an upload of this size or less may return at once
_LONGEST_DELAY_NS = 100_000  # a longer one has a cause that the model lacks, and is left out
_LAUNCHES_IN_OVERHEAD, _OVERHEAD_NS = 10, (50_000, 150_000)


def graph_of(calls: Calls, skipped: Array) -> Graph:
    """`skipped` is the time before each call that was left out, as between two steps that do not follow each other."""
    calls = with_streams(calls)
    waker, spliced = woken_by(calls), calls.start - skipped
    before = np.where(waker == NONE, calls.previous, waker)
    cpu = spliced - pick(calls.end - skipped, before, 0)

    order = stream_order(calls)
    blocks = _blocks(calls, _ready(calls, order))
    called = np.where(blocks, calls.start, calls.end)
    for contention in (engine_order, observed_order):
        order = joined(order, contention(calls, np.maximum(_ready(calls, order), called)))
    ready = _ready(calls, order)

    cost, launch_ns, queue = _launch_costs(calls, blocks)
    # Work that follows skipped time may have queued behind work that was left out with it.
    after_skip = pick(skipped, last_before(calls.enqueues_work, calls.stream), NONE) != skipped
    queued, has_cause = calls.enqueues_work & (ready > called), explained(calls)
    time_slice = time_slices(calls, np.maximum(ready, called))
    delay = np.where(calls.enqueues_work, calls.gpu_start - np.maximum(ready, called) - time_slice, 0)
    plain = calls.enqueues_work & ~blocks & ~after_skip & ~has_cause
    launches = calls.are(CallKind.KERNEL, CallKind.GRAPH) & (cpu < longest_overhead_ns(launch_ns))
    usual = Typical(
        launch_ns,
        typical(delay[plain & ~queued], _USUAL.latency_ns),
        typical(delay[plain & queued], _USUAL.gap_ns),
        typical(cpu[launches], _USUAL.overhead_ns),
    )
    limit = np.where(after_skip, max(usual.latency_ns, 0), _LONGEST_DELAY_NS)
    delay = np.where(has_cause, delay, np.minimum(delay, limit))
    lead = np.where(blocks, 0, cost)
    usual_lead = np.minimum(np.where(blocks, launch_ns, cost) + usual.latency_ns, calls.gpu_start - calls.start)
    latency = np.where(queued, usual_lead, lead + delay) * calls.enqueues_work
    gap = np.where(queued, delay, np.minimum(usual.gap_ns, (calls.gpu_start - ready).clip(min=0))) * calls.enqueues_work

    done = np.where(calls.enqueues_work, calls.gpu_end, np.maximum(ready, calls.start))
    returning = np.maximum(calls.end - done, -SKEW_NS - calls.enqueues_work * (calls.gpu_end - calls.gpu_start))
    returning = np.where(has_cause, returning, np.minimum(returning, _LONGEST_DELAY_NS))
    shares, met = meetings(calls)
    duration = np.where(calls.enqueues_work, calls.gpu_end - met, 0)
    needs = Dependencies(order, waker, queue, shares, time_slice)
    costs = (cpu, np.where(blocks, returning, cost), latency, gap, duration, blocks, calls.enqueues_work.copy())
    return Graph(calls, needs, usual, *costs).ordered()


def longest_overhead_ns(launch_ns: int) -> int:
    """CPU time between calls is the framework's overhead up to this, and may be the program's own work beyond it."""
    return int(np.clip(_LAUNCHES_IN_OVERHEAD * launch_ns, *_OVERHEAD_NS))


def with_typical_delays(graph: Graph) -> Graph:
    """The graph that is checked against the recording. No call keeps its own delays, which would make it fit whatever
    the dependencies were: only those that the model has can give the recorded time."""
    calls, checked = graph.calls, graph.copy()
    plain = np.flatnonzero(calls.enqueues_work & ~graph.blocks & ~explained(calls))
    for own in groups(plain, calls.kind):
        checked.latency[own] = graph.cost[own] + min(typical((graph.latency - graph.cost)[own], 0), SKEW_NS)
        checked.gap[own] = min(typical(graph.gap[own], 0), SKEW_NS)
    waits = np.flatnonzero((calls.kind == CallKind.WAIT) & ~explained(calls))
    checked.cost[waits] = typical(graph.cost[waits], 0)
    return checked


def explained(calls: Calls) -> Array:
    """Whether a long delay of each call has a known cause that is no call: the staging of pageable memory, a free, a
    host function, work with no launch, such as a page migration, or work from before the capture began."""
    trace = calls.trace
    tables = (trace.kernels, trace.memcpys, trace.memsets, trace.graphs)
    end, device = (
        np.concatenate([table[name].to_numpy()[table["call"].to_numpy() == NONE] for table in tables])
        for name in ("end_ns", "device")
    )
    until, unlaunched = np.where(calls.enqueues_work, calls.gpu_start, calls.end), np.zeros(len(calls), bool)
    used = calls.of_stream("device")
    for own in groups(np.arange(len(calls)), calls.process):
        ends = np.sort(end[np.isin(device, used[own])])
        unlaunched[own] = np.searchsorted(ends, until[own], "right") > np.searchsorted(ends, calls.start[own])
    on_host = calls.kind == CallKind.HOST_FUNCTION
    held = pick(on_host, last_before(calls.enqueues_work | on_host, calls.stream), False)
    first = calls.enqueues_work & np.isin(calls.gpu_start, trace.devices["start_ns"])
    return unlaunched | first | held | calls.pageable | (calls.kind == CallKind.FREE)


def _ready(calls: Calls, order: Edges) -> Array:
    """When all that each call followed was done, in the recording."""
    passing = order.take(~calls.enqueues_work[order.target])
    done = earliest(passing.take(np.argsort(passing.target, kind="stable")), calls.gpu_end)
    ready = np.full(len(calls), NEVER)
    np.maximum.at(ready, order.target, done[order.source] + order.lag)
    return ready


def _blocks(calls: Calls, ready: Array) -> Array:
    """CUDA's rules say which calls may block. The recording says which did."""
    copies = calls.enqueues_work & calls.column("blocking") & (calls.end + SKEW_NS > calls.gpu_start)
    small = (calls.kind == CallKind.UPLOAD) & calls.pageable & (calls.bytes <= _UNSTAGED_BYTES)
    waits = (calls.kind == CallKind.WAIT) | ((calls.kind == CallKind.FREE) & ~calls.named("Async"))
    return (copies & ~(small & (ready < calls.start + SKEW_NS))) | (waits & (ready <= calls.end + SKEW_NS))


def _launch_costs(calls: Calls, blocks: Array) -> tuple[Array, int, Array]:
    """The calls' times less any wait for a place in the queue, a typical launch's, and what each waits for there."""
    cost, backlog = calls.end - calls.start, calls.backlog
    depth = int(backlog.max())
    crowded = (backlog >= max(0.9 * depth, _SHALLOWEST_QUEUE)) & ~blocks
    launch_ns = typical(cost[(calls.kind == CallKind.KERNEL) & ~crowded], _USUAL.launch_ns)
    if crowded.any() and cost[crowded].mean() >= 1.5 * launch_ns:
        cost[crowded] = np.minimum(cost[crowded], launch_ns)
    else:
        depth = max(depth, _USUAL_QUEUE_DEPTH)
    queue = np.full(len(calls), NONE)
    for own in groups(np.flatnonzero(calls.enqueues_work), calls.stream):
        queue[own[depth:]] = own[: max(len(own) - depth, 0)]
    return cost, launch_ns, queue
