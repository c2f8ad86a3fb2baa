"""Watches a loop for work that comes only every so many steps, such as a checkpoint, which a few steps cannot show."""

import dis
import json
import sys
from _thread import start_new_thread
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from threading import get_ident
from time import perf_counter_ns, sleep
from types import CodeType, FrameType
from typing import Any

from .follower import FollowedLoop, Script, next_step
from .hooks import stack_of
from .tally import median
from .timing import TimedSteps

_SHORTEST_NS, _LONGEST_NS = 2e9, 12e9  # nsys takes about the first to write its report meanwhile
_LOOK_S = 0.01
_LONG_STEP, _LEAST_EXTRA_NS = 2, 30e6  # in usual steps, and beyond what a busy host's scheduler adds
_QUICK_STEP = 0.8
_LEAST_SHARE = 0.03  # of the time that was watched


class RareWork:
    def __init__(self, place: FollowedLoop, timed: TimedSteps, user_code: Iterable[CodeType]) -> None:
        self._paths, self._thread, self._usual_ns = place.paths, get_ident(), median(timed.step_ns)
        self._starts: list[int] = []
        self._stacks: dict[int, Counter[tuple[str, ...]]] = defaultdict(Counter)  # by step
        self._watching = True
        stack = stack_of(sys._getframe())  # which ends at the loop
        self._depth = len(stack)
        own = [frame for frame in stack if not place.paths.of(frame).startswith("@")]
        self._periods = set(_divisors({*user_code, *(frame.f_code for frame in own)}, own))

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
        return f"rare work {json.dumps({'steps': steps, 'step_ns': self._usual_ns, 'work': work})}" if work else ""

    def _until(self, time_ns: float, steps: int) -> Script[None]:
        while self._starts[-1] < time_ns or len(self._starts) <= steps + 1:
            yield from next_step()
            self._starts.append(perf_counter_ns())

    def _look(self) -> None:
        while self._watching:
            sleep(_LOOK_S)
            step = len(self._starts) - 1
            if step >= 0 and perf_counter_ns() - self._starts[step] > _LONG_STEP * self._usual_ns:
                self._stacks[step][self._stack_now()] += 1

    def _stack_now(self) -> tuple[str, ...]:
        stack = stack_of(sys._current_frames().get(self._thread))
        return tuple(f"{self._paths.of(frame)}:{frame.f_lineno}:{frame.f_code.co_qualname}" for frame in stack)

    def _work(self) -> list[dict[str, Any]]:
        """Long steps are one piece of work if they leave the loop by the same line."""
        by_line: dict[tuple[str, ...], list[tuple[int, float]]] = defaultdict(list)
        for step, extra_ns in self._long_steps():
            if stacks := self._stacks.get(step):
                by_line[_usual_path(stacks.copy())[: self._depth]].append((step, extra_ns))
        found = []
        for long_steps in by_line.values():
            steps, total_ns = [step for step, _ in long_steps], sum(ns for _, ns in long_steps)
            frames = _usual_path(sum((self._stacks[step] for step in steps), Counter()))
            own = [frame.rpartition(":")[0] for frame in frames if not frame.startswith("@")]
            every = round((steps[-1] - steps[0]) / (len(steps) - 1)) if len(steps) > 1 else None
            if total_ns > _LEAST_SHARE * (self._starts[-1] - self._starts[0]):
                facts = {"count": len(steps), "every": every, "ns": round(total_ns / len(steps))}
                found.append({"line": own[-1] if own else "", "frames": frames, **facts})
        return found

    def _long_steps(self) -> Iterator[tuple[int, float]]:
        """A step that only waits for what earlier ones queued, or for a loader's next burst, adds nothing."""
        durations = [end - start for start, end in pairwise(self._starts)]
        usual_ns, ahead_ns = max(self._usual_ns, median(durations)), 0.0
        for step, ns in enumerate(durations):
            extra_ns = ns - usual_ns - ahead_ns
            if not _QUICK_STEP * usual_ns < ns < usual_ns:  # or the error of the usual step would add up
                ahead_ns = max(-extra_ns, 0)
            if extra_ns > max(_LEAST_EXTRA_NS, _LONG_STEP * usual_ns):
                yield step, extra_ns


def _usual_path(stacks: Counter[tuple[str, ...]]) -> tuple[str, ...]:
    """The longest start that most of the samples share."""
    starts = Counter[tuple[str, ...]]()
    for stack, count in stacks.items():
        starts.update({stack[:depth]: count for depth in range(len(stack) + 1)})
    return max((start for start, count in starts.items() if 2 * count > stacks.total()), key=len)


def _divisors(codes: Iterable[CodeType], frames: list[FrameType]) -> Iterator[int]:
    """Each k of a `step % k`, where it is a number, or a name or an attribute that a running frame can tell."""
    names = {name: value for frame in frames for name, value in (frame.f_globals | dict(frame.f_locals)).items()}
    for code in codes:
        value = None
        for instruction in dis.get_instructions(code):
            operand = instruction.argval[-1] if "FAST_LOAD_FAST" in instruction.opname else instruction.argval
            if instruction.argrepr == "%" and type(value) is int and value > 1:
                yield value
            if instruction.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
                value = operand
            elif instruction.opname == "LOAD_ATTR":
                value = getattr(value, "__dict__", {}).get(operand)
            else:
                value = names.get(operand) if "LOAD" in instruction.opname and isinstance(operand, str) else None
