"""Saves a spawned worker's CUDA events when SIGTERM ends it, as leaving `with Pool()` does. nsys would lose them."""

import os
import signal
import sys
from contextlib import suppress


def _flush_and_end(number: int, _: object) -> None:
    import ctypes

    with suppress(OSError, AttributeError):
        ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD).cuProfilerStop()  # at which nsys empties its buffers
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def flush_when_terminated() -> None:
    if "--multiprocessing-fork" in sys.orig_argv and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _flush_and_end)
