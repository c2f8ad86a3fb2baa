"""gapline run"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from gapline.base.errors import GaplineError

# Options after the program's name are the program's, even with no "--".
SETTINGS = {"allow_interspersed_args": False}
StepLine = Annotated[
    str | None, typer.Option(metavar="FILE:LINE", help="A line of the step's loop, where the guess is wrong.")
]
Source = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The folder of your Python files. [default: this one]")
]
Network = Annotated[bool, typer.Option("--network", help="Let the runs that gapline adds use the network.")]


def check_source(source: Path | None) -> None:
    if source and not source.is_dir():
        raise GaplineError(f"{source} is not a folder. Give --source the folder that holds your Python files.")


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The program and its arguments.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the report and the traces.")] = Path(
        "gapline-report"
    ),
    steps: Annotated[
        int | None, typer.Option(metavar="N", help="Wait for steady steps, time them, and trace this many.")
    ] = None,
    step_line: StepLine = None,
    delay: Annotated[int, typer.Option(metavar="SECONDS", help="Start the capture after this time.")] = 0,
    duration: Annotated[int | None, typer.Option(metavar="SECONDS", help="End the capture after this time.")] = None,
    range: Annotated[str | None, typer.Option(metavar="NAME", help="Capture the first NVTX range so named.")] = None,
    profiler_api: Annotated[
        bool, typer.Option("--profiler-api", help="Capture from cudaProfilerStart to cudaProfilerStop.")
    ] = False,
    stop: Annotated[
        bool | None, typer.Option(help="End the program with the capture. [default: with --steps or --duration]")
    ] = None,
    nsys: Annotated[list[str] | None, typer.Option(metavar="FLAGS", help="More flags for nsys profile.")] = None,
    source: Source = None,
    lines: Annotated[bool, typer.Option(help="Mark Python's source lines, so that findings can name them.")] = True,
    counters: Annotated[
        bool, typer.Option("--counters", help="Run it again under Nsight Compute, for what bounds its longest kernels.")
    ] = False,
    in_place: Annotated[
        bool, typer.Option("--in-place", help="Let a program that will be stopped write to your files meanwhile.")
    ] = False,
    network: Network = False,
) -> None:
    """Profile any command, print the top findings with their lines, and write the report."""
    from gapline.app import run as library
    from gapline.capture.window import Window

    check_source(source)
    try:
        flags = [flag for given in nsys or [] for flag in shlex.split(given)]
    except ValueError as error:
        raise GaplineError(f"--nsys cannot be split into flags: {error}.") from None
    stop = (duration is not None or steps is not None) if stop is None else stop
    window = Window(delay, duration, range, profiler_api, stop, steps, step_line)
    options = library.RunOptions(flags, lines, counters, in_place, network)
    raise typer.Exit(library.run(command, out, window, source or library.source_root(command), options))
