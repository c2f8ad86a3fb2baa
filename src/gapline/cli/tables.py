"""gapline tables"""

import sys
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from gapline.base.text import terminal


def tables(
    trace: Annotated[
        str, typer.Argument(metavar="TRACE", help="A trace of nsys or torch.profiler, or a folder of ranks.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the tables.")],
    format: Annotated[str, typer.Option(metavar="parquet|csv|sqlite", help="The kind of file.")] = "parquet",
) -> None:
    """Turn a trace into tidy tables."""
    from gapline.tables import convert

    written = convert(trace, out, format)
    shown = ("kernels", "memcpys", "memsets", "graphs", "calls", "ranges", "gaps")
    counts = ", ".join(f"{name} {written[name].num_rows:,}" for name in shown)
    print(f"Wrote {len(written)} tables to {terminal(str(out))} (rows: {counts})")
    for _, group in groupby(written["health"].to_pylist(), key=lambda row: row["check"]):
        first, *others = group
        more = f" (And {len(others)} more like it in the table health.)" if others else ""
        print(f"{first['severity']}: {terminal(first['message'])}{more}", file=sys.stderr)
