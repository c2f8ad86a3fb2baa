"""Keeps what nsys recorded, where no other user reads it and git does not take it."""

import shutil
from collections.abc import Iterable
from itertools import count
from pathlib import Path

_RECORDED = ("*.nsys-rep", "*.qdstrm")


def guard(folder: Path) -> None:
    """Makes a folder fit for files that hold the environment."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    (folder / ".gitignore").write_text("*\n")


def unused(folder: Path, stem: str) -> Path:
    return next(path for number in count(1) if not (path := folder / f"{stem}-{number}").exists())


def keep(files: Iterable[Path], parent: Path) -> Path | None:
    """Moves them into a new folder, if there are any."""
    if not (files := list(files)):
        return None
    guard(kept := unused(parent, "kept"))
    for file in files:
        file.chmod(file.stat().st_mode & 0o700)
        shutil.move(file, kept)
    return kept


def recorded_in(folder: Path) -> list[Path]:
    return sorted(path for pattern in _RECORDED for path in folder.glob(pattern))
