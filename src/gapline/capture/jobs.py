"""Runs measured programs: one at a time on a GPU, within a time limit, and with nothing left behind."""

import fcntl
import hashlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from gapline.base.text import shorten
from gapline.capture import driver
from gapline.capture.launch import POLL_S, launched, unseen
from gapline.capture.machine import redact
from gapline.capture.sandbox import Sandbox

HOLDS_GPU = "GAPLINE_HOLDS_GPU"  # in a program whose starter has the lock, and waits for it to end
_LAST_BYTES = 4096
_SANDBOX_HINTS = {
    r"Network is unreachable|name resolution|Connection(Refused)?Error|[Oo]ffline ?[Mm]ode": (
        ". The runs that gapline adds have no network, unless you give --network"
    ),
    r"Read-only file system|Permission denied|Value too large": (
        ". It may have written to a place that no sandbox here can cover, or else it needs --network"
    ),
}


@contextmanager
def gpu_lock(give_up: Callable[[], bool] = lambda: False) -> Iterator[None]:
    """Keeps two measurements off one GPU, whichever checkout or user they come from.

    `give_up` ends the wait, for a caller to which Ctrl-C does not come as an exception.
    """
    if HOLDS_GPU in os.environ:
        yield
        return
    gpu = driver.first_gpu()
    identity = gpu.uuid if gpu else os.environ.get("CUDA_VISIBLE_DEVICES", "")
    # Not TMPDIR, which schedulers give each job its own of.
    folder = Path("/tmp") if os.access("/tmp", os.W_OK) else Path(tempfile.gettempdir())
    path = folder / f"gapline-gpu-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.lock"
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL))
    with suppress(PermissionError):  # it is another user's
        path.chmod(0o644)  # whatever the umask, as every user must be able to lock it
    with path.open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("Waiting for another measurement on this GPU to end.", file=sys.stderr)
            waiting = threading.Thread(target=fcntl.flock, args=(lock.fileno(), fcntl.LOCK_EX), daemon=True)
            waiting.start()
            while waiting.is_alive() and not give_up():
                waiting.join(POLL_S)
        yield


def timed(
    command: Sequence[str],
    variables: Mapping[str, str],
    output: IO[bytes],
    seconds: float,
    sandbox: Sandbox | None = None,
    own_folders: Sequence[Path] = (),
) -> tuple[int, int]:
    """A command's exit status and time in nanoseconds, or subprocess.TimeoutExpired. Nothing of it is left."""
    with unseen(output) as streams, launched(command, variables, streams, sandbox, own_folders=own_folders) as program:
        if (status := program.wait(seconds)) is None:
            raise subprocess.TimeoutExpired(command, seconds)
        return status, program.news.get("elapsed_ns", 0)


def ending(status: int) -> str:
    """How a program ended, in words. Shells and nsys report a signal as 128 plus its number."""
    with suppress(ValueError):
        if status < 0 or status > 128:
            return f"was killed by {signal.Signals(-status if status < 0 else status - 128).name}"
    return f"exited with status {status}"


def _last_words(output: IO[bytes]) -> str:
    output.seek(max(output.seek(0, os.SEEK_END) - _LAST_BYTES, 0))
    return output.read().decode(errors="replace").strip()


def has_a_traceback(output: IO[bytes]) -> bool:
    return bool(re.search(r'^  File ".*", line \d+, in ', _last_words(output), re.MULTILINE))


def failure(how: str, output: IO[bytes], command: Sequence[str]) -> str:
    """How a sandboxed run ended, with its last error, in words that can be published."""
    said = _last_words(output)
    errors = [line for line in said.splitlines() if "Error:" in line] or said.splitlines()
    hint = next((hint for sign, hint in _SANDBOX_HINTS.items() if re.search(sign, said)), "")
    return f"{how} ({shorten(redact(errors[-1].strip(), command), 300)}){hint}" if errors else how
