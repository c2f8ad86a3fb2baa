"""A copy of the user's folder, for where there is no overlay: small files are copied, and the rest are links."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

# Code, settings and logs fit in these, and a dataset does not.
_LARGEST_COPY, _MOST_BYTES, _MOST_IN_A_FOLDER, _MOST_FOLDERS = 16 << 20, 256 << 20, 1000, 500


def make(root: Path, files: Path) -> None:
    """The folders around it are there too, so that ../data leads where it did."""
    folders, spare_bytes = list(dict.fromkeys([Path.cwd(), root.resolve()])), _MOST_BYTES
    for folder in folders:
        open_up(folder, files)
        for entry in _entries(folder):
            with suppress(OSError):
                own = _within(files, entry)
                if entry.is_symlink() or entry in folders:
                    continue
                if entry.is_dir() and len(folders) < _MOST_FOLDERS and _is_the_projects(entry):
                    folders.append(entry)
                elif entry.is_file() and (size := entry.stat().st_size) <= min(_LARGEST_COPY, spare_bytes):
                    spare_bytes -= size
                    own.unlink()
                    shutil.copy2(entry, own)


def open_up(folder: Path, files: Path) -> None:
    """Makes a folder of the mirror's own, in place of a link to the user's."""
    own = _within(files, folder)
    if folder != folder.parent:
        open_up(folder.parent, files)
    if own.is_symlink():
        own.unlink()
    if not own.exists():
        own.mkdir()
        for entry in _entries(folder):
            (own / entry.name).symlink_to(entry)


def pointed_at(
    root: Path, files: Path, words: Sequence[str], variables: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """A command whose absolute paths into the user's folder lead into the mirror."""
    folders = sorted({str(root), str(Path.cwd())} - {"/"})
    inside = re.compile(rf"(?<![\w/.-])(?:{'|'.join(map(re.escape, folders))})(?![\w.-])(?!/\.)")

    def moved(text: str) -> str:
        return inside.sub(lambda found: f"{files}{found[0]}", text) if folders else text

    return list(map(moved, words)), {name: moved(value) for name, value in variables.items()}


def _is_the_projects(folder: Path) -> bool:
    installed = folder.name.startswith(".") or os.path.exists(folder / "pyvenv.cfg")  # noqa: PTH110
    return not installed and len(_entries(folder)) <= _MOST_IN_A_FOLDER


def _within(files: Path, path: Path) -> Path:
    return files / path.relative_to("/")


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(folder.iterdir())
    return []
