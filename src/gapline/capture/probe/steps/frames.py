"""Marks the Python stack, and the user's line in it, that each thread is in.

Most lines of a library are over too soon to have called CUDA, and marking them all would swamp the trace. So one step
is only rehearsed, to learn which lines take time. Those are then marked, and one in every so many of the rest, so that
the time of plain Python is covered too.
"""

from collections import defaultdict
from collections.abc import Callable
from threading import get_ident
from time import perf_counter_ns
from types import CodeType, FrameType
from typing import Any

from .. import nvtx
from ..sources import PROBE, Paths
from .hooks import Tracer

NOWHERE = "-"

_SLOW_NS = 1500  # under the profiler, no call of CUDA's returns to Python sooner
_STRIDE = 100
_VISITS_UNTIL_KNOWN = 20  # of a line that the rehearsal did not reach
# Interrupts make any line slow now and then. So its slow visits must come to this for each visit, with a limit on each.
_SLOW_NS_A_VISIT, _SLOWEST_NS = 150, 300_000


class _LineInStack:
    """A line, as reached through one stack."""

    __slots__ = ("callees", "caller", "known_after", "location", "mark", "slow_ns", "text", "visits")

    def __init__(self, caller: "_LineInStack | None", text: str, location: str, known_after: int) -> None:
        self.caller, self.text, self.location, self.known_after = caller, text, location, known_after
        self.callees: dict[int, _LinesOfFunction] = {}
        self.visits = self.slow_ns = 0
        self.mark: Callable[[], object] | None = None

    def stack(self) -> str:
        texts, line = [], self
        while line.caller is not None:
            texts.append(line.text)
            line = line.caller
        return "\n".join(reversed(texts)) or NOWHERE


class _LinesOfFunction(dict[int | None, _LineInStack]):
    def __init__(self, frames: "Frames", caller: _LineInStack, code: CodeType, path: str) -> None:
        self.frames, self.caller, self.code, self.path = frames, caller, code, path

    def __missing__(self, number: int | None) -> _LineInStack:
        place = f"{self.path}:{number or self.code.co_firstlineno}"
        location = self.caller.location if self.path.startswith("@") else place
        text = f"{place}:{' '.join(self.code.co_qualname.splitlines())}"
        line = self[number] = _LineInStack(
            self.caller, text, location, _VISITS_UNTIL_KNOWN if self.frames.marking else 0
        )
        return line


class _Thread:
    __slots__ = ("line", "location", "marked", "since", "unmarked")

    def __init__(self, line: _LineInStack) -> None:
        self.line, self.since, self.unmarked = line, 0, 0
        self.marked: _LineInStack | None = None
        self.location: str | None = None


class Frames:
    """A hook, which rehearses until `begin_step`."""

    def __init__(self, paths: Paths) -> None:
        self.marking = False
        self._paths = paths
        self._outside = _LineInStack(None, NOWHERE, NOWHERE, 1 << 62)
        self._threads: dict[int, _Thread] = defaultdict(lambda: _Thread(self._outside))
        self._stacks, self._lines = nvtx.domain("frames"), nvtx.domain("lines")
        self._line_marks: dict[str, Callable[[], object]] = {}

    def begin_step(self) -> None:
        self.marking = True
        thread = self._threads[get_ident()]
        thread.marked = thread.location = None
        self._mark(thread, thread.line)

    def end_steps(self) -> None:
        if self.marking:
            self.marking = False
            self._mark(self._threads[get_ident()], self._outside)

    def user_code(self) -> set[CodeType]:
        """That of the user's functions which have run."""
        functions = list(self._outside.callees.values())
        for function in functions:
            functions += [callee for line in function.values() for callee in line.callees.values()]
        return {function.code for function in functions if not function.path.startswith("@")}

    def running(self, thread: int, stack: list[FrameType]) -> list[Tracer | None]:
        self._threads[thread].line = self._outside
        return [self._entered(self._threads[thread], frame) for frame in stack]

    def called(self, frame: FrameType, event: str, argument: Any) -> Tracer | None:
        now = perf_counter_ns()
        if frame.f_code.co_filename.startswith(PROBE):
            return None
        thread = self._threads[get_ident()]
        if (took := now - thread.since) > _SLOW_NS:
            thread.line.slow_ns += min(took, _SLOWEST_NS)
        return self._entered(thread, frame)

    def _entered(self, thread: _Thread, frame: FrameType) -> Tracer:
        caller, code = thread.line, frame.f_code
        function = caller.callees.get(id(code))
        if function is None:
            function = caller.callees[id(code)] = _LinesOfFunction(self, caller, code, self._paths.of(frame))

        def traced(frame: FrameType, event: str, argument: Any) -> None:
            if (took := perf_counter_ns() - thread.since) > _SLOW_NS:
                thread.line.slow_ns += min(took, _SLOWEST_NS)
            self._visit(thread, caller if event == "return" else function[frame.f_lineno])

        self._visit(thread, function[frame.f_lineno])
        return traced

    def _visit(self, thread: _Thread, line: _LineInStack) -> None:
        thread.line = line
        line.visits += 1
        if self.marking:
            thread.unmarked += 1
            slow = line.slow_ns > _SLOW_NS_A_VISIT * line.visits
            if slow or line.visits < line.known_after or thread.unmarked > _STRIDE:
                self._mark(thread, line)
        thread.since = perf_counter_ns()

    def _mark(self, thread: _Thread, line: _LineInStack) -> None:
        thread.unmarked = 0
        if line is thread.marked:
            return
        if line.location != thread.location:
            if line.location not in self._line_marks:
                self._line_marks[line.location] = self._lines.prepare(line.location)
            self._line_marks[line.location]()
        if line.mark is None:
            line.mark = self._stacks.prepare(line.stack())
        line.mark()
        thread.marked, thread.location = line, line.location
