"""Reads the export's large tables into NumPy columns."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from nsys_tidy import pages, schema
from nsys_tidy.database import Database, damaged
from nsys_tidy.schema import Source
from trace_tables.arrays import NONE, Array, factorize
from trace_tables.columns import NO_TIME, Labels, Table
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
        count, present = self._shapes[source]
        wanted = [column for column in source.columns if column != "text"]
        table: Table = {column: np.empty(count, np.int32 if column in _NARROW else np.int64) for column in wanted}
        for column in set(wanted) - set(present):
            table[column][:] = _null(column)
        present = [column for column in wanted if column in present]
        if count and present:
            self._fill(table, source, present)
        return table

    def labels(self, string_ids: Array, rename: Callable[[str], str] = str) -> Labels:
        codes, found = factorize(string_ids)
        strings = self.database.strings(found)
        if len(strings) < len(found):
            self.unnamed += int(np.array([key not in strings for key in found])[codes].sum())
        return Labels(codes, [rename(strings.get(key, UNNAMED)) for key in found])

    def _fill(self, table: Table, source: Source, columns: list[str]) -> None:
        nulls = {column: _null(column) for column in columns}
        if stored := self._stored[source]:
            with suppress(pages.NotPlain):
                if self._copy(pages.batches(stored, nulls), table):
                    return
        from nsys_tidy import queries

        if not self._copy(queries.batches(self.database, source.table, nulls), table):
            raise damaged(self.database.name, f"{source.table} cannot be read to its end")

    def _copy(self, batches: Iterator[dict[str, Array]], table: Table) -> bool:
        """Whether the batches filled the table exactly."""
        count, filled = len(next(iter(table.values()))), 0
        for batch in batches:
            rows = slice(filled, filled + len(next(iter(batch.values()))))
            filled = rows.stop
            if filled > count or self._abandoned:
                return False
            for column, values in batch.items():
                table[column][rows] = values
            self._done += rows.stop - rows.start
            self._progress("Reading events", min(1, self._done / self._total))
        return filled == count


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
