"""Reads whatever names a trace: a file of either profiler, saved tables, or a folder with one of those a rank."""

import multiprocessing
import os
import re
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from gapline.base.errors import GaplineError
from gapline.store import table_files
from gapline.store.recording import TRACE
from kineto_tidy import document
from trace_tables import job, ranks
from trace_tables.columns import Tables
from trace_tables.errors import TraceError
from trace_tables.events import Fault
from trace_tables.progress import Progress, silent

_MOST_WORKERS = 16
_RANK_FOLDER = re.compile(r"rank-\d+")
_RANK_IN_NAME = re.compile(r"rank[-_]?(\d{1,7})(?!\d)", re.IGNORECASE)
_KINDS = {
    "reports": r".*\.(nsys-rep|qdrep)",
    "exports": r"(?!tables\.).*\.sqlite(\.xz)?",
    "torch": r".*\.trace\.json.*",
}


def read(trace: Path, progress: Progress = silent) -> Tables:
    try:
        paths, left_out = members(trace)
        parts = _parse_all(paths, progress)
        faults = [Fault("other_traces", amount=len(left_out), noun="file", detail=path.name) for path in left_out[:1]]
        if len(paths) > 1 or paths != [trace]:
            progress("Joining ranks", None)
            faults += ranks.number([(str(path), _rank_in_name(path, trace), part) for path, part in parts])
        return job.join([part for _, part in parts], faults)
    except TraceError as error:
        raise GaplineError(str(error)) from None
    except (MemoryError, BrokenProcessPool):
        raise GaplineError(
            f"{trace} does not fit in memory. Use a larger machine, or record a shorter run: "
            "`nsys export --times` cuts a part out of a report."
        ) from None


def members(trace: Path) -> tuple[list[Path], list[Path]]:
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
        if kind := named or (document.is_trace(path) and "torch"):
            kinds[kind].append(path)
    if not kinds:
        saved = [path for path in entries if table_files.holds_parquet(path)]
        return [folder] if table_files.holds_parquet(folder) else saved, []
    # Files of different kinds are different captures, or one capture twice.
    chosen = kinds.pop(max(_KINDS, key=lambda kind: len(kinds[kind])))
    return chosen, [path for paths in kinds.values() for path in paths]


def _natural_order(path: Path) -> list[str]:
    return [part.zfill(30) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]


def _rank_in_name(path: Path, folder: Path) -> int | None:
    match = _RANK_IN_NAME.search(str(path.relative_to(folder)))
    return int(match[1]) if match else None


def _parse(path: Path, progress: Progress = silent) -> list[Tables]:
    if table_files.holds_parquet(path):
        return [table_files.read_plain(path)]
    if document.head(path):
        from kineto_tidy.tidy import tidy as tidy_kineto

        return tidy_kineto(path, progress)
    from nsys_tidy.tidy import tidy

    return [tidy(path, progress)]


def _parse_all(paths: list[Path], progress: Progress) -> list[tuple[Path, Tables]]:
    workers = min(len(paths), len(os.sched_getaffinity(0)), _MOST_WORKERS)
    if workers == 1 or multiprocessing.current_process().daemon:
        return [(path, part) for path in paths for part in _parse(path, progress)]
    parts = []
    # A forked worker, unlike a spawned one, does not run the caller's script again.
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
        for done, (path, tables) in enumerate(zip(paths, pool.map(_parse, paths), strict=True), 1):
            parts += [(path, part) for part in tables]
            progress("Reading ranks", done / len(paths))
    return parts
