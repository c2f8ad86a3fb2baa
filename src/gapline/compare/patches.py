"""A patch as changes to the lines of a commit."""

import os
import subprocess
from collections.abc import Iterator
from difflib import SequenceMatcher
from pathlib import Path

from gapline.base import git
from gapline.base.errors import GaplineError
from gapline.base.text import lines_of
from gapline.compare.result import Passage
from trace_tables.scratch import private_folder


def changes_of(patch: Path, commit: str | None) -> list[Passage] | None:
    """What a patch for this folder does to a commit, or to the files here. None if it does not apply.

    Each change replaces at least one line, at the number that this has before the patch.
    """
    here = git.folders_upward()[0] if git.top_of(Path()) else Path()
    with private_folder() as scratch:
        listed = _apply(patch, scratch, "--numstat", "-z")
        if listed.returncode:
            raise GaplineError(f"{patch} cannot be read as a patch: {listed.stderr.decode(errors='replace').strip()}")
        names = [os.fsdecode(entry.split(b"\t", 2)[2]) for entry in listed.stdout.split(b"\0")[:-1]]
        if any(Path(name).is_absolute() or ".." in Path(name).parts for name in names):
            raise GaplineError(f"{patch} names a file outside this folder. Run this where the patch was made.")
        old = git.contents([f"{commit}:{here / name}" for name in names]) if commit else list(map(_bytes_of, names))
        for name, content in zip(names, old, strict=True):
            if content is not None:
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name).write_bytes(content)
        if _apply(patch, scratch, "--ignore-whitespace").returncode:
            return None
        new = [_bytes_of(scratch / name) for name in names]
    files = zip(names, map(lines_of, old), map(lines_of, new), strict=True)
    return [change for name, before, now in files for change in _changes(str(here / name), before, now)]


def _apply(patch: Path, folder: Path, *options: str) -> subprocess.CompletedProcess[bytes]:
    outside_any_repository = os.environ | {"GIT_DIR": os.devnull}
    command = ["git", "apply", *options, "--", str(patch.absolute())]
    return subprocess.run(command, cwd=folder, env=outside_any_repository, capture_output=True)


def _bytes_of(path: Path | str) -> bytes | None:
    return Path(path).read_bytes() if Path(path).is_file() and not Path(path).is_symlink() else None


def _changes(path: str, before: list[str], now: list[str]) -> Iterator[Passage]:
    spans: list[list[int]] = []
    for kind, first, last, start, end in SequenceMatcher(None, before, now, autojunk=False).get_opcodes():
        if kind == "insert" and before:  # it takes a neighbour with it
            first, last, start, end = (first - 1, last, start - 1, end) if first else (0, 1, start, end + 1)
        if kind != "equal" and spans and first < spans[-1][1]:
            spans[-1][1::2] = last, end
        elif kind != "equal":
            spans.append([first, last, start, end])
    return (
        Passage(path, first + 1, tuple(now[start:end]), tuple(before[first:last])) for first, last, start, end in spans
    )
