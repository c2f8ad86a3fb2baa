"""Plays steps again, from their costs alone.

A launch queues work, which starts once it is launched and its stream and engine are free. A wait holds its thread
until what it waits for is done.
"""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import pairwise

import numpy as np

from gapline.analysis.replay.program import Action, Costs, Program
from gapline.trace.arrays import NEVER, NONE, Array, changes, groups, pick

# Launches in a row on one stream are played as one step. That is exact, but for when a full queue frees a place.
LONGEST_RUN = 32


@dataclass(frozen=True, eq=False)
class Parts:
    """Stretches of a program, each of which is played by itself, from the state that the recording had."""

    rows: Array  # their steps, in order
    firsts: Array  # where each begins in `rows`
    start: Array
    end: Array
    cuts: Array  # true for each of `rows` before which the time is wanted


@dataclass(frozen=True, eq=False)
class Played:
    took: Array  # for each part
    lag: Array  # for each step, how much later than in the recording its thread was after it
    runs: int


class Player:
    def __init__(self, program: Program, parts: Parts) -> None:
        self.program, self.parts = program, parts
        steps, order, rows = program.steps, program.order, parts.rows
        self._part = np.repeat(np.arange(len(parts.firsts)), np.diff(np.append(parts.firsts, len(rows))))
        self._thread, self._stream, self._engine = steps.thread[rows], order.stream[rows], order.turns.engine[rows]
        self._target = order.target[rows]
        self._source = self._within_part(np.where(steps.works, program.after, order.source)[rows])
        self._handoffs = self._local_handoffs()

        alone = self._engine != NONE
        alone[self._source[self._source != NONE]] = True
        alone[[source for sources in self._handoffs.values() for source in sources]] = True
        self._breaks = changes(self._part, self._thread, self._stream) | parts.cuts | (self._source != NONE)
        self._breaks |= alone | np.roll(alone, 1)
        self._breaks[::LONGEST_RUN] = self._breaks[list(self._handoffs)] = True

        openers = np.flatnonzero(self._within_part(steps.previous[rows]) == NONE)
        self.openers = openers[~np.isin(openers, list(self._handoffs))]
        last_call = np.maximum.reduceat(steps.end[rows], parts.firsts)
        self._tail = np.maximum(parts.end - last_call, 0)
        self.recorded = np.maximum(last_call + self._tail, np.maximum.reduceat(steps.work_end[rows], parts.firsts))
        self._free = np.empty((len(parts.firsts), len(order.joined)), np.int64)
        for stream in range(len(order.joined)):
            self._free[:, stream] = order.queues.done((stream,), rows[parts.firsts]) - parts.start
        self.recorded -= parts.start

    def costs(self) -> Costs:
        """A copy of the parts' costs, for a fix to edit."""
        costs = self.program.costs.take(self.parts.rows)
        start = self.program.steps.start[self.parts.rows[self.openers]]
        costs.think[self.openers] = start - self.parts.start[self._part[self.openers]]
        return costs

    def play(self, costs: Costs) -> Played:
        single = costs.action != Action.QUEUE
        begins = self._breaks | single | np.roll(single, 1)
        firsts, run = np.flatnonzero(begins), np.cumsum(begins) - 1
        game = _Game(self.program, self._runs(costs, firsts, run))
        turns = {int(run[step]): run[sources].tolist() for step, sources in self._handoffs.items()}
        bounds = [*run[self.parts.firsts].tolist(), len(firsts)]
        threads = self._thread[firsts]
        took = [
            game.play(first, threads[first:last], turns, free, tail)
            for (first, last), free, tail in zip(pairwise(bounds), self._free, self._tail.tolist(), strict=True)
        ]
        lasts = np.append(firsts[1:], len(run)) - 1
        recorded = self.program.steps.end[self.parts.rows[lasts]] - self.parts.start[self._part[lasts]]
        return Played(np.array(took), (np.array(game.returned) - recorded)[run], len(firsts))

    def _runs(self, costs: Costs, firsts: Array, run: Array) -> list[tuple[int, ...]]:
        think = costs.think[firsts]
        host = np.add.reduceat(costs.think + costs.cost, firsts) - think
        busy = np.add.reduceat(costs.turnaround + costs.duration, firsts)
        # If one launch finds its stream idle, the run ends after that launch's work and all that follows it.
        called = np.cumsum(costs.think + costs.cost) - costs.cost
        before = np.cumsum(costs.turnaround + costs.duration) - costs.duration
        slack = called - before
        soonest = np.maximum.reduceat(slack + costs.latency, firsts) - slack[firsts] + busy - costs.turnaround[firsts]
        turns, rows = self.program.order.turns, self.parts.rows[firsts]
        columns = (
            costs.action[firsts],
            think,
            host,
            self._stream[firsts],
            soonest,
            busy - turns.head_start_ns[rows],
            self._engine[firsts],
            busy,
            (busy - turns.shared_ns[rows]).clip(min=0),
            pick(run, self._source[firsts], NONE),
            self._target[firsts],
            self._queue_places(np.add.reduceat(costs.slots, firsts, dtype=np.int64), firsts),
        )
        return list(zip(*(column.tolist() for column in columns), strict=True))

    def _queue_places(self, slots: Array, firsts: Array) -> Array:
        """For each run, the one whose work must end before the queue has room for it."""
        place, depth = np.full(len(firsts), NONE), self.program.machine.queue_depth
        if slots.sum() > depth:
            for own in groups(np.flatnonzero(slots), self._part[firsts], self._stream[firsts]):
                total = np.cumsum(slots[own])
                place[own] = pick(own, np.searchsorted(total, total - depth, "right") - 1, NONE)
        return place

    def _within_part(self, steps: Array, parts: Array | None = None) -> Array:
        """Steps as positions in the parts' rows; NONE for one that lies outside the part that refers to it."""
        found = np.full(len(steps), NONE)
        asked = np.flatnonzero(steps != NONE)
        position = np.searchsorted(self.parts.rows, steps[asked]).clip(max=len(self.parts.rows) - 1)
        wanted = (self._part if parts is None else parts)[asked]
        found[asked] = np.where(
            (self.parts.rows[position] == steps[asked]) & (self._part[position] == wanted), position, NONE
        )
        return found

    def _local_handoffs(self) -> dict[int, list[int]]:
        rows, turns = self.parts.rows, self.program.handoffs
        takers = np.flatnonzero(np.isin(rows, list(turns))).tolist() if turns else []
        return {taker: np.searchsorted(rows, turns[int(rows[taker])]).tolist() for taker in takers}


class _Engine:
    """Gives the start of the first stretch of time that is free and long enough."""

    def __init__(self) -> None:
        self.starts: list[int] = []
        self.ends: list[int] = []

    def book(self, start: int, length: int) -> int:
        place = bisect_right(self.ends, start)
        while place < len(self.starts) and self.starts[place] < start + length:
            start = self.ends[place]
            place += 1
        self.starts.insert(place, start)
        self.ends.insert(place, start + length)
        return start


_HOST, _QUEUE, _RUN, _WAIT, _RECORD, _STREAM_WAIT = map(int, Action)
_WORKING = (_QUEUE, _RUN)


class _Game:
    def __init__(self, program: Program, runs: list[tuple[int, ...]]) -> None:
        self.runs, self.targets, self.joined = runs, program.order.targets, program.order.joined
        self.returned = [NEVER] * len(runs)
        self.finished = [NEVER] * (len(runs) + 1)  # the last is for NONE
        self.free: list[int] = []
        self.engines: dict[int, _Engine] = {}

    def play(self, first: int, threads: Array, turns: dict[int, list[int]], free: Array, tail: int) -> int:
        self.free, self.engines = free.tolist(), defaultdict(_Engine)
        if (threads == threads[0]).all():
            clock = 0
            for number in range(first, first + len(threads)):
                clock = self._step(number, clock + self.runs[number][1])
        else:
            self._interleave([(own + first).tolist() for own in groups(np.arange(len(threads)), threads)], turns)
        last = first + len(threads)
        own_work = (end for end, before in zip(self.free, free.tolist(), strict=True) if end > before)
        return max(max(self.returned[first:last]) + tail, max(own_work, default=NEVER))

    def _interleave(self, threads: list[list[int]], turns: dict[int, list[int]]) -> None:
        """Always takes the call that starts soonest, of those whose event or turn has come."""
        following = {number: after for own in threads for number, after in pairwise(own)}
        blocked: dict[int, list[tuple[int, int]]] = {}
        ready: list[tuple[int, int]] = []

        def offer(number: int, clock: int) -> None:
            source, givers = self.runs[number][9], turns.get(number, ())
            for needed in (*givers, source) if source != NONE else givers:
                if self.returned[needed] == NEVER:
                    blocked.setdefault(needed, []).append((number, clock))
                    return
            for giver in givers:
                clock = max(clock, self.returned[giver])
            heappush(ready, (clock + self.runs[number][1], number))

        for own in threads:
            offer(own[0], 0)
        while ready:
            clock, number = heappop(ready)
            clock = self._step(number, clock)
            for waiting in blocked.pop(number, ()):
                offer(*waiting)
            if number in following:
                offer(following[number], clock)

    def _step(self, number: int, clock: int) -> int:
        action, _, host, stream, soonest, after_ready, engine, busy, held, source, target, place = self.runs[number]
        free, finished = self.free, self.finished
        if action in _WORKING:
            if place != NONE:
                clock = max(clock, finished[place])
            ready = free[stream] if source == NONE else max(free[stream], finished[source])
            for other in self.joined[stream]:
                ready = max(ready, free[other])
            end = max(ready + after_ready, clock + soonest)
            if engine != NONE:
                end = self.engines[engine].book(end - busy, held) + busy
            finished[number] = free[stream] = end
            if action == _RUN:
                clock = end
        elif action == _WAIT:
            clock = max(
                clock, finished[source], *(free[each] for each in (self.targets[target] if target != NONE else ()))
            )
        elif action != _HOST:
            finished[number] = free[stream] = max(free[stream], finished[source])
        self.returned[number] = clock = clock + host
        return clock
