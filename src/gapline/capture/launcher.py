"""The parent of every program that gapline runs: `python -I -S launcher.py SOCKET COMMAND...`.

It outlives gapline, so that whatever ends gapline ends all that the program started. It also undoes what nsys does to
a program: pipes for its output, closed descriptors, a cleared umask and a lost exit status. `launch.py` is the other
end of the socket.
"""

import ctypes
import fcntl
import json
import math
import os
import shutil
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[2]))  # Python runs this file with no site packages, to start at once

from gapline.capture import process_tree

KILL, STOP_BETWEEN_WRITES, LEAVE = b"k", b"s", b"l"

_PR_SET_CHILD_SUBREAPER = 36
_HELPERS_END_S = 1  # such as multiprocessing's tracker, which ends just after its parent
_LOOK_S = 0.05
_BETWEEN_FILES_S = 0.5  # as a checkpoint may be several, written one after another
_QUIET_S = 2  # a file that is open and has not changed for this long is a log, and no write is under way
_GROWING_S = 30  # one that still grows after this long is a log too, if it replaces nothing


class _Descendants:
    """The program and all that it starts."""

    def __init__(self, channel: socket.socket, settings: dict[str, Any], copies: dict[int, int]) -> None:
        self._channel, self._settings, self._copies = channel, settings, copies
        self._streams = [os.fstat(copy) for copy in copies.values()]
        self._began_ns = time.time_ns() - 20_000_000  # files get their times from a coarser clock

    def tell(self, **facts: Any) -> None:
        with suppress(OSError):
            self._channel.sendall(json.dumps(facts).encode() + b"\n")

    def start(self, command: tuple[str, ...]) -> int:
        os.umask(self._settings["umask"])
        for descriptor in Path("/proc/self/fd").iterdir():
            with suppress(OSError):
                os.set_inheritable(int(descriptor.name), False)
        pid = os.posix_spawnp(
            command[0],
            command,
            os.environ,
            file_actions=[(os.POSIX_SPAWN_DUP2, copy, number) for number, copy in self._copies.items()],
            setpgroup=0,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # which Python ignores
        )
        for copy in self._copies.values():
            os.close(copy)
        return pid

    def report_end(self, program: int, began_ns: int) -> None:
        while (child := os.wait())[0] != program:
            pass
        elapsed_ns = time.perf_counter_ns() - began_ns
        alone = _orphans_end_within(math.inf if self._settings["wait_for_all"] else _HELPERS_END_S)
        self.tell(status=os.waitstatus_to_exitcode(child[1]), left_running=not alone, elapsed_ns=elapsed_ns)

    def obey(self) -> None:
        if (order := self._order()) == STOP_BETWEEN_WRITES:
            order = self._wait_for_writes(gapline_lives=True)
        if order == LEAVE:
            return
        scratch = self._settings["scratch"]
        if not order and not scratch:
            self._wait_for_writes(gapline_lives=False)
        self._kill()
        if not order and scratch:  # what a program saves may be large, so it does not wait for the next command
            shutil.rmtree(scratch, ignore_errors=True)

    def _order(self, flags: int = 0) -> bytes:
        """Empty once gapline has gone."""
        with suppress(ConnectionError):
            return self._channel.recv(1, flags)
        return b""

    def _kill(self) -> None:
        """All are stopped first, so that none sees another end and saves."""
        frozen = process_tree.freeze(os.getpid())
        shared_memory = process_tree.shared_memory_of(frozen)
        while living := process_tree.below(os.getpid()):
            process_tree.send(living, signal.SIGKILL)
            time.sleep(0.005)
        for path in shared_memory:
            if process_tree.born_since(path, self._began_ns):
                with suppress(OSError):
                    path.unlink()

    def _wait_for_writes(self, *, gapline_lives: bool) -> bytes:
        """Until a kill would cut no file short, and then leaves all stopped. Gives the order that ends the wait."""
        began = changed = time.monotonic()
        last: object = None
        told = False
        while True:
            files, now = self._writing(process_tree.below(os.getpid())), time.monotonic()
            if (progress := _progress(files)) != last:
                last, changed = progress, now
            quiet = now - changed > (_QUIET_S if files else _BETWEEN_FILES_S)
            replaced = [file for file in files if gapline_lives and self._replaces_old(file)]
            if replaced and not told and (quiet or now - began > _GROWING_S):
                told = True
                self.tell(waiting_for=str(replaced[0].path))
            if not replaced and (quiet or now - began > _GROWING_S):
                frozen = process_tree.freeze(os.getpid())
                if _progress(self._writing(frozen)).keys() <= progress.keys():
                    return KILL
                process_tree.send(frozen, signal.SIGCONT)
            time.sleep(_LOOK_S)
            with suppress(BlockingIOError):
                if gapline_lives:
                    return self._order(socket.MSG_DONTWAIT)

    def _writing(self, pids: list[int]) -> list[process_tree.OpenFile]:
        own = [process_tree.SHARED_MEMORY, *self._settings["own_folders"]]
        return [
            file
            for file in process_tree.open_for_writing(pids)
            if file.status.st_mtime_ns >= self._began_ns
            and not any(map(file.path.is_relative_to, own))
            and not any(os.path.samestat(file.status, stream) for stream in self._streams)
        ]

    def _replaces_old(self, file: process_tree.OpenFile) -> bool:
        return not file.appended and not process_tree.born_since(file.path, self._began_ns)


def _progress(files: list[process_tree.OpenFile]) -> dict[Path, tuple[int, int]]:
    return {file.path: (file.status.st_size, file.status.st_mtime_ns) for file in files}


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
    family = _Descendants(channel, *_receive(channel))
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # what the program leaves running becomes a child of this one
    began_ns = time.perf_counter_ns()
    try:
        program = family.start(command)
    except OSError as error:
        family.tell(error=error.errno or 1)
        return
    family.tell(pid=program, launcher=os.getpid())
    reporter = threading.Thread(target=family.report_end, args=(program, began_ns))
    reporter.start()
    family.obey()
    reporter.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
