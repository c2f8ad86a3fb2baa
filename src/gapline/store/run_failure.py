"""A line in the folder of `gapline run` that says how the program failed. Its trace does not show that."""

from pathlib import Path

from gapline.base import files

_NAME = "gapline-failure.txt"


def note(folder: Path, how: str) -> None:
    """With no words, the last run went well."""
    if how:
        files.write(folder / _NAME, f"{how}\n")
    else:
        (folder / _NAME).unlink(missing_ok=True)


def read(folder: Path) -> str:
    """Of the run, or of one of its ranks."""
    paths = [*folder.glob(_NAME), *sorted(folder.glob(f"rank-*/{_NAME}"))]
    return (paths[0].read_text(errors="replace").strip() or "failed") if paths else ""
