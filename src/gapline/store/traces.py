"""Reads whatever names a trace: a file of either profiler, saved tables, or a folder with one of those a rank."""

import re
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, contextmanager
from pathlib import Path

from gapline.base.errors import GaplineError
from gapline.base.parallel import forked_map
from gapline.store import table_files
from gapline.store.trace_folders import traces_in
from kineto_tidy import document
from trace_tables import job, ranks
from trace_tables.assemble import assemble
from trace_tables.columns import Tables
from trace_tables.errors import TraceError
from trace_tables.events import Fault
from trace_tables.parts import Parts
from trace_tables.progress import Progress, silent
from trace_tables.spill import Scratch, Spill

_RANK_IN_NAME = re.compile(r"rank[-_]?(\d{1,7})(?!\d)", re.IGNORECASE)


# Calls and GPU operations. An export with more is worked through in parts, and a part has about so many.
MOST_ROWS_AT_ONCE, ROWS_A_PART = 2_500_000, 1_000_000


def read(trace: Path, progress: Progress = silent) -> Tables:
    with _explained(trace):
        paths, left_out = traces_in(trace)
        parts = _parse_all(paths, progress)
        faults = [
            Fault("other_traces", amount=len(left_out), noun="file", detail=repr(path.name)) for path in left_out[:1]
        ]
        if paths != [trace]:
            progress("Joining ranks", None)
            faults += ranks.number([(str(path), _rank_in_name(path, trace), part) for path, part in parts])
        return job.join([part for _, part in parts], faults)


@contextmanager
def open_long(trace: Path, progress: Progress = silent) -> Iterator[Tables | Parts]:
    """As `read`, but a long export of nsys is left on disk, to be had in parts."""
    (path, *others), left_out = traces_in(trace)
    with _explained(trace), closing(Scratch()) as scratch:
        if others or left_out or _rank_in_name(path, trace) is not None or not _is_of_nsys(path):
            yield read(trace, progress)
            return
        from nsys_tidy import tidy

        spill = Spill(scratch, MOST_ROWS_AT_ONCE, ROWS_A_PART)
        events = tidy.read(path, progress, spill)
        source = Parts(spill, events) if spill.starts else job.join([assemble(events, progress)])
        del events
        yield source


def _is_of_nsys(path: Path) -> bool:
    return not (table_files.holds_parquet(path) or document.head(path))


@contextmanager
def _explained(trace: Path) -> Iterator[None]:
    try:
        yield
    except TraceError as error:
        raise GaplineError(str(error)) from None
    except (MemoryError, BrokenProcessPool):
        raise GaplineError(
            f"{trace} does not fit in memory. Use a larger machine, or record a shorter run: "
            "`nsys export --times` cuts a part out of a report."
        ) from None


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
    if len(paths) == 1:
        return [(paths[0], part) for part in _parse(paths[0], progress)]
    parts = []
    for done, (path, tables) in enumerate(zip(paths, forked_map(_parse, paths), strict=True), 1):
        parts += [(path, part) for part in tables]
        progress("Reading ranks", done / len(paths))
    return parts
