"""Forbids writes outside a few folders, by Linux's Landlock. A container allows that where it allows no namespaces."""

import os
import socket
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gapline.capture.confinement.system import call

_ASK_VERSION, _FIRST_WITH_TRUNCATION, _FIRST_WITH_NETWORK = 1, 3, 4
_WRITE_AND_TRUNCATE, _REMOVE_MAKE_AND_MOVE = 0x4002, 0x3FF0
_WRITING = _WRITE_AND_TRUNCATE | _REMOVE_MAKE_AND_MOVE
_CONNECT_BY_TCP, _NO_NEW_PRIVILEGES = 2, 38
_RULE_FOR_A_FOLDER, _RULE_FOR_A_PORT = 1, 2


def enter(folder: str, start_in: str, writable: Sequence[str], cut_off: bool, network: bool) -> None:
    version = call("landlock_create_ruleset", None, 0, _ASK_VERSION)
    if version < (_FIRST_WITH_TRUNCATION if network else _FIRST_WITH_NETWORK):
        raise OSError(0, f"Linux {'6.2' if network else '6.7'} or later is needed", "Landlock")
    forbidden = struct.pack("QQ", _WRITING, 0 if network else _CONNECT_BY_TCP)
    rules = call("landlock_create_ruleset", forbidden, len(forbidden), 0)
    # The driver writes to its devices, and names its threads through /proc.
    allowed = dict.fromkeys(("/dev", "/proc"), _WRITE_AND_TRUNCATE)
    allowed |= dict.fromkeys((folder, "/dev/shm", *writable), _WRITING)
    for path, access in allowed.items():
        call("landlock_add_rule", rules, _RULE_FOR_A_FOLDER, struct.pack("=Qi", access, os.open(path, os.O_PATH)), 0)
    for port in () if network else _profilers_ports():
        call("landlock_add_rule", rules, _RULE_FOR_A_PORT, struct.pack("QQ", _CONNECT_BY_TCP, port), 0)
    call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    call("landlock_restrict_self", rules, 0)
    os.chdir(start_in)


def _profilers_ports() -> Iterator[int]:
    """Each process under nsys connects to it by TCP as it starts, as this one has done."""
    for descriptor in list(Path("/proc/self/fd").iterdir()):
        with suppress(OSError), socket.socket(fileno=os.dup(int(descriptor.name))) as connection:
            if connection.family == socket.AF_INET and (peer := connection.getpeername())[0] == "127.0.0.1":
                yield peer[1]
