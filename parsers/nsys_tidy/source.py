"""Turns whatever the user names into an open export. What must be unpacked or exported goes to a temporary folder."""

import lzma
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from nsys_tidy import kinds
from nsys_tidy.database import Database, connect, damaged
from nsys_tidy.export import export
from nsys_tidy.kinds import Kind
from trace_tables import limits
from trace_tables.errors import TraceError
from trace_tables.progress import Progress, silent
from trace_tables.scratch import private_folder

_BLOCK_BYTES = 1 << 20


@contextmanager
def open_trace(trace: str | os.PathLike[str], progress: Progress = silent) -> Iterator[Database]:
    path = plain = Path(trace)
    kind = kinds.kind_of(path)
    logs = _logs(path) if kind is Kind.SQLITE else {}
    with ExitStack() as stack:
        try:
            if logs or kind is not Kind.SQLITE:
                plain = stack.enter_context(private_folder()) / "trace.sqlite"
            if logs:
                _settle(path, logs, plain)
            elif kind is Kind.XZ:
                _unpack(path, plain, progress)
            elif kind is Kind.REPORT:
                progress("Exporting with nsys", None)
                export(path, plain)
        except OSError as error:
            raise TraceError(f"Cannot unpack {path}: {error.strerror}. Set TMPDIR to a folder with room.") from None
        yield stack.enter_context(connect(plain, str(path)))


def _logs(path: Path) -> dict[str, Path]:
    """The write-ahead log or the journal of a database that another program has open, or left open."""
    beside = {suffix: Path(f"{path.resolve()}{suffix}") for suffix in ("-wal", "-journal")}
    return {suffix: log for suffix, log in beside.items() if os.path.isfile(log) and log.stat().st_size}  # noqa: PTH113


def _settle(path: Path, logs: dict[str, Path], plain: Path) -> None:
    """SQLite applies the logs to a copy, so that nothing is written beside the trace."""
    for suffix, source in {"": path, **logs}.items():
        shutil.copyfile(source, f"{plain}{suffix}")
    try:
        with closing(sqlite3.connect(plain)) as database:
            database.execute("PRAGMA journal_mode = DELETE")
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise damaged(str(path), error) from None


def _unpack(path: Path, plain: Path, progress: Progress) -> None:
    try:
        with lzma.open(path) as packed, plain.open("wb") as file:
            head = block = packed.read(kinds.HEADER_BYTES)
            if not head.startswith(kinds.SQLITE_MAGIC):
                raise TraceError(f"{path} is compressed with xz, but holds no SQLite export. Unpack it first.")
            declared = kinds.declared_size(head)
            while block:
                file.write(block)
                _check_size(path, declared, file.tell())
                progress("Unpacking", file.tell() / declared if declared else None)
                block = packed.read(_BLOCK_BYTES)
            kinds.require_whole(path, head, file.tell())
    except EOFError:
        raise kinds.truncated(path) from None
    except lzma.LZMAError as error:
        raise damaged(str(path), str(error).lower()) from None


def _check_size(path: Path, declared: int | None, written: int) -> None:
    # The header gives the size away, so a file that is too large is refused before it is unpacked.
    if declared and declared > limits.UNPACKED_BYTES:
        raise TraceError(
            f"{path} unpacks to more than the limit of {limits.UNPACKED_BYTES >> 30} GiB. "
            "Unpack it with xz and give the .sqlite, or record a shorter run."
        )
    if not declared and written > _BLOCK_BYTES:
        raise damaged(str(path), "its header does not give its unpacked size")
    if declared and written > declared + _BLOCK_BYTES:
        raise damaged(str(path), "it unpacks to a larger size than its header gives")
