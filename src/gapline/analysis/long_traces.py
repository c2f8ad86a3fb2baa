"""A trace that is too long to hold: exact totals of all of it, and one part to diagnose."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gapline.steps.outliers import STEADY
from gapline.steps.table import with_steps
from gapline.store import traces
from gapline.tables import each_part
from gapline.trace import notes
from gapline.trace.kernel_classes import identified
from gapline.trace.model import Trace, frame_of
from trace_tables import schema
from trace_tables.columns import Tables, keep
from trace_tables.parts import IN_PARTS, Parts
from trace_tables.progress import Progress

if TYPE_CHECKING:
    import pandas as pd

_SUMMED_BY = {"kernels": "full_name", "memcpys": "direction", "memsets": "device", "graphs": "device", "gaps": "cause"}


@dataclass(frozen=True, eq=False)
class Whole:
    """Times are as recorded, and `span` and `sample` are on the trace's clock."""

    span: tuple[int, int]
    sample: tuple[int, int]
    busy_ns: int
    idle_ns: pd.Series  # by cause, the largest first
    work: pd.DataFrame  # count, duration_ns and bytes, by table and by kernel or direction, the largest first
    steps: pd.DataFrame


def sampled(
    path: Path, progress: Progress, from_s: float | None = None, to_s: float | None = None
) -> tuple[Trace, Whole | None]:
    """A short trace, whole. Of a long one, the part that is named, or one from the middle of its longest loop."""
    with traces.open_long(path, progress) as source:
        if not isinstance(source, Parts):
            return Trace.of(with_steps(source)), None
        import pandas as pd

        from gapline.trace.span import span_of

        sums = []
        for tables in each_part(source, progress):
            sums += [_summed(tables, name) for name in _SUMMED_BY if name in tables]
        rest = Trace.of({name: schema.empty(schema.COLUMNS[name]) for name in IN_PARTS} | tables)
        span, steps = span_of(rest), rest.steps
        if (from_s, to_s) == (None, None):
            steady = steps["start_ns"][(steps["loop"] == 0) & (steps["kind"] == STEADY)]
            begin, end = source.spill.around(int(steady.iloc[len(steady) // 2]) if len(steady) else None)
        else:
            begin, end = span_of(rest, from_s, to_s)
        progress("Taking a sample", None)
        sample = source.cut_out(begin, end + 1)
    marks = sample["marks"]
    keep(marks, marks["domain"].among(notes.DOMAIN) | ((marks["time_ns"] >= begin) & (marks["time_ns"] <= end)))
    own = steps[(steps["start_ns"] >= begin) & (steps["end_ns"] <= end)].reset_index(drop=True)
    total = pd.concat(sums).groupby(["table", "name"]).sum()
    idle = total["duration_ns"].get("gaps", pd.Series([], dtype=int)).sort_values(ascending=False, kind="stable")
    work = _by_kernel(total.drop(index="gaps", errors="ignore").reset_index())
    whole = Whole(span, (begin, end), int(rest.devices["busy_ns"].sum()), idle, work, steps)
    return Trace(**{name: frame_of(table) for name, table in sample.items()}, steps=own), whole


def _summed(tables: Tables, name: str) -> pd.DataFrame:
    table = tables[name]
    rows = frame_of({"name": table[_SUMMED_BY[name]], "duration_ns": table["duration_ns"]})
    sums = rows.assign(count=1, bytes=table.get("bytes", 0)).groupby("name", observed=True, as_index=False).sum()
    return sums.assign(table=name, name="" if _SUMMED_BY[name] == "device" else sums["name"].astype(str))


def _by_kernel(work: pd.DataFrame) -> pd.DataFrame:
    kernels = work[work["table"] == "kernels"]
    names = identified(kernels.assign(full_name=kernels["name"].astype("category")))["kernel"]
    work.loc[kernels.index, "name"] = names.astype(str)
    work = work.groupby(["table", "name"], as_index=False).sum()
    return work.sort_values("duration_ns", ascending=False, kind="stable", ignore_index=True)
