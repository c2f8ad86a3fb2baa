"""gapline fix"""

import math
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gapline.base.errors import GaplineError
from gapline.cli.run import Network, Source, StepLine, check_source


class Allowance(StrEnum):
    LOWER_PRECISION = "lower-precision"


def fix(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The program and its arguments.")],
    apply: Annotated[bool, typer.Option("--apply", help="Also apply the patch to your files.")] = False,
    allow: Annotated[
        Allowance | None, typer.Option(help="Also try edits that lower the precision, such as TF32.")
    ] = None,
    budget: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Stop trying after this long, and keep the best so far.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the patch and the report.")] = Path(
        "gapline-report"
    ),
    step_line: StepLine = None,
    source: Source = None,
    network: Network = False,
) -> None:
    """Write a patch that makes the program faster, and that has been run, timed and checked."""
    from gapline.app import fix as library
    from gapline.app.diagnosing import RunsToAdd
    from gapline.capture.window import Window
    from gapline.edits.model import Grade

    check_source(source)
    Window(steps=1, step_line=step_line)  # which checks the line
    if budget is not None and not 0 < budget < math.inf:
        raise GaplineError("--budget must be a number of seconds, more than 0.")
    adding, allowed = RunsToAdd(source, step_line, None, network), Grade(allow or Grade.OTHER_RANDOM_NUMBERS)
    raise typer.Exit(library.fix(command, out, adding, allowed, budget, apply=apply))
