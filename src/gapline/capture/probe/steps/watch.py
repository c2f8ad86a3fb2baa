"""Calls back as each iteration of some loops begins, and as each of them is left."""

import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from .. import dynamo
from ..interpreter import TOOL_IDS
from . import hooks
from .loops import Loop

Callback = Callable[[Loop], None]

_monitoring: Any = getattr(sys, "monitoring", None)


class Watch:
    def __init__(self, began: Callback, left: Callback) -> None:
        self.loops: set[Loop] = set()
        self._began, self._left = began, left
        self._actions: dict[int, dict[int, list[tuple[Callback, Loop]]]] = {}  # by the code's id, and offset

    def add(self, loop: Loop) -> None:
        self.loops.add(loop)
        self._update(loop.code)

    def remove(self, loop: Loop) -> None:
        self.loops.discard(loop)
        self._update(loop.code)

    def _update(self, code: CodeType) -> None:
        actions: dict[int, list[tuple[Callback, Loop]]] = {}
        own = [loop for loop in self.loops if loop.code is code]
        for loop in sorted(own, key=lambda loop: loop.lines.start):  # so that an inner one is left first
            actions.setdefault(loop.start, []).append((self._began, loop))
            for offset in loop.exits:
                actions.setdefault(offset, []).insert(0, (self._left, loop))
        self._actions[id(code)] = actions
        self._instrument(code, bool(actions))

    def _instrument(self, code: CodeType, wanted: bool) -> None:
        raise NotImplementedError

    def close(self) -> None:
        for loop in list(self.loops):
            self.remove(loop)


class _Monitored(Watch):
    """For Python 3.12 and later. An instruction that matters to no loop is reported once, and then runs as before."""

    def __init__(self, began: Callback, left: Callback) -> None:
        super().__init__(began, left)
        self._tool = next(tool for tool in TOOL_IDS if _monitoring.get_tool(tool) in (None, __name__))
        if _monitoring.get_tool(self._tool) is None:
            _monitoring.use_tool_id(self._tool, __name__)
        _monitoring.register_callback(self._tool, _monitoring.events.INSTRUCTION, self._reached)

    def _instrument(self, code: CodeType, wanted: bool) -> None:
        dynamo.hide_probe()
        _monitoring.set_local_events(self._tool, code, 0)
        if wanted:
            _monitoring.set_local_events(self._tool, code, _monitoring.events.INSTRUCTION)

    def _reached(self, code: CodeType, offset: int) -> object:
        actions = self._actions.get(id(code), {}).get(offset)
        if actions is None:
            return _monitoring.DISABLE
        for callback, loop in actions:
            callback(loop)
        return None


class TracedWatch(Watch):
    """For Python 3.11, where it slows all Python code."""

    def _instrument(self, code: CodeType, wanted: bool) -> None:
        if wanted:
            hooks.add(self)
        elif not self.loops:
            hooks.remove(self)

    def called(self, frame: FrameType, event: str, argument: Any) -> hooks.Tracer | None:
        return self._traced if self._actions.get(id(frame.f_code)) else None

    def running(self, thread: int, stack: list[FrameType]) -> list[hooks.Tracer | None]:
        return [self.called(frame, "call", None) for frame in stack]

    def _traced(self, frame: FrameType, event: str, argument: Any) -> None:
        if event != "exception":
            for callback, loop in self._actions[id(frame.f_code)].get(frame.f_lasti, ()):
                callback(loop)


new_watch: type[Watch] = _Monitored if _monitoring else TracedWatch
