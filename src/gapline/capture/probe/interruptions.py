"""Keeps the program's signal handlers from running inside the probe, where what they raise would be lost."""

import _signal  # type: ignore[import-not-found]  # `signal` wraps each call in Python, and this runs in every step
from collections.abc import Callable
from threading import current_thread, main_thread
from types import FrameType
from typing import Any

_NUMBERS = range(1, 32)


def held_off(function: Callable[..., object], *arguments: Any) -> None:
    """The program's alarm clock stands still meanwhile, or its watchdog would take the probe's pause for a hang."""
    handlers = {
        number: handler
        for number, handler in zip(_NUMBERS, map(_signal.getsignal, _NUMBERS), strict=True)
        if callable(handler) and handler is not _signal.default_int_handler
    }
    if not handlers or current_thread() is not main_thread():
        function(*arguments)
        return
    arrived: list[tuple[int, FrameType | None]] = []
    alarm = None
    try:
        for number in handlers:
            _signal.signal(number, lambda *signal: arrived.append(signal))
        alarm = _signal.setitimer(_signal.ITIMER_REAL, 0) if _signal.SIGALRM in handlers else None
        function(*arguments)
    finally:
        for number, handler in handlers.items():
            _signal.signal(number, handler)
        if alarm and alarm[0]:
            _signal.setitimer(_signal.ITIMER_REAL, *alarm)
    for number, frame in arrived:
        handlers[number](number, frame)
