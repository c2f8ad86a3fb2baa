"""gapline doctor"""

import typer

from gapline.base.text import terminal
from gapline.base.units import plural

_COLOURS = {"ok": "green", "note": None, "warn": "yellow", "fail": "red"}


def doctor() -> None:
    """Check the driver, the GPU, nsys and the packages, and end with a real capture."""
    from gapline.app.doctor import checks

    statuses = []
    for check in checks():
        statuses.append(check.status)
        status = typer.style(f"{check.status:4}", fg=_COLOURS[check.status])
        typer.echo(f"{status}  {check.name:12}  {terminal(check.found)}")
        if check.hint:
            typer.echo(f"{'':20}{terminal(check.hint)}")
    typer.echo(f"{plural(statuses.count('fail'), 'failure')}, {plural(statuses.count('warn'), 'warning')}.")
    raise typer.Exit(2 if "fail" in statuses else 0)
