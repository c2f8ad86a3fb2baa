"""The errors that users are meant to see."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from gapline.base.text import terminal


class GaplineError(Exception):
    """Bad input or set-up. The message names the cause and the fix, and commands exit with 2."""


class WorkloadFailed(Exception):
    """A workload crashed, hung or gave a wrong result. The others go on, and commands exit with 1."""


class WorkloadSkipped(Exception):
    """A workload needs an optional package that is absent. The message holds the command that installs it."""


class Skipped(WorkloadSkipped):
    """Raised by a variant's set-up, or by a script, that cannot run here and is not at fault. The message says why."""


@contextmanager
def writing_to(out: os.PathLike[str]) -> Iterator[None]:
    """Names the folder that the user chose, and not the file in it that the system refused."""
    try:
        yield
    except OSError as error:
        raise GaplineError(f"Cannot write to {out}: {error.strerror}. Choose another folder, or make room.") from None


def _system_error(error: OSError) -> str:
    """The file that the system refused, and why."""
    if error.filename is None:
        return f"The system refused to go on: {error.strerror or error}."
    return f"Cannot use {error.filename}: {error.strerror}."


@contextmanager
def exit_on_error() -> Iterator[None]:
    try:
        yield
    except (GaplineError, OSError) as error:
        message = _system_error(error) if isinstance(error, OSError) else str(error)
        print("gapline:", *map(terminal, message.splitlines()), file=sys.stderr)
        sys.exit(2)
