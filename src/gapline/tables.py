"""A trace's tidy tables: read them, save them and load them again."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from gapline.base.progress import on_terminal
from gapline.steps.processes import Processes
from gapline.steps.table import find_steps, steps_of, with_steps
from gapline.store import table_files, traces
from gapline.trace.model import Trace as Trace
from gapline.trace.model import frame_of
from trace_tables.columns import Table, Tables, length, writable
from trace_tables.parts import Parts
from trace_tables.progress import Progress

if TYPE_CHECKING:
    import pandas as pd

StrPath = str | os.PathLike[str]


def read(trace: StrPath, *, progress: bool = True) -> Trace:
    """The tidy tables of a trace, or of a folder with one a rank. A long read shows progress on a terminal."""
    with on_terminal(progress) as show:
        return as_trace(traces.read(Path(trace), show))


def as_trace(parsed: Tables) -> Trace:
    tables = with_steps(parsed)
    return Trace.of({name: {column: writable(table[column]) for column in table} for name, table in tables.items()})


def convert(trace: StrPath, folder: StrPath, format: str = "parquet") -> tuple[Counter[str], Table]:
    """Reads and saves with no DataFrame in between, which spares the import of pandas. Returns the number of rows of
    each table, and the table `health`."""
    table_files.check(Path(folder), format, Path(trace))
    rows, health = Counter[str](), Table()

    def counted(parts: Iterator[Tables]) -> Iterator[dict[str, pa.Table]]:
        for tables in parts:
            rows.update({name: length(table) for name, table in tables.items()})
            health.update(tables.get("health", {}))
            yield {name: table_files.to_arrow(table) for name, table in tables.items()}
        show("Writing tables", None)

    with on_terminal() as show, traces.open_long(Path(trace), show) as source:
        parts = each_part(source, show) if isinstance(source, Parts) else _steps_last(source)
        table_files.write(counted(parts), Path(folder), format)
    return rows, health


def _steps_last(parsed: Tables) -> Iterator[Tables]:
    """The other tables are written while the steps are found."""
    yield parsed
    yield {"steps": with_steps(parsed)["steps"]}


def each_part(parts: Parts, progress: Progress) -> Iterator[Tables]:
    """The next rows of the tables IN_PARTS, again and again, and last all the other tables."""
    processes = Processes(parts.spill.scratch.put)
    for part in parts.assemble(progress):
        processes.add(part.around, part.span)
        yield part.tables
    del part
    progress("Finding steps", None)
    steps = steps_of(processes, parts.rest)
    del parts.rest["collectives"]["call"], parts.rest["collectives"]["pid"]
    yield parts.rest | {"steps": steps}


def save(trace: Trace, folder: StrPath, format: str = "parquet") -> None:
    """Writes TABLE.parquet or TABLE.csv for each table, or one tables.sqlite."""
    table_files.check(Path(folder), format)
    table_files.write([{name: _arrow(trace[name]) for name in trace}], Path(folder), format)


def load(folder: StrPath) -> Trace:
    """The tables that were saved in `folder` as Parquet."""
    trace = Trace(**{name: _frame(table) for name, table in table_files.read_parquet(Path(folder))})
    return trace if "done_ns" in trace.steps else replace(trace, steps=frame_of(find_steps(trace.plain())))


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
    for name, column in frame.select_dtypes("category").items():
        if table[name].num_chunks > 1:  # each part's names come after those of the part before
            frame[name] = column.cat.reorder_categories(column.cat.categories.sort_values())
    return frame
