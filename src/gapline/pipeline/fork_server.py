"""Spares the steps that need no GPU their imports, which take longer than their work.

While Snakemake runs, one process loads the libraries once, and forks itself for each such step. The fork takes over
the step's folder, environment and output, so nothing else differs. With no server, as on a cluster, a step runs alone.
"""

import json
import os
import socket
import struct
import subprocess
import sys

STEPS = ("export", "parse", "report", "roll-up")

_ADDRESS = "GAPLINE_FORK_SERVER"


def _is_own(connection: socket.socket) -> bool:
    _, user, _ = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return user == os.getuid()


def start() -> subprocess.Popen[bytes]:
    """Starts the server, which lives as long as what is returned. It stays idle until the first step comes."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("")  # Linux picks a name that is no file, so a kill leaves nothing behind
        listener.listen()
        os.environ[_ADDRESS] = listener.getsockname().hex()
        return subprocess.Popen(
            [sys.executable, "-m", "gapline.pipeline.preloaded", str(listener.fileno())],
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
        )


def delegate(arguments: list[str]) -> int | None:
    """Has the server run a step and gives its exit status, or gives None if it is not for a server."""
    if _ADDRESS not in os.environ or not arguments or arguments[0] not in STEPS:
        return None
    with socket.socket(socket.AF_UNIX) as server:
        if server.connect_ex(bytes.fromhex(os.environ[_ADDRESS])) or not _is_own(server):
            return None
        request = {"arguments": arguments, "environment": dict(os.environ), "folder": os.getcwd()}  # noqa: PTH109
        try:
            socket.send_fds(server, [b"."], [1, 2])
            server.sendall(json.dumps(request).encode() + b"\n")
            status = server.recv(1)
        except ConnectionError:
            status = b""
    # A step can be run twice, so if the fork died, the step's own process shows why.
    return status[0] if status else None


def take_over(step: socket.socket) -> list[str]:
    """Makes this fork stand in for the step that has connected, and gives that step's arguments."""
    if not _is_own(step):
        raise PermissionError("another user's process is not served")
    _, outputs, _, _ = socket.recv_fds(step, 1, 2)
    for own, theirs in zip((1, 2), outputs, strict=True):
        os.dup2(theirs, own)
    request = json.loads(step.makefile("rb").readline())
    os.environ.clear()
    os.environ.update(request["environment"])
    os.chdir(request["folder"])
    return request["arguments"]
