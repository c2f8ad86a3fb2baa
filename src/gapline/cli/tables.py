"""gapline tables"""

import sys
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from gapline.base.text import terminal


def tables(
    trace: Annotated[
        str, typer.Argument(metavar="TRACE", help="A trace of nsys, PyTorch or JAX, or a folder of ranks.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the tables.")],
    format: Annotated[str, typer.Option(metavar="parquet|csv|sqlite", help="The kind of file.")] = "parquet",
) -> None:
    """Turn a trace into tidy tables."""
    from gapline.tables import convert

    rows, health = convert(trace, out, format)
    shown = ("kernels", "memcpys", "memsets", "graphs", "calls", "ranges", "gaps")
    counts = ", ".join(f"{name} {rows[name]:,}" for name in shown)
    print(f"Wrote {len(rows)} tables to {terminal(str(out))} (rows: {counts})")
    faults = zip(*(health[column].tolist() for column in ("check", "severity", "message")), strict=True)
    for _, group in groupby(faults, key=lambda fault: fault[0]):
        (_, severity, message), *others = group
        more = f" (And {len(others)} more like it in the table health.)" if others else ""
        print(f"{severity}: {terminal(message)}{more}", file=sys.stderr)
