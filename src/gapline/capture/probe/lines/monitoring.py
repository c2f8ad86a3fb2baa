"""The hook for Python 3.12 and later. Only the user's code is instrumented, so libraries run at full speed."""

import atexit
import gc
import sys
from collections.abc import Callable, Iterator
from threading import get_ident
from types import AsyncGeneratorType, CodeType, CoroutineType, FrameType, GeneratorType
from typing import Any

from ..interpreter import TOOL_IDS
from .counting import counting_offsets
from .line import Line
from .marker import Marker
from .pauses import Pauses

_NAME = "gapline"
_CODE_OF_SUSPENDED = {id(GeneratorType): "gi_code", id(CoroutineType): "cr_code", id(AsyncGeneratorType): "ag_code"}
_monitoring: Any = getattr(sys, "monitoring", None)


def attach(marker: Marker) -> Callable[[], None]:
    owners = {tool: _monitoring.get_tool(tool) for tool in TOOL_IDS}
    free = [tool for tool, owner in owners.items() if owner is None]
    return _MonitoringHook(marker, free[0]).start() if free and _NAME not in owners.values() else lambda: None


class _MonitoringHook:
    def __init__(self, marker: Marker, tool: int) -> None:
        self.marker = marker
        self.files = marker.files
        self.tool = tool
        self.recent: dict[int, Line] = {}  # by number, whatever their file
        self.silenced: dict[int, CodeType] = {}
        self.instrumented: list[CodeType] = []
        events = _monitoring.events
        self.local_events = events.LINE | events.PY_RETURN | events.PY_YIELD | events.PY_RESUME

    def start(self) -> Callable[[], None]:
        events = _monitoring.events
        _monitoring.use_tool_id(self.tool, _NAME)
        callbacks = (
            (events.PY_START, self.started),
            (events.LINE, self.on_line()),
            (events.PY_RETURN, self.returned),
            (events.PY_YIELD, self.returned),
            (events.PY_UNWIND, self.unwound),
            (events.PY_RESUME, self.resumed),
            (events.PY_THROW, self.thrown),
        )
        for event, callback in callbacks:
            _monitoring.register_callback(self.tool, event, callback)
        self.marker.pauses = Pauses()
        self.events = [event for event, _ in callbacks]
        atexit.register(self.stop)
        if getattr(sys, "_is_gil_enabled", lambda: True)():  # falling asleep is only atomic under the GIL
            self.marker.on_wake = self.wake
        for code in _begun():
            self.started(code, 0)
        _monitoring.set_events(self.tool, events.PY_START | events.PY_UNWIND | events.PY_THROW)
        _monitoring.restart_events()  # an earlier hook in this process has disabled some
        return self.stop

    def stop(self) -> None:
        """Finalizers still run after Python has taken apart the modules that the callbacks need."""
        atexit.unregister(self.stop)
        self.marker.on_wake = None
        _monitoring.set_events(self.tool, 0)
        for event in self.events:
            _monitoring.register_callback(self.tool, event, None)
        for code in self.instrumented:
            _monitoring.set_local_events(self.tool, code, 0)
        _monitoring.free_tool_id(self.tool)
        self.marker.leave()

    def started(self, code: CodeType, offset: int) -> object:
        if (file := self.files[code.co_filename]) is not None:
            for number, counting in counting_offsets(code).items():
                file[number].counting_offset = counting
            self.instrumented.append(code)
            _monitoring.set_local_events(self.tool, code, self.local_events)
        return _monitoring.DISABLE

    def on_line(self) -> Callable[[CodeType, int], object]:
        """This runs between every two launches, which leave the caches cold. So the usual cases of `Marker.enter` are
        written out, in a closure. No call comes between the tests and the update, so no other thread can."""
        marker, current, recent, in_full = self.marker, self.marker.current, self.recent, self.started_line

        def started_line(code: CodeType, number: int) -> object:
            try:
                line = recent[number]
                if line.code is code:
                    if not current:
                        if line.skips > 0:
                            line.skips -= 1
                            return None
                    elif current[thread := get_ident()] is not line and line.marks_left > 0 and not marker.asleep:
                        line.marks_left -= 1
                        current[thread] = line
                        return line.mark()
            except KeyError:
                pass
            return in_full(code, number)

        return started_line

    def started_line(self, code: CodeType, number: int) -> object:
        file: Any = self.files[code.co_filename]
        line = file[number]
        if line.counting_offset < 0:
            line.code, self.recent[number] = code, line
        elif sys._getframe(2).f_lasti == line.counting_offset:
            return _monitoring.DISABLE
        self.marker.enter(line)
        return self.silence(code) if self.marker.asleep else None

    def returned(self, code: CodeType, offset: int, value: object) -> object:
        caller = sys._getframe(1).f_back
        line = self.recent.get(caller.f_lineno) if caller else None
        if caller is None or line is None or line.code is not caller.f_code:
            self.marker.resume(caller)
        elif line.skips <= 0 or self.marker.current:
            self.marker.enter(line)
        if not self.marker.asleep:
            return None
        # A line that calls itself repeats too, but its last return goes to another.
        return None if self.marker.current and _is_running(code, caller) else self.silence(code)

    def unwound(self, code: CodeType, offset: int, error: BaseException) -> None:
        if self.files[code.co_filename] is not None:
            self.marker.resume(sys._getframe(1).f_back)

    def resumed(self, code: CodeType, offset: int) -> object:
        self.marker.resume(sys._getframe(1))
        return self.silence(code) if self.marker.asleep else None

    def thrown(self, code: CodeType, offset: int, error: BaseException) -> None:
        if self.files[code.co_filename] is not None:
            self.marker.resume(sys._getframe(1))

    def silence(self, code: CodeType) -> object:
        self.silenced[id(code)] = code
        return _monitoring.DISABLE if self.marker.asleep else None  # another thread may just have woken it

    def wake(self) -> None:
        for key, code in list(self.silenced.items()):
            _monitoring.set_local_events(self.tool, code, 0)
            _monitoring.set_local_events(self.tool, code, self.local_events)
            self.silenced.pop(key, None)


def _begun() -> Iterator[CodeType]:
    """The code that is running or suspended already, and so will not be seen to start."""
    for top in sys._current_frames().values():
        frame: FrameType | None = top
        while frame is not None:
            yield frame.f_code
            frame = frame.f_back
    for each in gc.get_objects():
        if attribute := _CODE_OF_SUSPENDED.get(id(type(each))):
            yield getattr(each, attribute)


def _is_running(code: CodeType, frame: FrameType | None) -> bool:
    while frame is not None and frame.f_code is not code:
        frame = frame.f_back
    return frame is not None
