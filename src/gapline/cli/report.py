"""gapline report"""

import os
from pathlib import Path
from typing import Annotated

import typer

from gapline.base.errors import GaplineError
from gapline.base.text import terminal


def report(
    trace: Annotated[str, typer.Argument(metavar="TRACE", help="A .nsys-rep, .qdrep, .sqlite or .sqlite.xz.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for report.md, findings.csv and figures.")],
    source: Annotated[
        Path, typer.Option(metavar="DIR", help="Where the program's files are, to quote lines.")
    ] = Path(),
    min_share: Annotated[float, typer.Option(help="The smallest saving to report, as a share of its range.")] = 0.05,
    pinned_gbps: Annotated[float | None, typer.Option(help="The speed of a copy from pinned memory, in GB/s.")] = None,
    isolate: Annotated[
        bool, typer.Option("--isolate", help="Read each outermost range as an experiment, and nothing outside them.")
    ] = False,
) -> None:
    """Say where the GPU was idle, which line caused it, and what each fix would save."""
    # Unlike Path's, these raise nothing where a folder is closed to the user.
    if os.path.isfile(out):  # noqa: PTH113
        raise GaplineError(f"{out} is a file. Name a folder for the report.")
    if not os.path.isdir(source):  # noqa: PTH112
        raise GaplineError(f"{source} is not a folder. Give --source the folder in which the program was run.")

    from gapline.analysis.diagnosis import diagnose
    from gapline.render.health import left_out_by_isolating
    from gapline.render.summary import summary
    from gapline.render.trace_report import write_report
    from gapline.tables import read

    tables = read(trace)
    pinned = None if pinned_gbps is None else pinned_gbps * 1e9
    diagnosis = diagnose(tables, isolate=isolate, min_share=min_share, pinned_bytes_per_s=pinned)
    left_out = left_out_by_isolating(tables) if isolate else []
    write_report(tables, out, name=Path(trace).name, source=source, diagnosis=diagnosis, left_out=left_out)
    print(summary(tables, diagnosis, source, left_out))
    print(f"Wrote {terminal(str(out / 'report.md'))}")
