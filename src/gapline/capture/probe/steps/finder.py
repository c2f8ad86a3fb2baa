"""Finds the loop whose iterations are the program's steps.

A thread of its own looks at the stacks now and then, which costs the program next to nothing. While the GPU is in use,
the loops that it sees there have their iterations counted, until one qualifies.
"""

import gc
import os
import re
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from inspect import CO_ASYNC_GENERATOR, CO_GENERATOR
from threading import get_ident, main_thread
from time import perf_counter, sleep
from types import CodeType, FrameType
from typing import NamedTuple

from .. import Orders
from ..interruptions import held_off
from ..sources import Paths, module_of
from . import gpu
from .ahead import loop_lies_ahead
from .hooks import stack_of
from .loops import Loop, entry_of, loops_of
from .tally import LoopTally, median
from .watch import Watch, new_watch

# Library code below which no loop is the step: importing, compiling, tuning, loading, and launching other programs.
_SET_UP = re.compile(
    r"(_frozen_importlib|importlib|torch\._dynamo\.convert_frame|torch\._inductor|torch\._functorch|torch\.utils\.data"
    r"|torch\.distributed\.elastic|triton|jax\._src|numba\.core)\b.*|.*:_?(from_pretrained|load(_\w+)?|__init__)"
)
# Code below which a loop is nearly always a part of one step.
_MODEL = re.compile(r"(torch\.(nn|optim|autograd|_dynamo)|flax|equinox)\b.*")

_UNLIKELY_S, _SECOND_CHOICE_S = 10, 3
_REPEATED_S = 7  # less than the first, so that a loop qualifies before the one that repeats it
_LOOK_S, _IDLE_LOOK_S, _QUIET_S = 0.002, 0.01, 2
_QUICKEST_STEP_S = 4e-6  # no launch is this quick


class Found(NamedTuple):
    loop: Loop
    thread: int
    line: str


@dataclass
class _SampledFunction:
    code: CodeType
    path: str
    name: str  # module:function

    def __post_init__(self) -> None:
        self.own = not self.path.startswith("@")
        self.sets_up = not self.own and bool(_SET_UP.fullmatch(self.name))
        self.in_model = not self.own and bool(_MODEL.fullmatch(self.name))
        self.standard = not self.own and re.split("[.:]", self.name)[0] in sys.stdlib_module_names
        self._loops: list[Loop] | None = None

    def loops_at(self, line: int | None) -> list[Loop]:
        if self._loops is None:
            self._loops = [] if self.standard else loops_of(self.code)
        return [loop for loop in self._loops if line in loop.lines]


class Finder:
    def __init__(self, orders: Orders, paths: Paths) -> None:
        self.tallies: dict[tuple[Loop, int], LoopTally] = {}  # by loop and thread
        self._orders, self._paths = orders, paths
        self._functions: dict[int, _SampledFunction] = {}
        self._activity = gpu.GpuWatch()
        self._worked: list[float] = []  # when the GPU was seen to
        self._watch: Watch | None = None
        self._watched_since = 0.0
        self._quiet_s: float = _QUIET_S
        self._chosen: set[Loop] = set()
        self._too_quick: set[Loop] = set()
        self._optimizer_step: Loop | None = None
        self._optimizer_sought, self._has_optimizer = -1e9, False

    def find(self, give_up: Callable[[], bool], only: Loop | None = None) -> Found | None:
        """A loop that was found before is taken again as soon as it runs."""
        try:
            while not give_up():
                if not self._gpu_in_use():
                    self.stop()
                elif found := self._look(only):
                    self._chosen.add(found.loop)
                    return found
                sleep(_LOOK_S if self._watch and self._watch.loops else _IDLE_LOOK_S)
            return None
        finally:
            self.stop()

    @property
    def gpu_worked_s(self) -> float:
        return self._worked[-1] - self._worked[0] if self._worked else 0

    def stop(self) -> None:
        watch, self._watch = self._watch, None
        if watch:
            watch.close()

    def _look(self, only: Loop | None) -> Found | None:
        if self._watch is None:
            self._watch, self._watched_since = new_watch(self._began, self._left), perf_counter()
            for tally in self.tallies.values():
                tally.run.ended = True
        watch = self._watch
        for loop in {*self._candidates(), *self._optimizer()} - watch.loops - self._too_quick:
            watch.add(loop)
        for (loop, thread), tally in self.tallies.items():
            if only in (None, loop) and self._qualifies(loop, tally):
                return Found(loop, thread, tally.line)
            if loop in watch.loops and tally.run.iterations > 1000 and self._is_too_quick(loop, tally):
                watch.remove(loop)
        return None

    def _gpu_in_use(self) -> bool:
        now, orders = perf_counter(), self._orders
        if orders.step_line or not orders.gpu:
            return True
        if self._activity.seen():
            if self._worked:  # a slow step may leave it idle for long
                self._quiet_s = max(self._quiet_s, min(2 * (now - self._worked[-1]), 60))
            self._worked.append(now)
        return bool(self._worked) and now - self._worked[-1] < self._quiet_s

    def _is_too_quick(self, loop: Loop, tally: LoopTally) -> bool:
        if max(tally.run.durations) < 10 * _QUICKEST_STEP_S and median(tally.run.durations) < _QUICKEST_STEP_S:
            self._too_quick.add(loop)
            tally.run.ended = True
        return loop in self._too_quick

    def _qualifies(self, loop: Loop, tally: LoopTally) -> bool:
        if loop in self._chosen or self._orders.step_line:
            return not tally.run.ended
        interval = tally.line not in self._orders.passed_over and tally.evidence(_patience_to_fill(tally))
        if not interval or not self._worked_through(*interval, parts=1 if tally.run.trained else 3):
            return False
        # Where there is an optimizer, a loop that never calls it evaluates, or is a part of the training step. But one
        # that runs again and again with no training between, as a search does, is where the time goes.
        lasts = tally.repeated_s >= _REPEATED_S or tally.evidence(_UNLIKELY_S)
        return bool(tally.run.trained or lasts or not self._optimizer_exists())

    def _worked_through(self, start: float, end: float, parts: int) -> bool:
        """One part alone may hold the last of the work that was queued before the loop."""
        places = [bisect_left(self._worked, start + (end - start) * part / parts) for part in range(parts + 1)]
        return not self._orders.gpu or len(set(places)) == len(places)

    def _began(self, loop: Loop) -> None:
        if loop is self._optimizer_step:
            for (_, thread), each in list(self.tallies.items()):
                if thread == get_ident():
                    each.trained()
        elif tally := self.tallies.get((loop, get_ident())):
            tally.began(perf_counter())
            if tally.run.iterations == 3:
                held_off(_end_if_capturing, tally)

    def _left(self, loop: Loop) -> None:
        if tally := self.tallies.get((loop, get_ident())):
            tally.run.ended = True

    def _optimizer(self) -> list[Loop]:
        """PyTorch wraps the `step` of every optimizer in one function. Its own hooks would make Dynamo recompile."""
        optimizer = getattr(sys.modules.get("torch.optim.optimizer"), "Optimizer", None)
        if self._optimizer_step is None and (wrap := getattr(optimizer, "profile_hook_step", None)):
            wrappers = (each for each in wrap.__code__.co_consts if getattr(each, "co_name", "") == "wrapper")
            self._optimizer_step = next(map(entry_of, wrappers), None)
        return [self._optimizer_step] if self._optimizer_step else []

    def _optimizer_exists(self) -> bool:
        if self._optimizer_step and perf_counter() - self._optimizer_sought > _UNLIKELY_S:
            optimizer, self._optimizer_sought = sys.modules["torch.optim.optimizer"].Optimizer, perf_counter()
            self._has_optimizer = any(optimizer in kind.__mro__ for kind in set(map(type, gc.get_objects())))
        return self._has_optimizer

    def _candidates(self) -> Iterator[Loop]:
        for thread, top in sys._current_frames().items():
            frames = stack_of(top)
            stack = [(self._function(frame), frame.f_lineno) for frame in frames]
            if self._orders.step_line:
                found = self._named(stack)
            elif thread == main_thread().ident or any(function.own for function, _ in stack):
                found = _likely(stack, 0 if thread == main_thread().ident else _SECOND_CHOICE_S)
            else:
                continue
            for function, loop, patience_s in found:
                if patience_s < _UNLIKELY_S or perf_counter() - self._watched_since > _QUIET_S:
                    if (loop, thread) not in self.tallies:
                        leads_on = function.own and loop_lies_ahead(loop, frames, self._paths)
                        self.tallies[loop, thread] = LoopTally(f"{function.path}:{loop.lines[0]}", leads_on=leads_on)
                    self.tallies[loop, thread].patience_s = patience_s
                    yield loop

    def _function(self, frame: FrameType) -> _SampledFunction:
        code = frame.f_code
        if id(code) not in self._functions:
            self._functions[id(code)] = _SampledFunction(
                code, self._paths.of(frame), f"{module_of(frame)}:{code.co_name}"
            )
        return self._functions[id(code)]

    def _named(self, stack: list[tuple[_SampledFunction, int]]) -> Iterator[tuple[_SampledFunction, Loop, float]]:
        """The innermost loop that holds the user's line, or else that calls the function which does."""
        path, _, number = str(self._orders.step_line).removeprefix("@").rpartition(":")
        for depth, (function, _) in enumerate(stack):
            if _is_file(function, path) and _holds(function.code, int(number)):
                places = [*stack[:depth], (function, int(number))]
                yield from [(each, loop, 0) for each, line in places for loop in each.loops_at(line)][-1:]


def _patience_to_fill(tally: LoopTally) -> float:
    """A loop that goes item by item, with another still to come, is given the time to end: it may fill an array."""
    if not (tally.leads_on and tally.run.goes_item_by_item):
        return 0
    return _UNLIKELY_S if tally.run.is_lopsided else _SECOND_CHOICE_S


def _end_if_capturing(tally: LoopTally) -> None:
    """And so on, before any run is long enough to qualify."""
    tally.run.ended |= gpu.is_capturing_graph()


def _is_file(function: _SampledFunction, path: str) -> bool:
    """By its path as marks give it, any end of its whole path, or its path from here."""
    whole = os.path.abspath(function.code.co_filename)  # noqa: PTH100
    return path == function.path.removeprefix("@") or whole.endswith(f"/{path}") or whole == os.path.abspath(path)  # noqa: PTH100


def _holds(code: CodeType, number: int) -> bool:
    return any(line == number for _, _, line in code.co_lines())


def _likely(
    stack: list[tuple[_SampledFunction, int]], least_patience_s: float
) -> Iterator[tuple[_SampledFunction, Loop, float]]:
    setting_up = in_model = False
    for function, line in stack:
        if function.own and function.code.co_name == "<module>":  # a program may run as it is imported
            setting_up = False
        setting_up, in_model = setting_up or function.sets_up, in_model or function.in_model
        generates = function.code.co_flags & (CO_GENERATOR | CO_ASYNC_GENERATOR)  # for another loop, as a rule
        for loop in () if setting_up else function.loops_at(line):
            patience_s = _UNLIKELY_S if in_model or loop.warms_up else _SECOND_CHOICE_S if generates else 0
            yield function, loop, max(patience_s, least_patience_s)
