"""gapline init"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from gapline.base.text import terminal
from gapline.base.units import plural


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The project's folder, new or not.")],
    example: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A workload to copy, or all, or none. [default: vec_add in a new folder]"),
    ] = None,
    slurm: Annotated[bool, typer.Option("--slurm", help="Add the Slurm profile, as a new folder gets it.")] = False,
) -> None:
    """Make a project with an example, a configuration and the pull-request workflow. Nothing is overwritten."""
    from gapline.app import scaffold

    written, kept = scaffold.create(folder, example, slurm=slurm)
    said = [
        f"Wrote {plural(len(written), 'file')} to {folder.absolute()}.",
        *scaffold.left_to_do(folder, written, kept),
        f"List your own scripts and commands in {scaffold.configuration_file(folder)}. Then run:",
        f"  cd {shlex.quote(str(folder))} && snakemake --cores 1 reports/all",
    ]
    print(*map(terminal, said), sep="\n")
