"""Saves the CUDA events of multiprocessing's workers, which nsys would lose."""

import json
import os
import signal
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

_PRELOAD = "GAPLINE_PRELOAD"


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
        return _spawn_as_a_server_would


@cache
def _as_the_server_began() -> dict[str, str]:
    preloaded = import_module("multiprocessing.forkserver")._forkserver._preload_modules
    return {**os.environ, _PRELOAD: json.dumps([sys.path, [name for name in preloaded if name != "__main__"]])}


def _spawn_as_a_server_would(process: Any) -> Any:
    now, then = dict(os.environ), _as_the_server_began()
    try:
        _set_variables(then)
        return import_module("multiprocessing.popen_spawn_posix").Popen(process)
    finally:
        _set_variables(now)


def _set_variables(wanted: dict[str, str]) -> None:
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted)


def spawn_in_place_of_forkserver() -> None:
    """nsys records nothing of a fork server's workers, Python 3.14's default, and can hang the server.

    A worker gets the variables and the modules that the server would have had, so it only takes longer to start.
    """
    name = "multiprocessing.popen_forkserver"
    sys.modules.setdefault(name, _Spawning(name))


def preload_as_a_server_would() -> None:
    if "--multiprocessing-fork" in sys.orig_argv and _PRELOAD in os.environ:
        sys.path[:], names = json.loads(os.environ.pop(_PRELOAD))
        for name in names:
            with suppress(ImportError):
                import_module(name)
