"""What each step cost, parted from the time that it spent waiting. A fix edits these costs."""

from dataclasses import dataclass, fields, replace
from enum import IntEnum

import numpy as np

from gapline.analysis.replay.handoffs import handoffs
from gapline.analysis.replay.order import Order, order_of
from gapline.analysis.replay.steps import SKEW_NS, Kind, Steps
from gapline.trace.arrays import NEVER, NONE, Array, groups, pick, typical

_USUAL_QUEUE_DEPTH = 1024
_SHALLOWEST_QUEUE = 200
_UNSTAGED_BYTES = 64 * 1024  # an upload of this size or less may return at once


class Action(IntEnum):
    HOST = 0  # takes the host's time and nothing else
    QUEUE = 1  # queues work and returns
    RUN = 2  # queues work and returns when it is done
    WAIT = 3
    RECORD = 4
    STREAM_WAIT = 5


@dataclass(frozen=True)
class Machine:
    """Typical times in this trace, for what a step did not show: work that queued does not show its latency."""

    launch_ns: int
    latency_ns: int  # from a launch's return to the start of its work on an idle GPU
    turnaround_ns: int  # between queued operations
    queue_depth: int


@dataclass(frozen=True, eq=False)
class Costs:
    action: Array
    think: Array  # host time before the call
    cost: Array  # the call's own time, after any wait
    latency: Array  # from the call's start to the earliest start of its work
    turnaround: Array  # from the end of what the work waited for to its start
    duration: Array
    slots: Array  # places taken in the launch queue

    def take(self, rows: Array) -> "Costs":
        return replace(self, **{field.name: getattr(self, field.name)[rows] for field in fields(self)})


@dataclass(frozen=True, eq=False)
class Program:
    steps: Steps
    order: Order
    costs: Costs
    machine: Machine
    after: Array  # work on another stream that this work was seen to wait for
    handoffs: dict[int, list[int]]


def program_of(steps: Steps, part: Array) -> Program:
    """Each step keeps its own costs, up to a limit. A delay beyond that has a cause which the model lacks, and is
    left out, so that the replay falls short of the recording and is not trusted."""
    order = order_of(steps)
    turns = handoffs(steps, part)
    think = steps.start - pick(steps.end, steps.previous, steps.start)
    for step, sources in turns.items():
        think[step] = steps.start[step] - steps.end[sources].max()

    action = _actions(steps, order)
    cost, launch_ns, depth = _launch_costs(steps, action)
    queued_at = np.where(action == Action.RUN, steps.start, steps.end)
    after, free_at = _unseen_dependencies(steps, order.free_at, queued_at)
    plain = action == Action.QUEUE
    queued = steps.works & (free_at > queued_at)
    delay = np.where(steps.works, steps.work_start - np.maximum(free_at, queued_at), 0)
    machine = Machine(launch_ns, typical(delay[plain & ~queued], 2000), typical(delay[plain & queued], 1500), depth)

    explained = steps.pageable | _behind_unlaunched_work(steps, queued_at, steps.work_start)
    delay = np.where(explained, delay, np.minimum(delay, _limit(max(machine.latency_ns, machine.turnaround_ns))))
    lead = np.where(action == Action.RUN, 0, cost)
    usual_lead = np.where(action == Action.RUN, launch_ns, cost) + machine.latency_ns
    latency = np.where(queued, np.minimum(usual_lead, steps.work_start - steps.start), lead + delay)
    room = np.maximum(steps.work_start - free_at, 0)
    turnaround = np.where(queued, delay, np.minimum(machine.turnaround_ns, room))

    cost = np.where(action == Action.RUN, steps.end - steps.work_end, cost)
    _set_wait_costs(steps, np.flatnonzero(action == Action.WAIT), free_at, cost)
    duration = np.where(steps.works, steps.work_end - steps.work_start, 0)
    costs = Costs(action, think, cost, latency, turnaround, duration, steps.works.astype(np.int8))
    return Program(steps, order, costs, machine, after, turns)


def _limit(usual_ns: int) -> int:
    return min(max(5 * usual_ns, 100_000), 500_000)


def _actions(steps: Steps, order: Order) -> Array:
    action = np.where(steps.works, Action.QUEUE, Action.HOST).astype(np.int8)
    # CUDA's rules say which copies may block. The recording says which did.
    held = steps.works & steps.column("blocking") & (steps.end + SKEW_NS > steps.work_start)
    small = (steps.kind == Kind.UPLOAD) & steps.pageable & (steps.bytes <= _UNSTAGED_BYTES)
    action[held & ~(small & (order.free_at < steps.start + SKEW_NS))] = Action.RUN
    action[(order.target != NONE) | ((steps.kind == Kind.WAIT) & (order.source != NONE))] = Action.WAIT
    action[(steps.kind == Kind.RECORD) & (order.stream != NONE)] = Action.RECORD
    action[(steps.kind == Kind.STREAM_WAIT) & (order.stream != NONE)] = Action.STREAM_WAIT
    return action


def _launch_costs(steps: Steps, action: Array) -> tuple[Array, int, int]:
    """The calls' times less any wait for a place in the queue, the typical launch's time, and the queue's depth."""
    cost = steps.end - steps.start
    backlog = np.zeros(len(steps), np.int64)
    for own in groups(np.flatnonzero(steps.works), steps.stream):
        backlog[own] = np.arange(1, len(own) + 1) - np.searchsorted(np.sort(steps.work_end[own]), steps.end[own])
    deepest = int(backlog.max())
    crowded = (backlog >= max(0.9 * deepest, _SHALLOWEST_QUEUE)) & (action == Action.QUEUE)
    launch_ns = typical(cost[(steps.kind == Kind.KERNEL) & ~crowded], 5000)
    if not crowded.any() or cost[crowded].mean() < 1.5 * launch_ns:
        return cost, launch_ns, max(deepest, _USUAL_QUEUE_DEPTH)
    cost[crowded] = np.minimum(cost[crowded], launch_ns)
    return cost, launch_ns, deepest


def _unseen_dependencies(steps: Steps, free_at: Array, queued_at: Array) -> tuple[Array, Array]:
    """Work that started late, just as earlier work on another stream ended, is taken to have waited for that."""
    after = np.full(len(steps), NONE, np.int32)
    late = np.flatnonzero(steps.works & (steps.work_start - np.maximum(free_at, queued_at) > SKEW_NS))
    if len(steps.streams) < 2 or not len(late):
        return after, free_at
    by_end = np.flatnonzero(steps.works)
    by_end = by_end[np.argsort(steps.work_end[by_end], kind="stable")]
    cause = pick(by_end, np.searchsorted(steps.work_end[by_end], steps.work_start[late], "right") - 1, NONE)
    ended = pick(steps.work_end, cause, NEVER)
    fits = (
        (cause < late) & (ended > np.maximum(free_at, queued_at)[late]) & (steps.work_start[late] - ended < 3 * SKEW_NS)
    )
    free_at = free_at.copy()
    after[late[fits]], free_at[late[fits]] = cause[fits], ended[fits]
    return after, free_at


def _behind_unlaunched_work(steps: Steps, since: Array, until: Array) -> Array:
    """Whether work with no launch in the trace, such as a page migration, ended in each stretch."""
    ordered = np.sort(np.concatenate([work["end_ns"].to_numpy() for work in steps.unlaunched]))
    return np.searchsorted(ordered, until, "right") > np.searchsorted(ordered, since)


def _set_wait_costs(steps: Steps, waits: Array, free_at: Array, cost: Array) -> None:
    since = np.maximum(steps.start[waits], free_at[waits])
    own = np.maximum(steps.end[waits] - since, -SKEW_NS)
    explained = (steps.kind[waits] == Kind.FREE) | _behind_unlaunched_work(steps, since, steps.end[waits])
    cost[waits] = np.where(explained, own, np.minimum(own, _limit(typical(own[~explained], 0))))
