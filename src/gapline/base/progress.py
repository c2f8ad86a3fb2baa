"""A bar on the terminal that says how far a long read has come."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from gapline.base.text import terminal
from trace_tables.progress import Progress, silent

_QUIET_SECONDS = 0.5  # a bar that is gone sooner only flickers


@contextmanager
def on_terminal(wanted: bool = True) -> Iterator[Progress]:
    """A short read shows nothing, nor does one whose stderr is a file or a pipe. The bar is erased at the end."""
    if not (wanted and sys.stderr and sys.stderr.isatty()):
        yield silent
        return
    from rich import progress
    from rich.console import Console

    columns = (*progress.Progress.get_default_columns()[:-1], progress.TimeElapsedColumn())
    bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task("Opening the trace", total=None)

    def update(stage: str, share: float | None) -> None:
        bar.tasks[0].total = None if share is None else 1  # `update` cannot make a total unknown again
        bar.update(task, description=stage, completed=share or 0)

    timer = threading.Timer(_QUIET_SECONDS, bar.start)
    timer.start()
    try:
        yield update
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()


def tell(message: str) -> None:
    """On the error stream, as the program's output may be data."""
    print(f"gapline: {terminal(message)}", file=sys.stderr, flush=True)
