"""A trace's tidy tables: read them, save them and load them again."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from gapline.base.progress import on_terminal
from gapline.store import table_files, traces
from gapline.trace.model import Trace as Trace
from gapline.trace.model import with_derived
from trace_tables.arrow import to_arrow
from trace_tables.columns import Tables, writable
from trace_tables.progress import Progress

if TYPE_CHECKING:
    import pandas as pd

StrPath = str | os.PathLike[str]


def read(trace: StrPath, *, progress: bool = True) -> Trace:
    """The tidy tables of a trace, or of a folder with one a rank. A long read shows progress on a terminal."""
    with on_terminal(progress) as show:
        tables = _parse(trace, show)
    return Trace.of({name: {column: writable(table[column]) for column in table} for name, table in tables.items()})


def view(trace: StrPath) -> Trace:
    """As `read`, in less memory: the tables may not be written to."""
    with on_terminal() as show:
        return Trace.of(_parse(trace, show))


def convert(trace: StrPath, folder: StrPath, format: str = "parquet") -> dict[str, pa.Table]:
    """Reads and saves with no DataFrame in between, which spares the import of pandas."""
    table_files.check(Path(folder), format, Path(trace))
    with on_terminal() as show:
        tables = {name: to_arrow(table) for name, table in _parse(trace, show).items()}
        table_files.write(tables, Path(folder), format, show)
    return tables


def save(trace: Trace, folder: StrPath, format: str = "parquet") -> None:
    """Writes TABLE.parquet or TABLE.csv for each table, or one tables.sqlite."""
    table_files.check(Path(folder), format)
    table_files.write({name: _arrow(trace[name]) for name in trace}, Path(folder), format)


def load(folder: StrPath) -> Trace:
    """The tables that were saved in `folder` as Parquet."""
    return Trace(**{name: _frame(table) for name, table in table_files.read_parquet(Path(folder))})


def _parse(trace: StrPath, progress: Progress) -> Tables:
    return with_derived(traces.read(Path(trace), progress))


def _arrow(frame: pd.DataFrame) -> pa.Table:
    # The writers know text by its being categorical, which a column that the user has added or changed may not be.
    text = frame.select_dtypes(include=["object", "string"]).columns
    return pa.Table.from_pandas(frame.astype(dict.fromkeys(text, "category")), preserve_index=False)


def _frame(table: pa.Table) -> pd.DataFrame:
    import pandas as pd

    frame = table.to_pandas()
    if not table.num_rows:  # Arrow has no text to tell the type by
        no_text = pd.CategoricalDtype(pd.Index([], dtype=str))
        frame = frame.astype({field.name: no_text for field in table.schema if not pa.types.is_primitive(field.type)})
    return frame
