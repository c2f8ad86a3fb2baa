"""What nsys starts in the program's place: `python -I -S launcher.py SOCKET COMMAND...`.

nsys gives a program pipes for its output, closes its other descriptors, clears its umask, and loses its exit status
when a capture ends first. So this script takes what gapline inherited from the socket, and starts the program with it.
It writes back a line with the pid, and a line with the status and whether processes were left running. It needs the
standard library alone. The reader knows it by its path.
"""

import ctypes
import fcntl
import json
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

_PR_SET_CHILD_SUBREAPER = 36
_HELPERS_END_S = 1  # such as multiprocessing's tracker, which ends just after its parent


def _receive(channel: socket.socket) -> tuple[dict[str, Any], dict[int, int]]:
    """The settings, and for each of the program's descriptors this process's copy, at a number above them all."""
    length = int(channel.recv(8, socket.MSG_WAITALL))
    settings = json.loads(channel.recv(length, socket.MSG_WAITALL))
    copies = {}
    for number in settings["descriptors"]:
        (received,) = socket.recv_fds(channel, 1, 1)[1]
        copies[number] = fcntl.fcntl(received, fcntl.F_DUPFD_CLOEXEC, max(settings["descriptors"]) + 1)
        os.close(received)
    return settings, copies


def _start(command: tuple[str, ...], settings: dict[str, Any], copies: dict[int, int]) -> int:
    os.umask(settings["umask"])
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            os.set_inheritable(int(descriptor.name), False)
    return os.posix_spawnp(
        command[0],
        command,
        os.environ,
        file_actions=[(os.POSIX_SPAWN_DUP2, copy, number) for number, copy in copies.items()],
        setpgroup=0,
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # which Python ignores
    )


def _end_with_gapline(channel: socket.socket, ended: threading.Event) -> None:
    with suppress(OSError):
        channel.recv(1)
    # Not by process group: torchrun gives each rank its own. A child's orphans become children, and are next.
    while not ended.is_set():
        for child in _children():
            with suppress(OSError):
                os.kill(child, signal.SIGKILL)
        time.sleep(0.01)


def _children() -> Iterator[int]:
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            if int(status.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                yield int(status.parent.name)


def _orphans_end_within(seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    try:
        while time.monotonic() < deadline:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                time.sleep(0.01)
    except ChildProcessError:
        return True
    return False


def main(address: str, *command: str) -> None:
    channel = socket.socket(socket.AF_UNIX)
    channel.connect(address)
    settings, copies = _receive(channel)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # what the program leaves running becomes a child of this one
    try:
        program = _start(command, settings, copies)
    except OSError as error:
        channel.sendall(f"{-(error.errno or 1)}\n".encode())
        return
    for copy in copies.values():
        os.close(copy)
    ended = threading.Event()
    threading.Thread(target=_end_with_gapline, args=(channel, ended), daemon=True).start()
    with suppress(BrokenPipeError):
        channel.sendall(f"{program}\n".encode())
    while (child := os.wait())[0] != program:
        pass
    alone = _orphans_end_within(float("inf") if settings["wait_for_all"] else _HELPERS_END_S)
    ended.set()
    with suppress(BrokenPipeError):
        channel.sendall(f"{os.waitstatus_to_exitcode(child[1])} {int(not alone)}\n".encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
