"""The tidy tables on disk: Parquet, CSV or SQLite. A folder gets all of them, or stays as it was."""

import operator
import os
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gapline.base.errors import GaplineError
from gapline.base.text import spreadsheet
from gapline.trace.model import TABLES
from trace_tables import schema
from trace_tables.columns import Labels, Table, Tables
from trace_tables.scratch import private_folder

FORMATS = ("parquet", "csv", "sqlite")
FORMAT_VERSION = 1
_VERSION_KEY = b"gapline_tables"
_AGAIN = "Make it again with `gapline tables`."
_BATCH_ROWS = 1 << 16  # that are Python objects at once, on their way into SQLite


def _file_names(format: str) -> list[str]:
    return ["tables.sqlite"] if format == "sqlite" else [f"{table}.{format}" for table in TABLES]


def check(folder: Path, format: str, trace: Path | None = None) -> None:
    """Refuses, before any work is done, what could not be written or would overwrite the trace."""
    if format not in FORMATS:
        raise GaplineError(f"There is no format {format!r}. Choose {', '.join(FORMATS[:-1])} or {FORMATS[-1]}.")
    with suppress(OSError):  # writing will name the cause
        if folder.exists() and not folder.is_dir():
            raise GaplineError(f"{folder} is a file. Name a folder for the tables.")
        for target in (folder / name for name in _file_names(format)):
            if target.is_dir():
                raise GaplineError(f"{target} is a folder, where a table must go. Name another folder for the tables.")
            if trace and target.exists() and target.samefile(trace):
                raise GaplineError(f"{target} is the trace itself. Name another folder for the tables.")


def to_arrow(table: Table) -> pa.Table:
    return pa.Table.from_arrays(list(map(_arrow_array, table.values())), list(table))


def _arrow_array(column: Any) -> pa.Array:
    """By way of the buffers: `pa.array` imports pandas, which would make `gapline tables` a quarter slower."""
    if isinstance(column, Labels):
        column = column.canonical()
        texts = [name.encode() for name in column.names]
        buffers = np.cumsum([0, *map(len, texts)]), b"".join(texts)
        names = pa.Array.from_buffers(pa.large_string(), len(texts), [None, *map(pa.py_buffer, buffers)])
        return pa.DictionaryArray.from_arrays(_arrow_array(column.codes.astype(np.int32)), names, safe=False)
    values = np.packbits(column, bitorder="little") if column.dtype == bool else np.ascontiguousarray(column)
    return pa.Array.from_buffers(pa.from_numpy_dtype(column.dtype), len(column), [None, pa.py_buffer(values)])


def write(parts: Iterable[dict[str, pa.Table]], folder: Path, format: str) -> None:
    """Each part has the next rows of some of the tables."""
    created: list[Path] = []
    try:
        created = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        with private_folder(folder) as scratch:
            if format == "sqlite":
                _write_sqlite(parts, Path(scratch, "tables.sqlite"))
            else:
                _write_each(parts, Path(scratch), format)
            for name in _file_names(format):
                Path(scratch, name).replace(folder / name)
        created = []
    except (OSError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise GaplineError(f"Cannot write to {folder}: {cause}. Choose another folder, or make room.") from None
    finally:
        for path in created:
            with suppress(OSError):
                path.rmdir()


def _write_each(parts: Iterable[dict[str, pa.Table]], folder: Path, format: str) -> None:
    opened = _csv_file if format == "csv" else _parquet_file
    writers: dict[str, Callable[[pa.Table], None]] = {}
    with ExitStack() as files, ThreadPoolExecutor(3) as pool:
        writing: Iterable[object] = ()
        for tables in parts:  # the next is made while the last is written
            list(writing)
            for name in tables.keys() - writers.keys():
                writers[name] = files.enter_context(opened(folder / f"{name}.{format}", tables[name].schema))
            largest_first = sorted(tables, key=lambda name: -tables[name].nbytes)
            writing = pool.map(operator.call, map(writers.__getitem__, largest_first), map(tables.pop, largest_first))
        list(writing)


@contextmanager
def _parquet_file(path: Path, fields: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    import pyarrow.parquet as pq  # which a report can do without

    with (
        path.open("wb") as file,
        pq.ParquetWriter(
            file,
            fields.with_metadata({_VERSION_KEY: str(FORMAT_VERSION)}),
            use_dictionary=[field.name for field in fields if pa.types.is_dictionary(field.type)],
            column_encoding={field.name: "DELTA_BINARY_PACKED" for field in fields if pa.types.is_integer(field.type)},
            write_statistics=["start_ns", "end_ns"],
        ) as writer,
    ):
        yield writer.write_table


@contextmanager
def _csv_file(path: Path, fields: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    import pyarrow.csv

    def append(table: pa.Table) -> None:
        for place, field in enumerate(fields):
            if pa.types.is_dictionary(field.type):
                column = table[place].combine_chunks()
                safe = pa.array(map(spreadsheet, column.dictionary.to_pylist()), pa.large_string())
                table = table.set_column(place, field.name, pa.DictionaryArray.from_arrays(column.indices, safe))
        pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=not file.tell()))

    with path.open("wb") as file:
        yield append


def _write_sqlite(parts: Iterable[dict[str, pa.Table]], path: Path) -> None:
    """Each row's rowid is its row number, so `call`, `range_id` and `parent` join to it."""
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA user_version = {FORMAT_VERSION}")
        written = Counter[str]()
        for name, table in (each for tables in parts for each in tables.items()):
            declared = (f'"{field.name}" {_sql_type(field.type)}' for field in table.schema)
            database.execute(f"CREATE TABLE IF NOT EXISTS {name} ({', '.join(declared)})")
            names = ", ".join(f'"{column}"' for column in table.column_names)
            insert = f"INSERT INTO {name} (rowid, {names}) VALUES (?{', ?' * table.num_columns})"
            for first in range(0, table.num_rows, _BATCH_ROWS):
                columns = map(_values, table.slice(first, _BATCH_ROWS).columns)
                database.executemany(insert, zip(count(written[name] + first), *columns, strict=False))
            written[name] += table.num_rows
        database.commit()


def _sql_type(kind: pa.DataType) -> str:
    return "INTEGER" if pa.types.is_integer(kind) or pa.types.is_boolean(kind) else "TEXT"


def _values(column: pa.ChunkedArray) -> list[object]:
    return column.to_numpy().tolist()


def holds_parquet(folder: Path) -> bool:
    return os.path.isfile(folder / "kernels.parquet")  # noqa: PTH113 (it raises nothing)


def read_plain(folder: Path) -> Tables:
    """The parsers' tables, as NumPy columns."""
    tables = {name: schema.empty(columns) for name, columns in schema.COLUMNS.items()}
    for name, saved in read_parquet(folder):
        for column in schema.COLUMNS.get(name, ()) if saved.num_rows else ():
            try:
                present = column in saved.column_names
                tables[name][column] = _plain(saved[column]) if present else schema.unknown(column, saved.num_rows)
            except (pa.ArrowException, TypeError):
                raise GaplineError(f"The column {column} of {folder / name}.parquet was changed. {_AGAIN}") from None
    return tables


def _plain(column: pa.ChunkedArray) -> Any:
    values = column.combine_chunks()
    if values.null_count:
        raise TypeError("gapline's tables hold no nulls")
    if pa.types.is_dictionary(values.type):
        return Labels(values.indices.to_numpy(), values.dictionary.to_pylist())
    return values.to_numpy(zero_copy_only=False)


def read_parquet(folder: Path) -> Iterator[tuple[str, pa.Table]]:
    """The tables one by one, less those that were added to the format after these were saved."""
    import pyarrow.parquet as pq

    for name in TABLES:
        path, columns = folder / f"{name}.parquet", schema.ALWAYS_STORED.get(name, [])
        if not columns and not path.exists():
            continue
        try:
            with path.open("rb") as file:
                table = pq.ParquetFile(file).read()
        except (OSError, pa.ArrowException) as error:
            cause = getattr(error, "strerror", None) or "it is not a whole Parquet file"
            raise GaplineError(f"Cannot read {path}: {cause}. Make it with `gapline tables`.") from None
        version = (table.schema.metadata or {}).get(_VERSION_KEY)
        if version != str(FORMAT_VERSION).encode() or not set(columns) <= set(table.column_names):
            raise GaplineError(f"{path} is not from this version of gapline. {_AGAIN}")
        yield name, table
