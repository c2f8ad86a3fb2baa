"""Writes a file so that it appears whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trace_tables.errors import TraceError
from trace_tables.scratch import private_folder


@contextmanager
def staged(target: Path, source: Path) -> Iterator[Path]:
    """A path in a scratch folder, whose file takes the place of `target` if the block succeeds."""
    try:
        if target.exists() and target.samefile(source):
            raise TraceError(f"{target} is the input itself. Name another file for the output.")
        target.parent.mkdir(parents=True, exist_ok=True)
        with private_folder(target.parent) as folder:
            draft = folder / "draft"
            yield draft
            draft.replace(target)
    except OSError as error:
        raise TraceError(f"Cannot write {target}: {error.strerror}. Choose another place, or make room.") from None
