"""gapline history"""

from pathlib import Path
from typing import Annotated

import typer

from gapline.base.text import terminal
from gapline.base.units import plural


def history(
    ref: Annotated[str, typer.Argument(metavar="[REF]", help="The commit whose history is read.")] = "HEAD",
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the database, CSV and charts.")] = Path(
        "results/_history"
    ),
    workload: Annotated[str | None, typer.Option(metavar="NAME", help="Chart this workload alone.")] = None,
    gpu: Annotated[str | None, typer.Option(metavar="TEXT", help="Chart the GPUs whose names hold this.")] = None,
) -> None:
    """Collect the results of every commit that changed them, and chart the trends."""
    from gapline.app.history import CSV, DATABASE, PAGE, build
    from gapline.base.progress import tell

    found = build(ref, out, workload, gpu)
    for warning in found.warnings:
        tell(warning)
    amount = f"{plural(len(found.results), 'result')} from {plural(len(found.commits), 'commit')}"
    print(f"Wrote {amount} to {terminal(str(out))}: {DATABASE}, {CSV}, and the charts in {PAGE}")
