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
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

from gapline.base.text import shorten
from gapline.capture import driver
from gapline.capture.launch import launched, unseen
from gapline.capture.machine import redact
from gapline.capture.sandbox import Sandbox

HOLDS_GPU = "GAPLINE_HOLDS_GPU"  # in a program whose starter has the lock, and waits for it to end
_JOB = "GAPLINE_JOB"
_LAST_BYTES = 4096
_SANDBOX_HINTS = {
    r"Network is unreachable|name resolution|Connection(Refused)?Error|[Oo]ffline ?[Mm]ode": (
        ". The runs that gapline adds have no network, unless you give --network"
    ),
    r"Read-only file system|Permission denied|Value too large": ". It wrote to a place that no sandbox here can cover",
}


@contextmanager
def gpu_lock() -> Iterator[None]:
    """Keeps two measurements off one GPU, whichever checkout or user they come from."""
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
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def tagged() -> Iterator[dict[str, str]]:
    """A variable to start a job with. Every process that has it is gone at the end."""
    tag = f"{os.getpid()}-{uuid.uuid4().hex}"
    try:
        yield {_JOB: tag}
    finally:
        # By tag, as nsys starts its program from a daemon, outside this process's tree and group.
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(_JOB) == tag:
                    process.kill()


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


def end_with_starter() -> None:
    """Makes a job end when the process that ran it is killed, so that it cannot disturb the next measurement."""
    if _JOB not in os.environ:
        return
    starter = psutil.Process(int(os.environ[_JOB].partition("-")[0]))

    def watch() -> None:
        with suppress(psutil.Error):
            while starter.is_running() and starter.status() != psutil.STATUS_ZOMBIE:
                time.sleep(1)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def ending(status: int) -> str:
    """How a program ended, in words. Shells and nsys report a signal as 128 plus its number."""
    with suppress(ValueError):
        if status < 0 or status > 128:
            return f"was killed by {signal.Signals(-status if status < 0 else status - 128).name}"
    return f"exited with status {status}"


def failure(how: str, output: IO[bytes], command: Sequence[str]) -> str:
    """How a sandboxed run ended, with its last error, in words that can be published."""
    output.seek(max(output.seek(0, os.SEEK_END) - _LAST_BYTES, 0))
    said = output.read().decode(errors="replace").strip()
    errors = [line for line in said.splitlines() if "Error:" in line] or said.splitlines()
    hint = next((hint for sign, hint in _SANDBOX_HINTS.items() if re.search(sign, said)), "")
    return f"{how} ({shorten(redact(errors[-1].strip(), command), 300)}){hint}" if errors else how
