"""Asks Linux which of some files are read, by any process and in any language, at no cost to the reader."""

import ctypes
import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from errno import EMFILE, ENOSPC
from pathlib import Path

_CLOSE_NOWRITE, _ONESHOT = 0x10, 0x80000000
_EVENT = struct.Struct("iIII")  # a watch on a file, unlike one on a folder, gives events with no name
_OVERFLOW = -1
_LIMITS = {EMFILE: "fs.inotify.max_user_instances", ENOSPC: "fs.inotify.max_user_watches"}


class Reads:
    def __init__(self) -> None:
        self.paths: set[Path] = set()
        self.problem = ""  # why `paths` may lack some

    def fail(self, number: int) -> None:
        self.problem = f"the system's limit {_LIMITS[number]} is too low" if number in _LIMITS else os.strerror(number)


@contextmanager
def reads_of(paths: Iterable[Path]) -> Iterator[Reads]:
    """Gives a result that is filled in at the end. Each watch ends with its first event."""
    libc, reads = ctypes.CDLL(None, use_errno=True), Reads()
    if (queue := libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)) < 0:
        reads.fail(ctypes.get_errno())
        yield reads
        return
    watched: dict[int, list[Path]] = {}  # links to one file share a watch
    try:
        for path in paths:
            watch = libc.inotify_add_watch(queue, os.fsencode(path), ctypes.c_uint32(_CLOSE_NOWRITE | _ONESHOT))
            if watch >= 0:
                watched.setdefault(watch, []).append(path)
            elif ctypes.get_errno() == ENOSPC:
                reads.fail(ENOSPC)
        yield reads
        with suppress(BlockingIOError):
            while events := os.read(queue, 4096 * _EVENT.size):
                for watch, mask, _, _ in _EVENT.iter_unpack(events):
                    if watch == _OVERFLOW:
                        reads.problem = "the system's limit fs.inotify.max_queued_events is too low"
                    elif mask & _CLOSE_NOWRITE:
                        reads.paths.update(watched[watch])
    finally:
        os.close(queue)
