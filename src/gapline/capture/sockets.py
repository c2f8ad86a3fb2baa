"""Sockets that only this user's processes can reach."""

import socket
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from trace_tables.scratch import private_folder

_LONGEST_FOLDER = 60  # a socket's whole path may have 107 bytes


def short_folder() -> AbstractContextManager[Path]:
    """A private one, with room in its path for a socket."""
    return private_folder(None if len(tempfile.gettempdir().encode()) <= _LONGEST_FOLDER else Path("/tmp"))


@contextmanager
def listening() -> Iterator[socket.socket]:
    """It is alone in a temporary folder."""
    with short_folder() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "socket"))
        listener.listen(128)
        yield listener
