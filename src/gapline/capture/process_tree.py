"""The processes below one, and the files that they are writing. It needs the standard library alone."""

import ctypes
import os
import signal
import stat
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

SHARED_MEMORY = Path("/dev/shm")
_AT_FDCWD, _BIRTH_TIME, _BIRTH_TIME_AT, _STATX_BYTES = -100, 0x800, 80, 256


class OpenFile(NamedTuple):
    path: Path
    status: os.stat_result
    appended: bool


def below(ancestor: int) -> list[int]:
    """The living ones, parents first. Not by process group, as torchrun gives each rank its own."""
    children, dead = defaultdict(list), set()
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, ValueError):
            state, parent = status.read_bytes().rpartition(b")")[2].split()[:2]
            children[int(parent)].append(pid := int(status.parent.name))
            if state == b"Z" and len(list(status.with_name("task").iterdir())) == 1:
                dead.add(pid)
    found = list(children[ancestor])
    for pid in found:
        found += children[pid]
    return [pid for pid in found if pid not in dead]


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def freeze(ancestor: int) -> list[int]:
    """Stops them all, with any that they start meanwhile."""
    frozen: list[int] = []
    while running := [pid for pid in below(ancestor) if pid not in frozen]:
        send(running, signal.SIGSTOP)
        frozen += running
    return frozen


def open_for_writing(pids: Iterable[int]) -> Iterator[OpenFile]:
    for pid in pids:
        for link in _listed(Path(f"/proc/{pid}/fd")):
            with suppress(OSError, IndexError):
                status = link.stat()
                if stat.S_ISREG(status.st_mode) and status.st_nlink:
                    facts = Path(f"/proc/{pid}/fdinfo/{link.name}").read_text()
                    flags = int(facts.partition("flags:")[2].split()[0], 8)
                    if flags & os.O_ACCMODE != os.O_RDONLY:
                        yield OpenFile(link.readlink(), status, bool(flags & os.O_APPEND))


def shared_memory_of(pids: Iterable[int]) -> set[Path]:
    """By inode, as a semaphore is mapped under a name that it no longer has."""
    inodes = set()
    for pid in pids:
        with suppress(OSError):
            maps = Path(f"/proc/{pid}/maps").read_bytes().splitlines()
            inodes |= {int(line.split()[4]) for line in maps if bytes(SHARED_MEMORY) in line}
        inodes |= {file.status.st_ino for file in open_for_writing([pid]) if file.path.is_relative_to(SHARED_MEMORY)}
    return {Path(entry.path) for entry in os.scandir(SHARED_MEMORY) if entry.inode() in inodes} if inodes else set()


def born_since(path: Path, time_ns: int) -> bool:
    """False where the file system does not record it."""
    facts = ctypes.create_string_buffer(_STATX_BYTES)
    ctypes.CDLL(None).statx(_AT_FDCWD, bytes(path), 0, _BIRTH_TIME, facts)
    seconds, nanoseconds = struct.unpack_from("qI", facts, _BIRTH_TIME_AT)
    return seconds * 10**9 + nanoseconds >= time_ns


def _listed(folder: Path) -> list[Path]:
    with suppress(OSError):
        return list(folder.iterdir())
    return []
