"""Puts sys.settrace hooks on every thread at once, running frames included, and takes them off again.

A debugger or coverage that holds a thread's hook goes on getting every event.
"""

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
_PROBE_PACKAGE = __name__.rsplit(".", 2)[0]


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
                frame.f_trace = _joined(tracers, _foreign(frame.f_trace))
        if hooks:
            _trace_all_threads(hooks[0].called if len(hooks) == 1 else _call_all)
    finally:
        sys.setswitchinterval(interval)


def _call_all(*event: Any) -> Tracer | None:
    return _joined([hook.called(*event) for hook in _hooks], None)


def _joined(given: list[Any], foreign: Any) -> Any:
    tracers = [tracer for tracer in given if tracer]
    return _SharedFrame(tracers, foreign) if len(tracers) + bool(foreign) > 1 else next(iter(tracers), foreign)


class _SharedFrame:
    def __init__(self, tracers: list[Tracer], foreign: Any) -> None:
        self._tracers, self.foreign = tracers, foreign

    def __call__(self, frame: FrameType, event: str, argument: Any) -> None:
        if self.foreign:
            self.foreign = self.foreign(frame, event, argument) or self.foreign
        for tracer in self._tracers:
            tracer(frame, event, argument)


class _SharedThread:
    """It leaves by itself once the probe has no hook, as no other thread could take it off."""

    def __init__(self, foreign: Any) -> None:
        self.foreign = foreign

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Any:
        theirs = self.foreign(frame, event, argument)
        sys.settrace(self if _hooks else self.foreign)  # coverage has just put itself back
        return _joined([hook.called(frame, event, argument) for hook in _hooks], theirs)


def _foreign(tracer: Any) -> Any:
    """The part of a thread's or a frame's tracer that is not the probe's."""
    ours = str(getattr(tracer, "__module__", "")).startswith(_PROBE_PACKAGE)
    return getattr(tracer, "foreign", None) if ours else tracer


class _ThreadState(ctypes.Structure):
    """The start of PyThreadState in Python 3.11."""

    _fields_ = (
        ("previous", c_void_p),
        ("next", c_void_p),
        ("interpreter", c_void_p),
        ("flags_and_depths", c_int * 7),
        ("cframe_and_profiler", c_void_p * 2),
        ("trace_function", c_void_p),
        ("profiler_object", c_void_p),
        ("trace_object", c_void_p),
    )


def _trace_all_threads(hook: Any) -> None:
    def beside(current: Any) -> Any:
        foreign = _foreign(current)
        return _SharedThread(foreign) if hook and foreign else hook or foreign

    for_new_threads = _foreign(threading.gettrace())
    if sys.version_info >= (3, 12):  # which cannot tell what hook another thread has
        if for_new_threads or _foreign(sys.gettrace()):
            sys.settrace(beside(sys.gettrace()))
        else:
            threading.settrace_all_threads(hook)
        return
    # By hand: give each thread the C function that sys.settrace gives this one.
    threading.settrace(for_new_threads or hook)
    own, before = _ThreadState.from_address(_python("PyThreadState_Get")()), sys.gettrace()
    sys.settrace(_call_all)
    function = own.trace_function
    sys.settrace(before)
    address = _python("PyInterpreterState_ThreadHead", c_void_p)(own.interpreter)
    while address:
        state = _ThreadState.from_address(address)
        tracer = beside(ctypes.cast(state.trace_object, py_object).value if state.trace_object else None)
        _python("_PyEval_SetTrace", c_void_p, c_void_p, py_object)(address, tracer and function, tracer or py_object())
        address = state.next


def _python(name: str, *parameters: Any) -> Any:
    return PYFUNCTYPE(c_void_p, *parameters)((name, ctypes.pythonapi))
