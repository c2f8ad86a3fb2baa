"""gapline diff"""

from pathlib import Path
from typing import Annotated

import typer

from gapline.base.errors import GaplineError
from gapline.base.units import share_from

_FORMATS = ("markdown", "json", "github", "sarif")


def diff(
    base: Annotated[str, typer.Argument(metavar="BASE", help="A trace, a recordings folder or a git ref.")],
    head: Annotated[str, typer.Argument(metavar="HEAD", help="The same, after the change.")],
    min_change: Annotated[
        str, typer.Option(metavar="SHARE", help="The smallest change that counts, as 3% or 0.03.")
    ] = "3%",
    format: Annotated[
        str, typer.Option(metavar="|".join(_FORMATS), help="What to print. github is a workflow's annotations.")
    ] = "markdown",
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write diff.md, diff.json, diff.sarif and review.json.")
    ] = None,
    patch: Annotated[Path | None, typer.Option(metavar="FILE", help="Suggest this patch, such as fix.patch.")] = None,
) -> None:
    """Say what became slower, and why. Exits with 1 on a regression, a failed workload or a stale recording."""
    if format not in _FORMATS:
        raise GaplineError(f"--format is {format!r}, and must be markdown or json, or for GitHub, github or sarif.")
    share = share_from(min_change, "--min-change")
    if patch and not patch.is_file():
        raise GaplineError(f"--patch names {patch}, which is no file.")

    from gapline.app.diff import diff as compare
    from gapline.app.review import Review

    result = compare(base, head, min_change=share)
    review = Review(result, patch)
    if out:
        review.write(out)
    printers = review.markdown, review.json, review.annotations, review.sarif
    print(printers[_FORMATS.index(format)](), end="")
    raise typer.Exit(0 if result.passed else 1)
