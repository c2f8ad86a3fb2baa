"""Tells the user's files from gapline's in recordings/ and reports/, which a repository may have had before."""

import re
from collections.abc import Iterable
from pathlib import Path

from gapline.base import files
from gapline.base.errors import GaplineError
from gapline.pipeline.project import Project
from gapline.store import recording
from gapline.store.counters import COUNTERS
from gapline.store.kernels import KERNELS

# What every release has put in such a file: for a figure, the colour of its text. It may stand anywhere, as a merge or
# a spreadsheet may have changed what is around it.
_SIGNS = {".md": rb"<!-- Made by gapline ", ".csv": rb"workload\W+variant\W+role", ".svg": rb"#737c87"}


def is_generated(path: Path) -> bool:
    return path.is_file() and bool(re.search(_SIGNS[path.suffix], path.read_bytes()))


def require_room_for_reports(project: Project, names: Iterable[str]) -> None:
    for path in (project.reports / name for name in names):
        if path.is_file() and path.stat().st_size and not is_generated(path):
            raise GaplineError(f"The pipeline would replace {path}, which it did not write. Move that file.")


def require_room_for_recording(project: Project, name: str) -> None:
    folder = project.recordings / name
    if any(folder.glob("[!.]*")) and not any((folder / file).exists() for file in recording.FILES):
        raise GaplineError(
            f"The pipeline would replace {folder}, which holds no recording of gapline's. "
            "Move that folder, or give the workload another name."
        )


def beside_recording(folder: Path) -> dict[str, bytes]:
    """Such as the user's notes, which a new recording must keep."""
    return {name: data for name, data in files.read_folder(folder).items() if not _is_of_a_recording(name)}


def _is_of_a_recording(name: str) -> bool:
    return name in (*recording.FILES, KERNELS, COUNTERS) or recording.is_further_trace(name)
