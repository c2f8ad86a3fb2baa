"""A trace: one DataFrame a table."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nsys_tidy.layout import COLUMNS

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """One DataFrame a table, as `trace.kernels` or `trace["kernels"]`. docs/tables.md describes the columns."""

    kernels: pd.DataFrame
    memcpys: pd.DataFrame
    memsets: pd.DataFrame
    graphs: pd.DataFrame
    calls: pd.DataFrame
    syncs: pd.DataFrame
    ranges: pd.DataFrame
    marks: pd.DataFrame
    gaps: pd.DataFrame
    devices: pd.DataFrame
    streams: pd.DataFrame
    overhead: pd.DataFrame
    health: pd.DataFrame
    meta: pd.DataFrame

    def __getitem__(self, table: str) -> pd.DataFrame:
        if table not in COLUMNS:
            raise KeyError(f"no table {table!r}; there are {', '.join(COLUMNS)}")
        return getattr(self, table)

    def __iter__(self) -> Iterator[str]:
        return iter(COLUMNS)

    def __repr__(self) -> str:
        return f"Trace({', '.join(f'{table}: {len(self[table]):,}' for table in self)})"
