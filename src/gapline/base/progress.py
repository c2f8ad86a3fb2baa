"""One line on the terminal that says how far a long read has come."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from nsys_tidy.progress import Progress, silent

_QUIET_SECONDS = 0.5
_REFRESH_SECONDS = 0.1
_CLEAR = "\r\x1b[K"


@contextmanager
def on_terminal(wanted: bool = True) -> Iterator[Progress]:
    """A short read shows nothing, nor does one whose stderr is a file or a pipe. The line is erased at the end."""
    if not (wanted and sys.stderr and sys.stderr.isatty()):
        yield silent
        return
    status = "Opening the trace"
    started, finished = time.monotonic(), threading.Event()

    def update(stage: str, share: float | None) -> None:
        nonlocal status
        status = stage if share is None else f"{stage} {share:.0%}"

    def draw() -> None:
        if finished.wait(_QUIET_SECONDS):
            return
        while not finished.is_set():
            print(f"{_CLEAR}{status} ({time.monotonic() - started:.0f} s)", end="", file=sys.stderr, flush=True)
            finished.wait(_REFRESH_SECONDS)
        print(_CLEAR, end="", file=sys.stderr, flush=True)

    painter = threading.Thread(target=draw, daemon=True)
    painter.start()
    try:
        yield update
    finally:
        finished.set()
        painter.join()
