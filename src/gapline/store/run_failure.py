"""A line in the folder of `gapline run` that says why its trace is not that of a good run. The trace cannot show it."""

from contextlib import suppress
from pathlib import Path

from gapline.base import files
from gapline.store.recording import TRACE

UNCAPTURED = "was not captured, so any trace there is of an earlier run"

_NAME = "gapline-failure.txt"


def outdate(folder: Path) -> None:
    """Before a run, so that the trace of the one before cannot pass for it, however it ends."""
    with suppress(OSError):  # the run itself says what is wrong with its folder
        if (folder / TRACE).exists():
            note(folder, UNCAPTURED)


def note(folder: Path, how: str) -> None:
    """`how` continues "the program". With no words, the last run went well."""
    if how:
        files.write(folder / _NAME, f"{how}\n")
    else:
        (folder / _NAME).unlink(missing_ok=True)


def read(folder: Path) -> str:
    """Of the run, or of one of its ranks."""
    paths = [*folder.glob(_NAME), *sorted(folder.glob(f"rank-*/{_NAME}"))]
    return (paths[0].read_text(errors="replace").strip() or "failed") if paths else ""
