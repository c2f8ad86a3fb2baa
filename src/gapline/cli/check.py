"""gapline check"""

from typing import Annotated

import typer

from gapline.base.text import terminal


def check(
    allow_stale: Annotated[
        bool, typer.Option("--allow-stale", help="Accept workloads that changed after they were recorded.")
    ] = False,
) -> None:
    """Check that reports/ matches recordings/, and that no workload is stale or failed."""
    from gapline.pipeline.check import problems
    from gapline.pipeline.project import Project

    found = list(problems(Project(), allow_stale=allow_stale))
    print(*map(terminal, found or ["The reports match the recordings."]), sep="\n")
    raise typer.Exit(bool(found))
