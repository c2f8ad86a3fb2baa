"""Puts what a program wrote in its sandbox where it would have gone, once it has ended by itself."""

import filecmp
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gapline.capture.sandbox import Sandbox


def put_in_place(sandbox: Sandbox) -> list[Path]:
    """Gives the sandbox's files that could not be, as when something else has changed their places meanwhile."""
    return list(_merge(sandbox.files, Path("/"), sandbox.began_ns))


def _merge(written: Path, folder: Path, began_ns: int) -> Iterator[Path]:
    for own in sorted(written.iterdir()):
        place, status = folder / own.name, own.lstat()
        try:
            if stat.S_ISCHR(status.st_mode):  # how an overlay notes a removal
                _remove(place, began_ns)
            elif stat.S_ISDIR(status.st_mode):
                if _was_made_anew(own):
                    _remove(place, began_ns)
                place.mkdir(stat.S_IMODE(status.st_mode) | stat.S_IRWXU, exist_ok=True)
                yield from _merge(own, place, began_ns)
            elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                _replace(own, place, began_ns)
        except OSError:
            if not stat.S_ISCHR(status.st_mode) and own.suffix != ".pyc":
                yield own


def _was_made_anew(folder: Path) -> bool:
    with suppress(OSError):
        return os.getxattr(folder, "user.overlay.opaque") == b"y"
    return False


def _remove(path: Path, began_ns: int) -> None:
    """Only what the program saw, and so nothing that has changed since it began."""
    with suppress(FileNotFoundError):
        status = path.lstat()
        if stat.S_ISDIR(status.st_mode):
            for entry in list(path.iterdir()):
                _remove(entry, began_ns)
            if not any(path.iterdir()):
                path.rmdir()
        elif status.st_ctime_ns < began_ns:
            path.unlink()


def _replace(own: Path, place: Path, began_ns: int) -> None:
    if place.is_dir() and not place.is_symlink():
        _remove(place, began_ns)
    if os.path.lexists(place):
        old, new = place.lstat(), own.lstat()
        if (old.st_size, old.st_mtime_ns, old.st_mode) == (new.st_size, new.st_mtime_ns, new.st_mode):
            return  # it was opened for writing, and not written
        if old.st_mtime_ns >= began_ns:
            if place.is_file() and own.is_file() and filecmp.cmp(own, place, shallow=False):
                return  # as when two programs fill one cache
            raise FileExistsError(place)
    staged = place.with_name(f".gapline-{os.getpid()}.staged")
    try:
        shutil.copy2(own, staged, follow_symlinks=False)
        for attribute in os.listxattr(staged, follow_symlinks=False):
            if attribute.startswith("user.overlay."):
                os.removexattr(staged, attribute)
        staged.replace(place)
    finally:
        staged.unlink(missing_ok=True)
