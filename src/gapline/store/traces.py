"""Reads whatever names a trace: a file of any profiler, saved tables, or a folder with one of those a rank."""

from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, contextmanager
from pathlib import Path

from gapline.base.errors import GaplineError
from gapline.base.parallel import forked_map
from gapline.store import formats, table_files
from gapline.store.trace_folders import traces_in
from trace_tables import captures, job
from trace_tables.arrays import NONE
from trace_tables.assemble import assemble
from trace_tables.captures import Capture
from trace_tables.columns import Tables
from trace_tables.errors import EmptyTrace, TraceError
from trace_tables.events import Fault
from trace_tables.parts import Parts
from trace_tables.progress import Progress, silent
from trace_tables.spill import Scratch, Spill

# Calls and GPU operations. An export with more is worked through in parts, and a part has about so many,
# which keeps the peak near 500 MB.
MOST_ROWS_AT_ONCE, ROWS_A_PART = 2_500_000, 1_000_000


def read(trace: Path, progress: Progress = silent) -> Tables:
    with _explained(trace):
        paths, left_out = traces_in(trace)
        if paths == [trace]:
            return job.join([each.tables for each in _parse(trace, "", progress)])
        parsed = []
        for done, own in enumerate(forked_map(_parse_member, [(path, trace) for path in paths]), 1):
            parsed += own
            progress("Reading ranks", done / len(paths))
        if not parsed:
            raise TraceError(f"{trace} holds only traces in which nothing was recorded.")
        progress("Joining ranks", None)
        others = [Fault("other_traces", NONE, len(left_out), "file", repr(path.name)) for path in left_out[:1]]
        return captures.join(parsed, others)


@contextmanager
def open_long(trace: Path, progress: Progress = silent) -> Iterator[Tables | Parts]:
    """As `read`, but a long export of nsys is left on disk, to be had in parts."""
    (path, *others), left_out = traces_in(trace)
    with _explained(trace), closing(Scratch()) as scratch:
        is_of_a_job = others or left_out or captures.rank_in(str(path.relative_to(trace))) is not None
        if is_of_a_job or table_files.holds_parquet(path) or formats.parser_of(path) != formats.NSYS:
            yield read(trace, progress)
            return
        from nsys_tidy import tidy

        spill = Spill(scratch, MOST_ROWS_AT_ONCE, ROWS_A_PART)
        events = tidy.events_of(path, progress, spill)
        source = Parts(spill, events) if spill.starts else job.join([assemble(events, progress)])
        del events
        yield source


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


def _parse(path: Path, name: str, progress: Progress) -> list[Capture]:
    if table_files.holds_parquet(path):
        return [Capture(str(path), name, table_files.read_plain(path))]
    return [Capture.of(events, name, progress) for events in formats.read(path, progress)]


def _parse_member(member: tuple[Path, Path]) -> list[Capture]:
    path, folder = member
    try:
        return _parse(path, str(path.relative_to(folder)), silent)
    except EmptyTrace:
        return []
