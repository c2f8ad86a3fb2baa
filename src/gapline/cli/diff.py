"""gapline diff"""

from typing import Annotated

import typer

from gapline.base.errors import GaplineError
from gapline.base.units import share_from


def diff(
    base: Annotated[str, typer.Argument(metavar="BASE", help="A trace, a recordings folder or a git ref.")],
    head: Annotated[str, typer.Argument(metavar="HEAD", help="The same, after the change.")],
    min_change: Annotated[
        str, typer.Option(metavar="SHARE", help="The smallest change that counts, as 3% or 0.03.")
    ] = "3%",
    format: Annotated[str, typer.Option(metavar="markdown|json", help="What to print.")] = "markdown",
) -> None:
    """Say what became slower, and why. Exits with 1 on a regression or a failed workload."""
    if format not in ("markdown", "json"):
        raise GaplineError(f"--format is {format!r}, and must be markdown or json.")
    share = share_from(min_change, "--min-change")

    from gapline.app.diff import as_json, as_markdown
    from gapline.compare.diff import diff as compare

    result = compare(base, head, min_change=share)
    print(as_json(result) if format == "json" else as_markdown(result), end="")
    raise typer.Exit(0 if result.passed else 1)
