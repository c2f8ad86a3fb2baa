"""Puts sys.settrace hooks on every thread at once, running frames included, and takes them off again."""

import ctypes
import sys
import threading
from collections.abc import Callable
from ctypes import PYFUNCTYPE, c_int, c_void_p, py_object
from types import FrameType
from typing import Any, Protocol

from .. import dynamo
from ..sources import PROBE

# It returns nothing, which leaves it in place as its frame's tracer.
Tracer = Callable[[FrameType, str, Any], None]


class Hook(Protocol):
    def called(self, frame: FrameType, event: str, argument: Any) -> Tracer | None: ...

    def running(self, thread: int, stack: list[FrameType]) -> list[Tracer | None]:
        """The tracers of a thread's frames that have begun already, outermost first."""


_hooks: list[Hook] = []


def add(hook: Hook) -> None:
    """Adding a hook again asks it again about the running frames."""
    dynamo.hide_probe()
    if hook not in _hooks:
        _hooks.append(hook)
    _refresh()


def remove(hook: Hook) -> None:
    if hook in _hooks:
        _hooks.remove(hook)
        _refresh()


def remove_all() -> None:
    for hook in list(_hooks):
        remove(hook)


def stack_of(frame: FrameType | None) -> list[FrameType]:
    """Outermost first, and only as far as the probe."""
    stack: list[FrameType] = []
    while frame is not None:
        if frame.f_code.co_filename.startswith(PROBE):
            stack.clear()
        else:
            stack.append(frame)
        frame = frame.f_back
    return stack[::-1]


def _refresh() -> None:
    hooks, interval = tuple(_hooks), sys.getswitchinterval()
    sys.setswitchinterval(60)  # no thread may move on, or end, meanwhile
    try:
        _trace_all_threads(None)
        for thread, top in sys._current_frames().items():
            stack = stack_of(top)
            for frame, *tracers in zip(stack, *(hook.running(thread, stack) for hook in hooks), strict=True):
                frame.f_trace = _joined(tracers)
        if len(hooks) > 1:
            _trace_all_threads(lambda *event: _joined([hook.called(*event) for hook in hooks]))
        elif hooks:
            _trace_all_threads(hooks[0].called)
    finally:
        sys.setswitchinterval(interval)


def _joined(given: list[Any]) -> Tracer | None:
    tracers = [tracer for tracer in given if tracer]

    def each(frame: FrameType, event: str, argument: Any) -> None:
        for tracer in tracers:
            tracer(frame, event, argument)

    return each if len(tracers) > 1 else next(iter(tracers), None)


class _ThreadState(ctypes.Structure):
    """The start of PyThreadState in Python 3.11."""

    _fields_ = (
        ("previous", c_void_p),
        ("next", c_void_p),
        ("interpreter", c_void_p),
        ("flags_and_depths", c_int * 7),
        ("cframe_and_profiler", c_void_p * 2),
        ("trace_function", c_void_p),
    )


def _trace_all_threads(hook: Any) -> None:
    if sys.version_info >= (3, 12):
        threading.settrace_all_threads(hook)
        return
    # The same by hand: give each thread the C function that sys.settrace gives this one.
    threading.settrace(hook)
    sys.settrace(hook)
    own = _ThreadState.from_address(PYFUNCTYPE(c_void_p)(("PyThreadState_Get", ctypes.pythonapi))())
    set_trace = PYFUNCTYPE(c_int, c_void_p, c_void_p, py_object)(("_PyEval_SetTrace", ctypes.pythonapi))
    address = PYFUNCTYPE(c_void_p, c_void_p)(("PyInterpreterState_ThreadHead", ctypes.pythonapi))(own.interpreter)
    while address:
        set_trace(address, own.trace_function, hook or py_object())
        address = _ThreadState.from_address(address).next
