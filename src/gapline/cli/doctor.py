"""gapline doctor"""

import os
import sys
from typing import Annotated

import typer

from gapline.base.text import terminal
from gapline.base.units import plural

_COLOURS = {"ok": "green", "note": None, "warn": "yellow", "fail": "red"}


def doctor(
    install_nsys: Annotated[
        bool, typer.Option("--install-nsys", help="Install nsys for this user, with no root.")
    ] = False,
) -> None:
    """Check the driver, the GPU, nsys and the packages, and end with a real capture."""
    from gapline.app.doctor import checks, install
    from gapline.capture import driver
    from nsys_tidy.locate import locate

    if install_nsys:
        typer.echo(f"Installing nsys. {install.TERMS}.")
    elif sys.stdin and sys.stdin.isatty() and sys.stdout.isatty() and "GAPLINE_NSYS" not in os.environ and not locate():
        install_nsys = typer.confirm(f"nsys was not found. {install.TERMS}. Install it for this user?")
    if install_nsys:
        typer.echo(
            terminal(f"Installed it in {install.install_nsys(driver.first_gpu())}. Delete that folder to undo this.")
        )
        if "GAPLINE_NSYS" in os.environ:
            typer.echo("It is not used until you unset GAPLINE_NSYS.")
    statuses = []
    for check in checks():
        statuses.append(check.status)
        status = typer.style(f"{check.status:4}", fg=_COLOURS[check.status])
        typer.echo(f"{status}  {check.name:12}  {terminal(check.found)}")
        if check.hint:
            typer.echo(f"{'':20}{terminal(check.hint)}")
    typer.echo(f"{plural(statuses.count('fail'), 'failure')}, {plural(statuses.count('warn'), 'warning')}.")
    raise typer.Exit(2 if "fail" in statuses else 0)
