"""Runs measured programs: one at a time on a GPU, within a time limit, and with nothing left behind."""

import ctypes
import fcntl
import hashlib
import os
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

from gapline.capture import driver

_JOB = "GAPLINE_JOB"
_PR_SET_PDEATHSIG = 1


@contextmanager
def gpu_lock() -> Iterator[None]:
    """Keeps two measurements off one GPU, whichever checkout or user they come from."""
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


def timed(command: Sequence[str], environment: Mapping[str, str], output: IO[bytes], seconds: float) -> tuple[int, int]:
    """A command's exit status and time in nanoseconds, or subprocess.TimeoutExpired. All that it started is then gone.

    Popen's own time limit polls, which would add up to 50 ms.
    """
    prctl = ctypes.CDLL(None).prctl
    with tagged() as tag:
        start = time.perf_counter_ns()
        process = subprocess.Popen(
            command,
            env={**os.environ, **environment, **tag},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
        limit = threading.Timer(seconds, process.kill)
        limit.start()
        try:
            status, elapsed = process.wait(), time.perf_counter_ns() - start
        finally:
            limit.cancel()
    if elapsed >= seconds * 1e9:
        raise subprocess.TimeoutExpired(command, seconds)
    return status, elapsed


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
