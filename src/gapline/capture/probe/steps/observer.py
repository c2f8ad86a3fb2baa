"""Looks at a few steps closely, for what an edit must know: what each line does, and what its variables hold.

That may disturb the program, so it is only for a run in a scratch place. `edits/evidence.py` reads what it writes.
"""

import json
import os
import resource
import sys
from collections import defaultdict
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from threading import get_ident
from time import perf_counter
from types import FrameType
from typing import Any

from .. import Orders, libraries
from ..ranks import rank
from ..sources import Paths, module_of
from . import gpu, hooks
from .follower import Script, next_step
from .line_values import LineValues

FILE = "observed.json"
_FEWEST_STEPS, _MOST_STEPS, _ENOUGH_S = 3, 5, 1
_TRACING_CALLERS = ("torch.nn.", "torch._dynamo.", "torch.autograd.", "jax.", "flax.", "cupy._core.", "numba.")


class Observer:
    def __init__(self, orders: Orders) -> None:
        self._file, self._paths = Path(orders.address).with_name(FILE), Paths(Path(orders.root))
        self._thread, self._depth, self.step = 0, 0, 0
        self._lines: dict[str, dict[str, Any]] = defaultdict(lambda: {"visits": 0, "launches": 0, "does": set()})
        self._work: dict[str, dict[int, int]] = defaultdict(dict)  # of each line in each step, as a hash
        self._functions: dict[str, dict[str, Any]] = {}
        self._held: dict[tuple[str, str], list[Any]] = defaultdict(list)  # by each variable, step by step
        self._outer: list[str] = []
        self.line_values: LineValues | None = None
        self._own_path = cache(self._paths.of_own_file)  # which is asked at every call, and must make none itself
        self.when_observing: list[Any] = []  # functions of the libraries' parts, called as the steps begin
        self.when_done: dict[str, Any] = {}  # and those that give further facts, by name

    def own_line(self) -> str:
        """The user's line that called the library."""
        lines = self._own_lines(hooks.stack_of(sys._getframe()))
        return lines[-1] if lines else ""

    def own_function(self, function: Any) -> str | None:
        code = getattr(function, "__code__", None)
        path = code and self._paths.of_own_file(code.co_filename)
        return f"{path}:{code.co_firstlineno}" if code and path else None

    def operation(self, launches: bool, does: set[str], signature: int) -> None:
        """One of a library's, from any thread. It counts for each of the user's lines that led to it."""
        frame = sys._getframe() if get_ident() == self._thread else sys._current_frames().get(self._thread)
        stack = []  # all of it, where `hooks.stack_of` would leave out what a wrapper of the probe's calls
        while frame:
            stack.append(frame)
            frame = frame.f_back
        lines = self._own_lines(stack[: len(stack) - self._depth + 1])
        for innermost in lines[:1]:
            self._lines[innermost].setdefault("itself", set()).update(does)
        for location in set(lines):
            self._lines[location]["launches"] += launches
            self._lines[location]["does"] |= does
            if "backward" not in does:  # which follows from the forward pass, and from whether gradients accumulate
                self._work[location][self.step] = hash((self._work[location].get(self.step), signature))

    def steps(self) -> Script[None]:
        yield from next_step()
        stack = hooks.stack_of(sys._getframe())
        # A library's loop counts as a part of the user's line that called it.
        own = [depth for depth, frame in enumerate(stack, 1) if self._own_path(frame.f_code.co_filename)]
        self._thread, self._depth, self._outer = get_ident(), max(own, default=len(stack)), self._own_lines(stack)
        for begin in self.when_observing:
            begin()
        hooks.add(self)
        try:
            began = perf_counter()
            while self.step < _FEWEST_STEPS or (self.step < _MOST_STEPS and perf_counter() - began < _ENOUGH_S):
                yield from next_step()
                self._note_running()
                self.step += 1
                began = began if self.step > 1 else perf_counter()  # the first pays for imports
        finally:
            hooks.remove(self)
        self._file.write_text(json.dumps(self._facts(), default=sorted))

    def note(self) -> str:
        return ""

    def watch_lines(self) -> None:
        self.line_values = LineValues(_kind_of)
        self.when_done["values"] = self.line_values.facts

    def running(self, thread: int, stack: list[FrameType]) -> list[hooks.Tracer | None]:
        return [self.called(frame, "call", None) if thread == self._thread else None for frame in stack]

    def called(self, frame: FrameType, event: str, argument: Any) -> hooks.Tracer | None:
        if not self._own_path(frame.f_code.co_filename) or get_ident() != self._thread:
            return None
        callers = hooks.stack_of(frame.f_back)
        if (name := self._function(frame)) not in self._functions:
            traced = any(module_of(caller).startswith(_TRACING_CALLERS) for caller in callers[self._depth :])
            package = frame.f_globals.get("__package__") or ""
            self._functions[name] = {"in_library_call": traced, "package": package, "callers": set()}
        self._functions[name]["callers"].update(self._own_lines(callers[self._depth - 1 :]))
        return self._traced

    def _traced(self, frame: FrameType, event: str, argument: Any) -> None:
        location = f"{self._paths.of(frame)}:{frame.f_lineno}" if event == "line" else None
        if location:
            self._lines[location]["visits"] += 1
        elif event == "return":
            self._note_variables(frame)
        if self.line_values:
            self.line_values.note(frame, location, self.step)

    def _note_running(self) -> None:
        for frame in hooks.stack_of(sys._getframe()):
            if not self._paths.of(frame).startswith("@"):
                self._note_variables(frame)

    def _note_variables(self, frame: FrameType) -> None:
        """With their attributes, and the globals that the function names."""
        function, names = self._function(frame), frame.f_code.co_names
        values = {name: frame.f_globals[name] for name in names if name in frame.f_globals} | dict(frame.f_locals)
        for name, value in list(values.items()):
            with suppress(Exception):
                attributes = vars(value) | vars(value).get("_modules", {})
                values |= {f"{name}.{each}": attributes[each] for each in names if each in attributes}
        for name, value in values.items():
            if len(held := self._held[function, name]) == self.step and (kind := _kind_of(value)):
                held.append((kind, value))

    def _function(self, frame: FrameType) -> str:
        line = 0 if frame.f_code.co_name == "<module>" else frame.f_code.co_firstlineno
        return f"{self._paths.of(frame)}:{line}"

    def _own_lines(self, stack: list[FrameType]) -> list[str]:
        return [f"{path}:{frame.f_lineno}" for frame in stack if (path := self._own_path(frame.f_code.co_filename))]

    def _facts(self) -> dict[str, Any]:
        for location, by_step in self._work.items():
            work = [by_step[step] for step in range(self.step) if step in by_step]
            unsteady = {"varies": len(set(work)) > 1, "sometimes": 0 < len(work) < self.step}
            self._lines[location]["does"] |= {word for word, holds in unsteady.items() if holds}
        for (function, name), held in self._held.items():
            if held and function in self._functions:
                (_, first), (kind, last) = held[0], held[-1]
                same = type(first) is type(last) and first == last if kind in ("int", "float") else first is last
                if kind == "int" and "float" in dict(held):  # a sum that has just been set to 0 again
                    kind = "float"
                facts = {"kind": kind, "same": bool(same), **_form_of(last)}
                facts["leaves"] = libraries.ask_each("leaves_of", last) or ""
                self._functions[function].setdefault("variables", {})[name] = facts
        return {
            "steps": self.step,
            "outer": self._outer,
            "lines": self._lines,
            "functions": self._functions,
            "cores": len(os.sched_getaffinity(0)),
            "memory": gpu.memory_share(),
            "host_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10,
            "ranks": own.size if (own := rank()) else 1,
            "installed": [name for name in ("cupy", "triton") if name in sys.modules or find_spec(name)],
            "versions": {name: str(sys.modules[name].__version__) for name, _ in libraries.imported("kind_of")},
        } | {name: read() for name, read in self.when_done.items()}


def _form_of(array: Any) -> dict[str, Any]:
    with suppress(Exception):
        form = {"shape": list(map(int, array.shape)), "dtype": (dtype := str(array.dtype))}
        needs_a_gradient = getattr(array, "requires_grad", None) is True
        return form | {"is_a_mask": dtype.endswith("bool"), "needs_a_gradient": needs_a_gradient}
    return {}


def _kind_of(value: Any) -> str | None:
    if type(value) in (bool, int, float):
        return "float" if type(value) is float else "int"
    if type(value) in (list, tuple, dict):
        return "collection"
    if type(value).__module__ == "numpy":
        return "numpy" if type(value).__name__ == "ndarray" else None
    return libraries.ask_each("kind_of", value)


current: Observer | None = None


def start(orders: Orders) -> None:
    global current
    current = Observer(orders)
    libraries.on_import("observe", current)
