"""Puts what a program wrote in its sandbox where it would have gone, once it has ended by itself."""

import filecmp
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from gapline.capture import raw_files
from gapline.capture.confinement.overlay import MADE_ANEW, OWN_ATTRIBUTES, STANDS_IN
from gapline.capture.sandbox import Sandbox

# Semaphores, and what the driver and nsys share with other processes. A copy of one is no result, and no longer shared.
_NO_RESULTS = ("/dev/shm/sem.*", "/dev/shm/cuda[._]*", "/dev/shm/NSys*", "/dev/shm/nccl-*")
_CACHES = ("*.pyc", "ComputeCache/index")  # which any other program may change meanwhile, at no loss


def put_in_place(sandbox: Sandbox) -> dict[Path, Path]:
    """Gives the files that could not be, by their places: something else has changed those, or the disk is full."""
    return dict(left for layer in sandbox.layers for left in _merge(layer, Path("/"), sandbox.began_ns))


def keep(left: Mapping[Path, Path], sandbox: Sandbox, out: Path) -> Path:
    """Moves them to a new folder in `out`, and gives that. If there is no room, it stays in the temporary folder."""
    gathered = Path(tempfile.mkdtemp(prefix="gapline-kept-", dir=sandbox.folder.parent))
    raw_files.guard(gathered)
    for place, own in left.items():
        target = gathered / place.relative_to("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(own, target)
    kept = raw_files.unused(out, "kept")
    try:
        shutil.copytree(gathered, kept, symlinks=True)
    except OSError:
        shutil.rmtree(kept, ignore_errors=True)
        return gathered
    shutil.rmtree(gathered, ignore_errors=True)
    return kept


def _merge(written: Path, folder: Path, began_ns: int) -> Iterator[tuple[Path, Path]]:
    for own in sorted(written.iterdir()):
        place, mode = folder / own.name, own.lstat().st_mode
        if stat.S_ISCHR(mode):  # how an overlay notes a removal
            with suppress(OSError):
                _remove(place, began_ns)
            continue
        try:
            if stat.S_ISDIR(mode):
                _make_folder(own, place, began_ns)
                yield from _merge(own, place, began_ns)
            elif (stat.S_ISREG(mode) or stat.S_ISLNK(mode)) and not any(map(place.match, _NO_RESULTS)):
                _replace(own, place, began_ns)
        except OSError:
            if not any(map(place.match, _CACHES)):
                yield place, own


def _make_folder(own: Path, place: Path, began_ns: int) -> None:
    if _has(own, MADE_ANEW):
        _remove(place, began_ns)
    if not _has(own, STANDS_IN):  # or else it was there, and may have been removed since
        place.mkdir(stat.S_IMODE(own.stat().st_mode) | stat.S_IRWXU, exist_ok=True)


def _has(folder: Path, attribute: str) -> bool:
    with suppress(OSError):
        return os.getxattr(folder, attribute) == b"y"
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
        changed_meanwhile = old.st_ctime_ns >= began_ns
        looks_unwritten = (old.st_mtime_ns, old.st_mode) == (new.st_mtime_ns, new.st_mode)
        if (changed_meanwhile or looks_unwritten) and _hold_the_same(own, place):
            return  # it was only opened for writing, or two programs have filled one cache
        if changed_meanwhile:
            raise FileExistsError(place)
    staged = place.with_name(f".gapline-{os.getpid()}.staged")
    try:
        _copy(own, staged)
        staged.replace(place)
    finally:
        staged.unlink(missing_ok=True)


def _hold_the_same(first: Path, second: Path) -> bool:
    return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)


def _copy(own: Path, target: Path) -> None:
    """With its owner, who is another where root ran the program, and with none of the overlay's notes."""
    shutil.copy2(own, target, follow_symlinks=False)
    if (status := own.lstat()).st_uid != os.getuid():
        with suppress(OSError):
            os.chown(target, status.st_uid, status.st_gid, follow_symlinks=False)
    with suppress(OSError):  # some file systems have no attributes
        for attribute in os.listxattr(target, follow_symlinks=False):
            if attribute.startswith(OWN_ATTRIBUTES):
                os.removexattr(target, attribute)
