"""Watches a loop for work that comes only every so many steps, such as a checkpoint, which a few steps cannot show."""

import json
import sys
from _thread import start_new_thread
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise
from math import gcd
from threading import get_ident
from time import perf_counter_ns, sleep
from types import CodeType
from typing import Any

from .follower import FollowedLoop, Script, next_step
from .hooks import stack_of
from .periods import LONG_STEP, long_steps, named_periods
from .tally import median
from .timing import TimedSteps

_SHORTEST_NS, _LONGEST_NS = 2e9, 12e9
_LOOK_S = 0.01
_LEAST_SHARE = 0.03  # of the time that was watched
_LEAST_ON_A_BEAT_NS = 2e6  # beyond the usual step. No scheduler keeps to a period that the code names
_FEWEST_BEATS, _KEEPS_THE_BEAT = 3, 0.8  # and the share of its beats that are long

_LongSteps = list[tuple[int, float]]  # the number of each, and what it adds


class RareWork:
    def __init__(self, place: FollowedLoop, timed: TimedSteps, user_code: Iterable[CodeType]) -> None:
        self._paths, self._thread, self._usual_ns = place.paths, get_ident(), median(timed.step_ns)
        self._starts: list[int] = []
        self._stacks: dict[int, Counter[tuple[str, ...]]] = defaultdict(Counter)  # by step
        self._watching, self._runs_ahead = True, timed.host_ns < self._usual_ns / 2
        self._depth = len(stack_of(sys._getframe()))  # which ends at the loop
        self._periods = named_periods(place.paths, user_code)

    def steps(self) -> Script[None]:
        """Until each period that the code names has passed, and what was seen once has had the time to come again."""
        fitting = [period for period in self._periods if period * self._usual_ns < _LONGEST_NS]
        yield from next_step()
        start_new_thread(self._look, ())
        self._starts.append(began := perf_counter_ns())
        try:
            yield from self._until(began + _SHORTEST_NS, max(fitting, default=0))
            if any(work["every"] is None for work in self._work()):
                yield from self._until(began + min(3 * (self._starts[-1] - began), _LONGEST_NS), 0)
        finally:
            self._watching = False

    def note(self) -> str:
        work, steps = self._work(), len(self._starts) - 1
        facts = {"steps": steps, "step_ns": self._usual_ns, "work": work, "beat": self._beat()}
        return f"rare work {json.dumps(facts)}" if work or facts["beat"] else ""

    def _until(self, time_ns: float, steps: int) -> Script[None]:
        while self._starts[-1] < time_ns or len(self._starts) <= steps + 1:
            yield from next_step()
            self._starts.append(perf_counter_ns())

    def _look(self) -> None:
        while self._watching:
            sleep(_LOOK_S)
            step = len(self._starts) - 1
            if step >= 0 and perf_counter_ns() - self._starts[step] > LONG_STEP * self._usual_ns:
                self._stacks[step][self._stack_now()] += 1

    def _stack_now(self) -> tuple[str, ...]:
        stack = stack_of(sys._current_frames().get(self._thread))
        return tuple(f"{self._paths.of(frame)}:{frame.f_lineno}:{frame.f_code.co_qualname}" for frame in stack)

    def _durations(self) -> list[int]:
        return [end - start for start, end in pairwise(self._starts)]

    def _work(self) -> list[dict[str, Any]]:
        """Long steps are one piece of work if they leave the loop by the same line."""
        by_line: dict[tuple[str, ...], _LongSteps] = defaultdict(list)
        durations = self._durations()
        for step, extra_ns in long_steps(durations, max(self._usual_ns, median(durations))):
            if stacks := self._stacks.get(step):
                by_line[_usual_path(stacks.copy())[: self._depth]].append((step, extra_ns))
        found, watched_ns = [], self._starts[-1] - self._starts[0]
        # A host that is ahead of the GPU waits in bursts, which cost nothing.
        lost_ns = watched_ns - len(durations) * self._usual_ns * self._runs_ahead
        for pieces in _joined_by_beat(by_line, self._depth):
            steps, total_ns = sorted(step for step, _ in pieces), sum(ns for _, ns in pieces)
            every = round((steps[-1] - steps[0]) / (len(steps) - 1)) if len(steps) > 1 else None
            if min(total_ns, lost_ns) > _LEAST_SHARE * watched_ns:
                facts = {"count": len(steps), "every": every, "ns": round(total_ns / len(steps))}
                found.append(self._place(steps) | facts)
        return found

    def _beat(self) -> dict[str, Any] | None:
        """The shortest period that long steps keep to. They may only wait for the GPU, which the trace can tell."""
        durations = self._durations()
        least_ns = LONG_STEP * median(durations) + _LEAST_ON_A_BEAT_NS if durations else 0
        long = [step for step, ns in enumerate(durations) if ns > least_ns]
        for period in sorted(self._periods) if long else ():
            ((phase, count),) = Counter(step % period for step in long).most_common(1)
            if count >= max(_FEWEST_BEATS, _KEEPS_THE_BEAT * (len(durations) // period)):
                return self._place([step for step in long if step % period == phase]) | {"every": period}
        return None

    def _place(self, steps: list[int]) -> dict[str, Any]:
        """By way of the loop's line that has most of their time. The frames outside the loop say nothing of it."""
        ways: dict[tuple[str, ...], Counter[tuple[str, ...]]] = defaultdict(Counter)
        for stack, count in sum((self._stacks[step].copy() for step in steps), Counter()).items():
            ways[stack[: self._depth]][stack] = count
        frames = _usual_path(max(ways.values(), key=Counter.total)) if ways else ()
        own = [frame.rpartition(":")[0] for frame in frames if not frame.startswith("@")]
        return {"line": own[-1] if own else "", "frames": frames[self._depth - 1 :]}


def _joined_by_beat(by_line: dict[tuple[str, ...], _LongSteps], depth: int) -> list[_LongSteps]:
    """A step that spreads its time over several lines has none. It belongs to the work whose beat it keeps."""
    placed = [pieces for path, pieces in by_line.items() if len(path) == depth]
    unplaced: _LongSteps = []
    for piece in (piece for path, pieces in by_line.items() if len(path) < depth for piece in pieces):
        next((pieces for pieces in placed if _keeps_beat(piece[0], pieces)), unplaced).append(piece)
    return [pieces for pieces in (*placed, unplaced) if pieces]


def _keeps_beat(step: int, pieces: _LongSteps) -> bool:
    beat = gcd(*(each - pieces[0][0] for each, _ in pieces))
    return beat > 1 and (step - pieces[0][0]) % beat == 0


def _usual_path(stacks: Counter[tuple[str, ...]]) -> tuple[str, ...]:
    """The longest start that most of the samples share."""
    starts = Counter[tuple[str, ...]]()
    for stack, count in stacks.items():
        starts.update({stack[:depth]: count for depth in range(len(stack) + 1)})
    return max((start for start, count in starts.items() if 2 * count > stacks.total()), key=len)
