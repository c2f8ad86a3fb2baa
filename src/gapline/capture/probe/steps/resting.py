"""The step counter for Python 3.11, whose only hook slows all Python code that runs under it.

So the hook rests while the loop calls a function, and comes back as that function's frame is freed.
"""

import sys
from threading import get_ident
from types import CodeType, FrameType
from typing import Any
from weakref import ref

from ..interpreter import RESUMABLE
from . import hooks
from .loops import Loop
from .watch import Callback, TracedWatch


class _Token:
    """A frame's tracer that does nothing, and is freed with the frame."""

    def __call__(self, frame: FrameType, event: str, argument: Any) -> None:
        pass


class _Waker(_Token):
    def __init__(self, watch: "RestingWatch") -> None:
        self._watch = watch

    def __del__(self) -> None:
        self._watch.wake()


class RestingWatch(TracedWatch):
    def __init__(self, loop: Loop, thread: int, began: Callback, left: Callback) -> None:
        super().__init__(self._step_began, self._loop_left)
        self._thread, self._tell_began, self._tell_left = thread, began, left
        self._inside = self._missed = False
        # A frame that outlives its call, as in a traceback, would leave steps unseen. So each function is tried first.
        self._on_trial: dict[CodeType, ref[_Token]] = {}
        self._freed_in_time: dict[CodeType, bool] = {}
        self.add(loop)

    def called(self, frame: FrameType, event: str, argument: Any) -> hooks.Tracer | None:
        code = frame.f_code
        if tracer := super().called(frame, event, argument):
            return tracer
        if not self._inside or get_ident() != self._thread or code.co_flags & RESUMABLE:
            return None
        if self._freed_in_time.get(code) and sys.gettrace() == self.called:  # no other hook shares the thread
            sys.settrace(None)
            return _Waker(self)
        if code not in self._freed_in_time and code not in self._on_trial:
            self._on_trial[code] = ref(token := _Token())
            return token
        return None

    def running(self, thread: int, stack: list[FrameType]) -> list[hooks.Tracer | None]:
        return [TracedWatch.called(self, frame, "call", None) for frame in stack]

    def wake(self) -> None:
        if self.loops and get_ident() != self._thread:  # which held the frame for a while, so a step may have gone by
            self._missed = True
            hooks.add(self)
        elif self.loops and sys.gettrace() is None:
            sys.settrace(self.called)

    def _step_began(self, loop: Loop) -> None:
        if get_ident() == self._thread:
            if self._missed:
                self._tell_left(loop)
            self._inside, self._missed = True, False
            while self._on_trial:
                code, token = self._on_trial.popitem()
                self._freed_in_time[code] = token() is None
            self._tell_began(loop)

    def _loop_left(self, loop: Loop) -> None:
        if get_ident() == self._thread:
            self._inside = False
            self._tell_left(loop)
