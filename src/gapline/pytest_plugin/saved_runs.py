"""The folder of saved runs: COUNTER_NAME for each run, and in that a folder of saved tables for each test."""

import hashlib
import re
from datetime import datetime
from pathlib import Path

from gapline.base import git
from gapline.base.errors import GaplineError

_RUN = re.compile(r"(\d{4,})_(.+)", re.DOTALL)
_LONGEST_NAME = 80


def _runs(storage: Path) -> list[tuple[int, str, Path]]:
    """Oldest first."""
    found = ((_RUN.fullmatch(path.name), path) for path in storage.glob("*/"))
    return sorted((int(match[1]), match[2], path) for match, path in found if match)


def find(storage: Path, wanted: str) -> Path:
    """The latest run that has this counter or name, or with no words the latest of all."""
    runs = _runs(storage)
    for counter, name, path in reversed(runs):
        if wanted in ("", name, path.name) or (wanted.isdecimal() and int(wanted) == counter):
            return path
    if not runs:
        raise GaplineError(f"{storage} has no saved run to compare with. Save one with --gapline-save=NAME.")
    raise GaplineError(f"{storage} has no saved run {wanted!r}. There are: {', '.join(run[2].name for run in runs)}.")


def next_run(storage: Path, name: str) -> Path:
    if not re.fullmatch(r"[\w.+-]{1,100}", name):
        raise GaplineError(f"A run cannot be saved as {name!r}. Use letters, digits, '_', '.', '+' and '-'.")
    return storage / f"{max((run[0] for run in _runs(storage)), default=0) + 1:04}_{name}"


def automatic_name() -> str:
    try:
        commit = git.commit_of("HEAD")[:10]
    except GaplineError:
        commit = "unversioned"
    return f"{commit}_{datetime.now():%Y%m%d_%H%M%S}"


def of_test(run: Path, node_id: str) -> Path:
    """Its parameters may hold anything, so only the hash tells their values."""
    readable = re.sub(r"[^\w.]+", "-", node_id.partition("[")[0], flags=re.ASCII)[-_LONGEST_NAME:].strip(".-")
    return run / f"{readable}-{hashlib.sha256(node_id.encode(errors='replace')).hexdigest()[:8]}"
