"""The step counter for Python 3.11, whose only hook slows all Python code.

A running loop cannot be changed, but a function that it calls once an iteration can: that function gets the counter
as its first instruction. A loop that calls none keeps the hook, as it runs next to no Python for the hook to slow.
"""

import dis
import gc
import sys
from collections import defaultdict
from collections.abc import Callable
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR, CO_NESTED
from threading import get_ident
from types import CodeType, FrameType, FunctionType
from typing import Any

from . import hooks
from .loops import Loop
from .watch import Callback, new_watch

_RESUMABLE = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR
_ITERATIONS_TO_OBSERVE = 2
_DEEPEST = 8
_NO_COLUMNS = 0x80 | 13 << 3  # an entry of the table of lines; its low bits count instructions


class Counter:
    def __init__(self, loop: Loop, thread: int, began: Callback, left: Callback) -> None:
        self._loop, self._thread, self._began = loop, thread, began
        self._iteration = 0
        self._calls: dict[CodeType, list[tuple[int, int]]] = defaultdict(list)  # the iteration, and depth below it
        self._changed: dict[FunctionType, CodeType] = {}
        self._watch = new_watch(self._watched, left)
        self._watch.add(loop)
        hooks.add(self)

    def close(self) -> None:
        hooks.remove(self)
        self._watch.close()
        for function, code in self._changed.items():
            function.__code__ = code

    def running(self, thread: int, stack: list[FrameType]) -> list[hooks.Tracer | None]:
        return [None] * len(stack)

    def called(self, frame: FrameType, event: str, argument: Any) -> None:
        if self._iteration and get_ident() == self._thread and not frame.f_code.co_flags & _RESUMABLE:
            self._calls[frame.f_code].append((self._iteration, self._depth(frame)))

    def _depth(self, frame: FrameType) -> int:
        """How far below the loop a frame is, or 0 if too far, or below torch.compile, which would notice a change."""
        caller = frame.f_back
        for depth in range(1, _DEEPEST):
            if caller is None or "/torch/_dynamo/" in caller.f_code.co_filename:
                break
            if caller.f_code is self._loop.code:
                return depth if caller.f_lineno in self._loop.lines else 0
            caller = caller.f_back
        return 0

    def _watched(self, loop: Loop) -> None:
        if get_ident() != self._thread:
            return
        self._iteration += 1
        if self._iteration == _ITERATIONS_TO_OBSERVE + 1:
            hooks.remove(self)
            self._move_into_function()
        elif self._iteration > _ITERATIONS_TO_OBSERVE:
            self._began(loop)

    def _move_into_function(self) -> None:
        for code, calls in self._calls.items():
            depth = calls[0][1]
            # A function that each step makes anew, such as a comprehension, would lose the counter.
            if depth and calls == [(1, depth), (2, depth)] and not code.co_name.startswith("<"):
                functions = [each for each in gc.get_referrers(code) if isinstance(each, FunctionType)]
                if functions and not (code.co_flags & CO_NESTED and self._made_in_step(code)):
                    counting = calling_first(code, self._count(depth))
                    self._changed = dict.fromkeys(functions, code)
                    for function in functions:
                        function.__code__ = counting
                    self._watch.close()
                    return

    def _made_in_step(self, code: CodeType) -> bool:
        inside = code in self._loop.code.co_consts and code.co_firstlineno in self._loop.lines
        return inside or any(code in maker.co_consts for maker in self._calls)

    def _count(self, depth: int) -> Callable[[], None]:
        loop, began = self._loop, self._began

        def count() -> None:
            try:
                caller = sys._getframe(depth + 1)
            except ValueError:
                return
            if caller.f_code is loop.code and caller.f_lineno in loop.lines:
                began(loop)

        return count


def calling_first(code: CodeType, function: Callable[[], None]) -> CodeType:
    """The code, with a call of `function` before its first statement. All jumps are relative, so they still hold."""
    high, low = divmod(len(code.co_consts), 256)
    words = [("PUSH_NULL", 0), ("EXTENDED_ARG", high), ("LOAD_CONST", low), ("PRECALL", 0), ("CACHE", 0), ("CALL", 0)]
    words += [("CACHE", 0)] * 4 + [("POP_TOP", 0)]
    call = bytes(byte for name, argument in words for byte in (dis.opmap[name], argument))
    at = next(each.offset for each in dis.get_instructions(code) if each.opname == "RESUME") + 2
    handlers = b""
    for entry in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
        start, target = (entry.start + len(call)) // 2, (entry.target + len(call)) // 2
        numbers = (start, (entry.end - entry.start) // 2, target, entry.depth << 1 | entry.lasti)
        first, *rest = b"".join(map(_varint, numbers))
        handlers += bytes([first | 0x80, *rest])
    return code.replace(
        co_code=code.co_code[:at] + call + code.co_code[at:],
        co_consts=(*code.co_consts, function),
        co_stacksize=code.co_stacksize + 2,
        co_linetable=bytes([_NO_COLUMNS, 0]) * len(words) + code.co_linetable,
        co_exceptiontable=handlers,
    )


def _varint(number: int, more: int = 0) -> bytes:
    return (_varint(number >> 6, 0x40) if number >> 6 else b"") + bytes([number & 0x3F | more])
