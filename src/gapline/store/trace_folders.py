"""Which traces a folder holds, among all else that profilers, servers, browsers and Windows leave in it."""

import os
import re
from collections import defaultdict
from pathlib import Path

from gapline.base.errors import GaplineError
from gapline.store import formats, table_files
from gapline.store.recording import MANIFEST, TRACE
from trace_tables.opening import opening, other_profiler

_RANK_FOLDER = re.compile(r"rank[-_]?\d+")
# Hidden files, a report's own timeline, Windows's mark of a download, and downloads and copies that are not whole.
_NO_TRACE = re.compile(r"\..*|timeline\.json\.gz|.*(Zone\.Identifier|\.(crdownload|download|part|partial|tmp|bak)|~)")
_JAX_RUNS = "plugins/profile"
_REPEATING = re.compile(r"perfetto_trace\.json\.gz|merged[-_.].*")  # JAX's for a viewer, and SGLang's of all ranks
_ORIGINALS = (".nsys-rep", ".pb")  # an export, or a viewer's JSON, may be of an older run or cut short


def traces_in(trace: Path) -> tuple[list[Path], list[Path]]:
    """The traces to join, and those of other captures that a folder holds beside them."""
    if not os.path.isdir(trace):  # noqa: PTH112 (it raises nothing where a folder is closed to the user)
        return [trace], []
    try:
        found, left_out = _in_folder(trace)
        if not found:
            raise GaplineError(_why_none(trace))
    except OSError as error:
        raise GaplineError(f"Cannot read {error.filename}: {error.strerror}.") from None
    return found, left_out


def holds_traces(folder: Path) -> bool:
    """Whether it is a job's folder, and not one of recordings, whose traces have manifests beside them."""
    found = _in_folder(folder)[0]
    return bool(found) and not any((path.parent / MANIFEST).exists() for path in found)


def is_a_job(trace: Path) -> bool:
    """Whether it is a folder for the traces of ranks, and not one trace, which may be a folder too."""
    return traces_in(trace)[0] not in ([trace], [trace / TRACE])


def _entries(folder: Path) -> list[Path]:
    return sorted((path for path in folder.iterdir() if not _NO_TRACE.fullmatch(path.name)), key=_natural_order)


def _in_folder(folder: Path) -> tuple[list[Path], list[Path]]:
    if (folder / TRACE).exists():
        return [folder / TRACE], []
    if (folder / _JAX_RUNS).is_dir() and (runs := [*filter(Path.is_dir, _entries(folder / _JAX_RUNS))]):
        return _in_folder(runs[-1])[0], runs[:-1]  # each is named for its time
    entries = _entries(folder)
    of_ranks = [_in_folder(path)[0] for path in entries if _RANK_FOLDER.fullmatch(path.name) and path.is_dir()]
    if any(of_ranks):
        return [path for paths in of_ranks for path in paths], []
    kinds = defaultdict(list)
    for path in filter(Path.is_file, entries):
        if parser := formats.claimed_by(path):
            kinds[parser, _unpacked(path).suffix].append(path)
    if not kinds:
        saved = [path for path in entries if table_files.holds_parquet(path)]
        return [folder] if table_files.holds_parquet(folder) else saved, []
    captures = {kind: _each_once(paths) for kind, paths in kinds.items()}
    chosen = captures.pop(max(captures, key=lambda kind: (len(captures[kind]), kind[1] in _ORIGINALS)))
    stems = {path.name.partition(".")[0] for path in chosen}
    others = (path for paths in captures.values() for path in paths)
    return chosen, [
        path for path in others if path.name.partition(".")[0] not in stems and not _REPEATING.match(path.name)
    ]


def _unpacked(path: Path) -> Path:
    return path.with_suffix("") if path.suffix in (".gz", ".xz") else path


def _each_once(paths: list[Path]) -> list[Path]:
    """A file may lie beside its packed form, or beside one that repeats it."""
    own = [path for path in paths if not _REPEATING.fullmatch(path.name)] or paths
    return list({_unpacked(path): path for path in own}.values())


def _why_none(folder: Path) -> str:
    entries = _entries(folder)
    for path in entries:
        if other := other_profiler(opening(path)):
            return f"{path} is {other}"
    if below := [path for path in entries if path.is_dir() and _in_folder(path)[0]]:
        return f"{folder} has no trace of its own. Name one of the folders in it that do, such as {below[-1]}."
    return f"{folder} is a folder with no trace in it. Name a trace, or a folder with one a rank."


def _natural_order(path: Path) -> list[str]:
    return [part.zfill(30) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]
