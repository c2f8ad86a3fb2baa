"""The folder that gapline run writes: one run at a time, and only a good run replaces the last one's files."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from gapline.base.errors import GaplineError
from gapline.capture import raw_files
from gapline.store import run_failure
from gapline.store.counters import COUNTERS
from gapline.store.recording import TRACE

RAW = "trace.nsys-rep"

_WORK = ".capture"
_REPORT_FILES = (
    *("report.md", "report.html", "report.json", "findings.csv", "timeline.json.gz"),
    *("timeline.svg", "finding-[0-9].svg", "sweep-[0-9].svg", TRACE, RAW, COUNTERS),
)


class FolderInUse(GaplineError):
    pass


@contextmanager
def claimed(out: Path, say: Callable[[str], None]) -> Iterator[Path]:
    """A private folder for nsys to write in. What is still there at the end, or after a kill, is kept."""
    work = out / _WORK
    try:
        lock = _lock(work)
    except OSError as error:
        raise GaplineError(f"Cannot write to {out}: {error.strerror}. Choose another folder with --out.") from None

    def keep(whose: str) -> None:
        if kept := raw_files.keep((path for path in sorted(work.iterdir()) if path.name != ".gitignore"), out):
            say(f"{whose} is in {kept}. It holds your whole environment.")

    with lock:
        keep("what nsys recorded for a run that was killed")
        for unscrubbed in (*out.glob(".capture-*"), *out.glob(".partial-????????")):  # as version 0.1.0 left them
            shutil.rmtree(unscrubbed, ignore_errors=True)
        try:
            yield work
        finally:
            keep("the rest of what nsys recorded")
            shutil.rmtree(work, ignore_errors=True)


def _lock(work: Path) -> IO[str]:
    path = work / ".gitignore"
    while True:
        work.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # the run before has just removed it
            raw_files.guard(work)
            lock = path.open("a")
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                lock.close()
                raise FolderInUse(
                    f"Another gapline run is writing to {work.parent}. Give each its own --out."
                ) from None
            except OSError:  # some file systems have no locks
                return lock
            if os.path.samestat(os.fstat(lock.fileno()), path.stat()):
                return lock


def folder_for(out: Path, *, failed: bool) -> Path:
    """A failure, such as a mistyped script's, must not cost the last report."""
    return raw_files.unused(out, "failed") if failed and any(_report_files(out)) else out


def replace_capture(draft: Path, out: Path) -> None:
    out.mkdir(exist_ok=True)
    ignore = out / ".gitignore"
    ignored = ignore.read_bytes() if ignore.exists() else b""
    if RAW.encode() not in ignored.splitlines():
        ignore.write_bytes(ignored + b"\n" * bool(ignored and not ignored.endswith(b"\n")) + f"{RAW}\n".encode())
    remove_report(out)  # an earlier run's must not pass for this one's
    draft.chmod(0o600)
    draft.replace(out / RAW)


def remove_report(folder: Path) -> None:
    if (folder / RAW).exists():  # or else the files are not a run's
        for path in list(_report_files(folder)):
            path.unlink(missing_ok=True)


def remove_other_ranks(job: Path, size: int) -> None:
    """Those of an earlier job, which would be read as this one's."""
    remove_report(job)
    run_failure.note(job, "")
    for folder in job.glob("rank-*"):
        if (number := folder.name.removeprefix("rank-")).isdecimal() and int(number) >= size:
            remove_report(folder)
            run_failure.note(folder, "")
            if {path.name for path in folder.iterdir()} <= {".gitignore"}:
                shutil.rmtree(folder)


def _report_files(folder: Path) -> Iterator[Path]:
    return (path for pattern in _REPORT_FILES for path in folder.glob(pattern))
