"""The fork server's own process: `python -m gapline.pipeline.preloaded LISTENING_DESCRIPTOR`."""

import gc
import os
import pkgutil
import select
import signal
import socket
import sys
import threading
import traceback
import warnings
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import NoReturn

from gapline.pipeline import fork_server

# With everything below them, so that a fork finds loaded whatever it imports late.
_PACKAGES = ("nsys_tidy", "gapline.store", "gapline.report", "gapline.render")
_MODULES = (
    *("gapline.pipeline.steps", "gapline.pipeline.record", "gapline.pipeline.pages"),
    *("jsonschema", "matplotlib.backends.backend_svg", "pyarrow.dataset", "pyarrow.parquet"),
)


@cache
def _load() -> None:
    gc.disable()
    for package in map(import_module, _PACKAGES):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    for name in _MODULES:
        import_module(name)


def _end_with(step: socket.socket) -> None:
    with suppress(OSError):
        step.recv(1)
    os._exit(1)


def _stand_in(step: socket.socket) -> NoReturn:
    from gapline.pipeline import steps

    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        arguments = fork_server.take_over(step)
        threading.Thread(target=_end_with, args=[step], daemon=True).start()
        try:
            status = steps.run(arguments)
        except Exception:
            traceback.print_exc()
            status = 1
        sys.stdout.flush()
        step.send(bytes([status]))
    finally:
        os._exit(0)


def _serve(listener: socket.socket) -> None:
    """Until the input ends, which it does with Snakemake."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Arrow starts a thread as it loads, and prepares for a fork itself.
    warnings.filterwarnings("ignore", ".*multi-threaded, use of fork")
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as step:
            _load()
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # forks that have ended need no wait
            if not os.fork():
                listener.close()
                _stand_in(step)
    os._exit(0)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
