"""Reads the export's large tables into NumPy columns."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress

import adbc_driver_manager as adbc
import adbc_driver_sqlite
import numpy as np
import pyarrow as pa

from nsys_tidy import schema
from nsys_tidy.database import Database, damaged
from nsys_tidy.schema import Source
from trace_tables.arrays import NONE, Array, factorize
from trace_tables.columns import NO_TIME, Labels, Table, concatenate, length
from trace_tables.progress import READING_EVENTS, Progress

_BLOCK_ROWS = 1 << 15  # enough to pay for a connection, and few enough to share out evenly
_TIMES = ("start", "end")
# CUPTI's ids have 32 bits, all set where there is none: narrowing makes that NONE.
_NARROW = ("deviceId", "contextId", "streamId", "correlationId", "eventId", "graphId", "returnValue", "eventType")

UNNAMED = "(unnamed)"


class Loader:
    """Loads tables of integers, and counts the names that the export lacks."""

    def __init__(self, database: Database, progress: Progress) -> None:
        self.database = database
        self.unnamed = 0
        self._progress = progress
        self._done, self._total = 0, max(sum(map(database.count, schema.EVENTS)), 1)
        self._ahead: dict[Source, list[Future[Table]]] = {}

    @contextmanager
    def reading_ahead(self, *sources: Source) -> Iterator[None]:
        """SQLite lets go of the interpreter, so every core can read blocks while this thread works on earlier ones."""
        pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        try:
            for source in sources:
                queries = self._queries(source, _BLOCK_ROWS)
                self._ahead[source] = [pool.submit(_read, self.database, source, query) for query in queries]
            yield
        finally:
            pool.shutdown(cancel_futures=True)

    def load(self, source: Source) -> Table:
        """Every integer column of the source. NULL, like an absent column, is NO_TIME for a time and else NONE."""
        return concatenate(list(self.blocks(source, _BLOCK_ROWS)))

    def blocks(self, source: Source, rows: int) -> Iterator[Table]:
        """As `load`, about so many rows at a time. There is at least one block."""
        if source in self._ahead:
            blocks = (future.result() for future in self._ahead.pop(source))
        else:
            blocks = (_read(self.database, source, query) for query in self._queries(source, rows))
        expected = self._done + self.database.count(source)
        for block in blocks:
            self._done += length(block)
            self._progress(READING_EVENTS, min(1, self._done / self._total))
            yield block
        if self._done != expected:
            raise damaged(self.database.name, f"{source.table} cannot be read to its end")

    def labels(self, string_ids: Array, rename: Callable[[str], str] = str) -> Labels:
        codes, found = factorize(string_ids)
        strings = self.database.strings(found)
        if len(strings) < len(found):
            self.unnamed += int(np.array([key not in strings for key in found])[codes].sum())
        return Labels(codes, [rename(strings.get(key, UNNAMED)) for key in found])

    def _queries(self, source: Source, rows: int) -> list[str | None]:
        """One for each block, by ranges of row ids. An empty table has one block, with no query."""
        if not (count := self.database.count(source)):
            return [None]
        present, nulls = self.database.columns(source), _nulls(source)
        values = ", ".join(
            f"ifnull([{name}], {null})" if name in present else str(null) for name, null in nulls.items()
        )
        ends = (self.database.query(f"SELECT {end}(rowid) FROM {source.table}").fetchone()[0] for end in ("min", "max"))
        first, last = (end or 0 for end in ends)
        step = max(rows * (last - first + 1) // count, 1)  # there are holes where rows were deleted
        bounds = ((low, min(low + step - 1, last)) for low in range(first, max(first, last) + 1, step))
        return [f"SELECT {values} FROM {source.table} WHERE rowid BETWEEN {low} AND {high}" for low, high in bounds]


def _nulls(source: Source) -> dict[str, int]:
    return {column: NO_TIME if column in _TIMES else NONE for column in source.columns if column != "text"}


def _read(database: Database, source: Source, query: str | None) -> Table:
    """With ADBC, which is twice as fast as Python's sqlite3."""
    types: dict[str, type] = {column: np.int32 if column in _NARROW else np.int64 for column in _nulls(source)}
    if query is None:
        return {column: np.empty(0, kind) for column, kind in types.items()}
    with (
        suppress(adbc.Error, pa.ArrowException, OSError, UnicodeDecodeError),
        adbc_driver_sqlite.connect(database.uri) as file,
        adbc.AdbcConnection(file) as connection,
        adbc.AdbcStatement(connection) as statement,
    ):
        statement.set_options(**{"adbc.sqlite.query.batch_rows": str(_BLOCK_ROWS)})
        statement.set_sql_query(query)
        with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as batches:
            if set(batches.schema.types) == {pa.int64()}:
                parts = [_plain(batch, types) for batch in batches] or [_read(database, source, None)]
                return concatenate(parts) if len(parts) > 1 else parts[0]
    raise damaged(database.name, f"{source.table} has a broken page, or a value that is no integer")


def _plain(batch: pa.RecordBatch, types: dict[str, type]) -> Table:
    columns = map(np.from_dlpack, batch.columns)
    return {name: column.astype(kind) for (name, kind), column in zip(types.items(), columns, strict=True)}
