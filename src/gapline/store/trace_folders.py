"""Which traces a folder holds."""

import os
import re
from collections import defaultdict
from pathlib import Path

from gapline.base.errors import GaplineError
from gapline.store import table_files
from gapline.store.recording import MANIFEST, TRACE
from kineto_tidy import document

_OWN_TIMELINE = "timeline.json.gz"  # a report's, which may lie beside the traces
_RANK_FOLDER = re.compile(r"rank-\d+")
_KINDS = {
    "reports": r".*\.(nsys-rep|qdrep)",
    "exports": r"(?!tables\.).*\.sqlite(\.xz)?",
    "torch": r".*\.trace\.json.*",
}


def traces_in(trace: Path) -> tuple[list[Path], list[Path]]:
    """The traces to join, and those that a folder holds beside them, of another kind."""
    if not os.path.isdir(trace):  # noqa: PTH112 (it raises nothing where a folder is closed to the user)
        return [trace], []
    try:
        found, left_out = _in_folder(trace)
    except OSError as error:
        raise GaplineError(f"Cannot read {error.filename}: {error.strerror}.") from None
    if not found:
        raise GaplineError(f"{trace} is a folder with no trace in it. Name a trace, or a folder with one a rank.")
    return found, left_out


def holds_traces(folder: Path) -> bool:
    """Whether it is a job's folder, and not one of recordings, whose traces have manifests beside them."""
    found = _in_folder(folder)[0]
    return bool(found) and not any((path.parent / MANIFEST).exists() for path in found)


def is_a_job(trace: Path) -> bool:
    """Whether it is a folder for the traces of ranks, and not one trace, which may be a folder too."""
    return traces_in(trace)[0] not in ([trace], [trace / TRACE])


def _in_folder(folder: Path) -> tuple[list[Path], list[Path]]:
    if (folder / TRACE).exists():
        return [folder / TRACE], []
    entries = sorted((path for path in folder.iterdir() if not path.name.startswith(".")), key=_natural_order)
    of_ranks = [_in_folder(path)[0] for path in entries if _RANK_FOLDER.fullmatch(path.name) and path.is_dir()]
    if any(of_ranks):
        return [path for paths in of_ranks for path in paths], []
    kinds = defaultdict(list)
    for path in filter(Path.is_file, entries):
        named = next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, path.name)), None)
        if kind := named or (path.name != _OWN_TIMELINE and document.is_trace(path) and "torch"):
            kinds[kind].append(path)
    if not kinds:
        saved = [path for path in entries if table_files.holds_parquet(path)]
        return [folder] if table_files.holds_parquet(folder) else saved, []
    # Files of different kinds are different captures, or one capture twice.
    chosen = kinds.pop(max(_KINDS, key=lambda kind: len(kinds[kind])))
    return chosen, [path for paths in kinds.values() for path in paths]


def _natural_order(path: Path) -> list[str]:
    return [part.zfill(30) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]
