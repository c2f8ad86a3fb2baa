"""What an argument of `gapline diff` names: a trace, or the recordings in a folder or a commit."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from gapline.base import git
from gapline.base.errors import GaplineError
from gapline.store import recording
from gapline.store.recording import MANIFEST, OUTCOME, TRACE, Recording

_FILES = (MANIFEST, TRACE, OUTCOME)


@dataclass(frozen=True)
class Side:
    name: str
    trace: Path | None = None
    recordings: dict[str, Recording] = field(default_factory=dict)
    single: bool = False  # one workload's folder was named


@contextmanager
def opened(argument: str) -> Iterator[Side]:
    path = Path(argument)
    if not argument:
        raise GaplineError("An argument is empty. Name a trace, a recordings folder or a git ref.")
    if _exists(path) and not path.is_dir():
        yield Side(argument, trace=path)
    elif _exists(path) and (side := _in_folder(argument, path)):
        yield side
    else:
        with _in_commit(argument) as side:
            yield side


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # such as a ref that is too long for a file's name
        return False


def _is_recording(folder: Path) -> bool:
    return any((folder / name).exists() for name in _FILES)


def _is_a_runs_output(folder: Path) -> bool:
    """`gapline run` leaves a trace beside its report. A trace alone is a recording that lost its manifest."""
    return (folder / TRACE).is_file() and (folder / "report.md").is_file() and not (folder / MANIFEST).exists()


def _recordings(folder: Path) -> dict[str, Recording]:
    found = (path for path in sorted(folder.glob("[!.]*/")) if _is_recording(path))
    return {path.name: recording.load(path) for path in found}


def _in_folder(name: str, folder: Path) -> Side | None:
    try:
        if _is_a_runs_output(folder):
            return Side(name, trace=folder / TRACE)
        if _is_recording(folder):
            return Side(name, recordings={folder.resolve().name: recording.load(folder)}, single=True)
        found = _recordings(folder / "recordings") or _recordings(folder)
    except OSError as error:
        raise GaplineError(f"Cannot read {error.filename}: {error.strerror}.") from None
    return Side(name, recordings=found) if found else None


@contextmanager
def _in_commit(ref: str) -> Iterator[Side]:
    try:
        commit = git.commit_of(ref)
    except GaplineError as error:
        what = "is a folder with no recording in it" if _exists(Path(ref)) else "is no file or folder"
        raise GaplineError(f"{ref} {what}, and {error}") from None
    with TemporaryDirectory(prefix="gapline-") as scratch:
        _extract_project(commit, Path(scratch))
        try:
            yield Side(ref, recordings=_recordings(Path(scratch, "recordings")))
        except GaplineError as error:
            raise GaplineError(str(error).replace(f"{scratch}/", f"{ref}:")) from None


def _extract_project(commit: str, out: Path) -> None:
    """Writes the recordings of the nearest project, and the Python files that they were made from."""
    for project in git.folders_upward():
        stored = {
            path: blob for path, blob in git.files_in(commit, project / "recordings").items() if len(path.parts) == 2
        }
        if any(path.name in _FILES for path in stored):
            git.extract(stored, out / "recordings")
            named = b"".join(manifest.read_bytes() for manifest in out.glob(f"recordings/*/{MANIFEST}"))
            scripts = {path: blob for path, blob in git.files_in(commit, project).items() if path.suffix == ".py"}
            git.extract({path: blob for path, blob in scripts.items() if os.fsencode(path.name) in named}, out)
            return
