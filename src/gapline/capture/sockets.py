"""A socket that only this user's processes can reach."""

import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_LONGEST_FOLDER = 70  # a socket's whole path may have 107 bytes


@contextmanager
def listening() -> Iterator[socket.socket]:
    """It is alone in a temporary folder with a name of its own."""
    short = None if len(tempfile.gettempdir().encode()) <= _LONGEST_FOLDER else "/tmp"
    with tempfile.TemporaryDirectory(prefix="gapline-", dir=short) as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(Path(folder, "socket")))
        listener.listen(128)
        yield listener
