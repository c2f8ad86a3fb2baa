"""Reads the export's large tables into NumPy columns."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from nsys_tidy import pages, schema
from nsys_tidy.database import Database, damaged
from nsys_tidy.schema import Source
from trace_tables.arrays import NONE, Array, factorize
from trace_tables.columns import NO_TIME, Labels, Table, length, select
from trace_tables.errors import TraceError
from trace_tables.progress import Progress

_TIMES = ("start", "end")
# CUPTI's ids have 32 bits, all set where there is none: narrowing makes that NONE.
_NARROW = ("deviceId", "contextId", "streamId", "correlationId", "eventId", "graphId", "returnValue", "eventType")

UNNAMED = "(unnamed)"


class Loader:
    """Loads tables of integers, from any thread, and counts the names that the export lacks."""

    def __init__(self, database: Database, progress: Progress) -> None:
        self.database = database
        self.unnamed = 0
        self._progress = progress
        self._shapes = {source: (database.count(source), database.columns(source)) for source in schema.EVENTS}
        self._stored = {source: _stored(database, source.table) for source in schema.EVENTS if database.count(source)}
        self._total = sum(count for count, _ in self._shapes.values())
        self._done = 0
        self._abandoned = False

    @contextmanager
    def abandoning_on_error(self) -> Iterator[None]:
        """After an error or Ctrl-C in the block, loads on other threads stop at once."""
        try:
            yield
        except BaseException:
            self._abandoned = True
            raise

    def load(self, source: Source) -> Table:
        """Every integer column of the source. NULL, like an absent column, is NO_TIME for a time and else NONE."""
        (table,) = self.blocks(source, max(self._shapes[source][0], 1))
        return table

    def blocks(self, source: Source, rows: int) -> Iterator[Table]:
        """As `load`, so many rows at a time. There is at least one block."""
        count, present = self._shapes[source]
        wanted = [column for column in source.columns if column != "text"]
        nulls = {column: _null(column) for column in wanted if column in present}
        batches, batch = self._batches(source, nulls) if count and nulls else iter(()), Table()
        for first in range(0, max(count, 1), rows):
            size, filled = min(rows, count - first), 0
            table = {column: np.empty(size, np.int32 if column in _NARROW else np.int64) for column in wanted}
            for column in set(wanted) - set(nulls):
                table[column][:] = _null(column)
            while nulls and filled < size:
                if not (batch := batch or next(batches, {})) or self._abandoned:
                    raise self._unreadable(source)
                taken = min(length(batch), size - filled)
                for column, values in batch.items():
                    table[column][filled : filled + taken] = values[:taken]
                batch = select(batch, slice(taken, None)) if taken < length(batch) else {}
                filled, self._done = filled + taken, self._done + taken
                self._progress("Reading events", min(1, self._done / self._total))
            yield table
        if batch or next(batches, {}):
            raise self._unreadable(source)

    def labels(self, string_ids: Array, rename: Callable[[str], str] = str) -> Labels:
        codes, found = factorize(string_ids)
        strings = self.database.strings(found)
        if len(strings) < len(found):
            self.unnamed += int(np.array([key not in strings for key in found])[codes].sum())
        return Labels(codes, [rename(strings.get(key, UNNAMED)) for key in found])

    def _batches(self, source: Source, nulls: dict[str, int]) -> Iterator[Table]:
        """SQLite takes over at the first row whose page cannot be decoded."""
        given = 0
        if stored := self._stored[source]:
            with suppress(pages.NotPlain):
                for batch in pages.batches(stored, nulls):
                    given += length(batch)
                    yield batch
                return
        from nsys_tidy import queries

        yield from queries.batches(self.database, source.table, nulls, given)

    def _unreadable(self, source: Source) -> TraceError:
        return damaged(self.database.name, f"{source.table} cannot be read to its end")


def _null(column: str) -> int:
    return NO_TIME if column in _TIMES else NONE


def _stored(database: Database, table: str) -> pages.StoredTable | None:
    """Where the table lies in the file, unless it has a key or a computed column, which records do not hold."""
    columns = database.query("SELECT lower(name), pk OR hidden FROM pragma_table_xinfo(?)", table).fetchall()
    if any(special for _, special in columns):
        return None
    (root,) = database.query("SELECT rootpage FROM sqlite_master WHERE type = 'table' AND name = ?", table).fetchone()
    (page_bytes,) = database.query("PRAGMA page_size").fetchone()
    return pages.StoredTable(database.path, page_bytes, root, [name for name, _ in columns])
