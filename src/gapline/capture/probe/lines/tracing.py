"""The hook for Python 3.11, which has only sys.settrace. That slows all Python code, the libraries' too."""

import atexit
import sys
import threading
import weakref
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from ..interpreter import RESUMABLE
from .counting import counting_offsets
from .marker import Marker

Tracer = Callable[[FrameType, str, Any], Any]


def attach(marker: Marker) -> Callable[[], None]:
    if sys.gettrace() is not None:
        return lambda: None
    marker.slows_libraries = True
    hook = _TraceHook(marker)
    threading.settrace(lambda frame, event, argument: hook.trace_this_thread()(frame, event, argument))
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if marker.files[frame.f_code.co_filename] is not None:
            frame.f_trace = hook.tracer_for(frame)
        frame = frame.f_back
    hook.trace_this_thread()
    # Finalizers still run after Python has taken apart the modules that the hook needs.
    atexit.register(sys.settrace, None)
    return hook.stop


class _TraceHook:
    def __init__(self, marker: Marker) -> None:
        self.marker = marker
        self.tracers: dict[int, tuple[CodeType, Tracer]] = {}
        self.stopped = False

    def stop(self) -> None:
        """Each other thread drops its hook at its next call."""
        self.stopped = True
        threading.settrace(None)
        sys.settrace(None)

    def trace_this_thread(self) -> Tracer:
        files, tracer_for = self.marker.files, self.tracer_for

        def called(frame: FrameType, event: str, argument: Any) -> Tracer | None:
            if self.stopped:
                sys.settrace(None)
                return None
            return None if files[frame.f_code.co_filename] is None else tracer_for(frame)

        # Python drops the hook if a debugger takes over or it is interrupted. The last mark must not outlive it.
        weakref.finalize(called, self.marker.leave).atexit = False
        sys.settrace(called)
        return called

    def tracer_for(self, frame: FrameType) -> Tracer:
        code = frame.f_code
        if code.co_flags & RESUMABLE:
            self.marker.resume(frame)
        if id(code) not in self.tracers:
            self.tracers[id(code)] = code, self.new_tracer(code)
        return self.tracers[id(code)][1]

    def new_tracer(self, code: CodeType) -> Tracer:
        file: Any = self.marker.files[code.co_filename]
        enter, resume = self.marker.enter, self.marker.resume
        counting = frozenset(counting_offsets(code).values())

        def traced(frame: FrameType, event: str, argument: Any) -> Tracer | None:
            if self.stopped:  # a suspended generator still has its tracer
                frame.f_trace = None
                return None
            if event == "line":
                if frame.f_lasti not in counting:
                    enter(file[frame.f_lineno])
            elif event == "return":
                resume(frame.f_back)
            return traced

        return traced
