"""The gapline command. Each subcommand is a module here, and imports its library only when it runs."""

import atexit
import ctypes
import gc
import io
import sys
from contextlib import suppress
from typing import Annotated

import typer

from gapline.base.errors import exit_on_error
from gapline.base.termination import cleaning_up
from gapline.cli import check, diff, doctor, fix, history, init, report, run, tables, trial
from trace_tables.scratch import sweep

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_LARGEST_REUSED_BYTES = 31 << 20
_M_ARENA_MAX = -8

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command(context_settings=run.SETTINGS)(run.run)
app.command(context_settings=run.SETTINGS)(fix.fix)
app.command("try", context_settings=run.SETTINGS)(trial.trial)
app.command()(doctor.doctor)
app.command()(init.init)
app.command()(tables.tables)
app.command()(report.report)
app.command()(diff.diff)
app.command()(history.history)
app.command()(check.check)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        print(f"gapline {metadata.version('gapline')}")
        raise typer.Exit


@app.callback()
def gapline(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Find where a GPU was idle, which line caused it, and what the fix will save."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every locale has µ and →
        sys.stdout.reconfigure(errors="backslashreplace")
    sweep()
    # The libraries' objects live to the end, so searching them for cycles again and again only costs time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    bytes(_LARGEST_REUSED_BYTES)  # once glibc has freed a block this large, it keeps smaller ones for reuse
    with suppress(AttributeError):  # in glibc alone. With one heap, what a reading thread has freed serves the rest
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    with cleaning_up(), exit_on_error():
        app(prog_name="gapline")
