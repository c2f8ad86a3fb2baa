"""Temporary folders for files that hold a program's environment, and so its secrets.

Only their owner can enter them, git ignores them wherever they are, and one that a kill leaves is removed later.
"""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

_PREFIX = ".partial-gapline-"


@contextmanager
def private_folder(parent: Path | None = None) -> Iterator[Path]:
    sweep(parent)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True) as name:
        folder = Path(name).absolute()
        with hold(folder) as lock:
            lock.write(b"*\n")
            try:
                yield folder
            finally:
                _remove(folder)  # while it is locked


def hold(folder: Path) -> IO[bytes]:
    """A file that keeps the folder from being swept for as long as any process has it open."""
    lock = (folder / ".gitignore").open("a+b", buffering=0)
    with suppress(OSError):  # some file systems have no locks
        fcntl.flock(lock, fcntl.LOCK_SH)
    return lock


def sweep(parent: Path | None = None) -> None:
    """Removes the folders that no living process holds."""
    if "GAPLINE_SANDBOX" in os.environ:  # through an overlay, no lock that is held outside can be seen
        return
    with suppress(OSError):
        for folder in list((parent or Path(tempfile.gettempdir())).glob(f"{_PREFIX}*")):
            with suppress(OSError), (folder / ".gitignore").open("r+b") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if folder.lstat().st_uid == os.getuid() and lock.read():  # it is empty until it is locked
                    _remove(folder)


def _remove(folder: Path) -> None:
    """A program, or an overlay, may have left folders that their owner cannot read. The lock goes last."""
    for parent, inner, _ in os.walk(folder):
        for path in (Path(parent, name) for name in inner):
            with suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)
    for path in filter(Path.is_dir, list(folder.glob("*"))):
        shutil.rmtree(path, ignore_errors=True)
    shutil.rmtree(folder, ignore_errors=True)
