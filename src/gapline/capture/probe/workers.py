"""Saves the CUDA events of multiprocessing's workers, which nsys would lose."""

import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any


def _flush_and_end(number: int, _: object) -> None:
    import ctypes

    with suppress(OSError, AttributeError):
        ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD).cuProfilerStop()  # at which nsys empties its buffers
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def flush_when_terminated() -> None:
    """Leaving `with Pool()` ends the workers by SIGTERM."""
    if "--multiprocessing-fork" in sys.orig_argv and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _flush_and_end)


class _Spawning(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name != "Popen":
            raise AttributeError(name)
        return import_module("multiprocessing.popen_spawn_posix").Popen


def spawn_in_place_of_forkserver() -> None:
    """nsys records nothing of a fork server's workers, Python 3.14's default, and can hang the server.

    Either way a worker inherits nothing from its parent, so the program sees only that it takes longer to start.
    """
    name = "multiprocessing.popen_forkserver"
    sys.modules.setdefault(name, _Spawning(name))
