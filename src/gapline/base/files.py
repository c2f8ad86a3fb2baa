"""Writes that a kill at any moment leaves whole."""

import ctypes
import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def _staged(path: Path) -> Path:
    """A hidden name on the same file system, which git ignores and the next write clears."""
    return path.with_name(f".{path.name}.staged")


def write(path: Path, content: str | bytes) -> bool:
    """Replaces a file in one step, and tells whether it changed. An equal file keeps its time."""
    data = content.encode() if isinstance(content, str) else content
    staged = _staged(path)
    staged.unlink(missing_ok=True)
    if path.is_file() and path.read_bytes() == data:
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    staged.write_bytes(data)
    staged.replace(path)
    return True


def rewrite(path: Path, content: bytes) -> None:
    """As `write` does, for a file of the user's, which keeps its permissions."""
    mode = path.stat().st_mode if path.exists() else None
    write(path, content)
    if mode is not None:
        path.chmod(mode)


def text_hash(path: Path) -> str:
    """Line endings do not count, as git may change them."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]


def same_text(one: bytes, other: bytes) -> bool:
    """Line endings do not count, as git may change them."""
    return one.replace(b"\r\n", b"\n") == other.replace(b"\r\n", b"\n")


def below(folder: Path) -> Iterator[Path]:
    """The files below a folder, less hidden ones. Unlike rglob, it does not pass over a folder that it may not read."""
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if not path.name.startswith("."):
            if path.is_file():
                yield path
            elif not path.is_symlink():
                yield from below(path)


def write_json(path: Path, value: Any) -> None:
    write(path, json.dumps(value, ensure_ascii=False, allow_nan=False))


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def read_folder(folder: Path) -> dict[str, bytes]:
    """Every file below a folder by its relative path, less hidden ones."""
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in below(folder)}


def write_folder(folder: Path, content: Mapping[str, str | bytes]) -> bool:
    """Replaces a folder's files all at once, and tells whether they changed."""
    data = {name: text.encode() if isinstance(text, str) else text for name, text in content.items()}
    staged, aside = _staged(folder), _staged(folder.with_name(f"{folder.name}.old"))
    shutil.rmtree(staged, ignore_errors=True)
    changed = not folder.is_dir() or read_folder(folder) != data
    if changed:
        staged.mkdir(parents=True)
        for name, blob in data.items():
            write(staged / name, blob)
        if not folder.exists():
            staged.rename(folder)
        elif not _exchange(staged, folder):
            # Windows drives under WSL2 and NFS cannot swap. The old folder stays on disk until the new is in place.
            shutil.rmtree(aside, ignore_errors=True)
            folder.rename(aside)
            staged.rename(folder)
    for leftover in (staged, aside):
        shutil.rmtree(leftover, ignore_errors=True)
    return changed


def _exchange(one: Path, other: Path) -> bool:
    swap = getattr(ctypes.CDLL(None), "renameat2", None)
    return swap is not None and swap(_AT_FDCWD, os.fsencode(one), _AT_FDCWD, os.fsencode(other), _RENAME_EXCHANGE) == 0
