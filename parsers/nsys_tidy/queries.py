"""Reads integer columns through SQLite, with ADBC: the way for tables whose pages cannot be decoded directly."""

from collections.abc import Iterator

import adbc_driver_manager as adbc
import adbc_driver_sqlite
import numpy as np
import pyarrow as pa

from nsys_tidy.database import Database, damaged, quoted
from trace_tables.arrays import Array

_BATCH_ROWS = 1 << 13


def batches(database: Database, table: str, nulls: dict[str, int], first: int = 0) -> Iterator[dict[str, Array]]:
    """The columns named in `nulls`, which gives the value that stands for NULL in each, from row `first` on."""
    try:
        with (
            adbc_driver_sqlite.connect(database.uri) as file,
            adbc.AdbcConnection(file) as connection,
            adbc.AdbcStatement(connection) as statement,
        ):
            statement.set_options(**{"adbc.sqlite.query.batch_rows": str(_BATCH_ROWS)})
            statement.set_sql_query(f"SELECT {quoted(nulls)} FROM {table} NOT INDEXED LIMIT -1 OFFSET {first}")
            with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as reader:
                for batch in reader:
                    columns = dict(zip(nulls, batch.columns, strict=True))
                    if wrong := [name for name, values in columns.items() if values.type != pa.int64()]:
                        raise damaged(database.name, f"{table}.{wrong[0]} holds a value that is no integer")
                    yield {name: _integers(values, nulls[name]) for name, values in columns.items()}
    except (adbc.Error, pa.ArrowException, OSError, UnicodeDecodeError):
        raise damaged(database.name, f"{table} has a broken page, or a value that is no integer") from None


def _integers(values: pa.Array, null: int) -> Array:
    # By way of the buffers, because Arrow's own conversions import pandas.
    validity, data = values.buffers()
    integers = np.frombuffer(data, np.int64, len(values))
    if not values.null_count:
        return integers
    return np.where(
        np.unpackbits(np.frombuffer(validity, np.uint8), count=len(values), bitorder="little"), integers, null
    )
