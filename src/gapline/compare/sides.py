"""What the arguments of `gapline diff` name: traces, or the recordings in folders or commits."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from gapline import settings
from gapline.base import git
from gapline.base.errors import GaplineError
from gapline.compare.commits import Commit, choose_project
from gapline.store import kernels, recording, run_failure
from gapline.store.recording import FILES, MANIFEST, TRACE, Recording
from gapline.store.trace_folders import holds_traces
from trace_tables.scratch import private_folder

_OF_A_RUN = (TRACE, "trace.nsys-rep")


@dataclass(frozen=True)
class Side:
    name: str
    trace: Path | None = None
    recordings: dict[str, Recording] = field(default_factory=dict)
    single: bool = False  # one workload's folder was named
    project: Path | None = None  # the folder that holds recordings/
    failure: str = ""  # how the program ended, if its last run failed
    commit: str = ""
    top: Path | None = None  # the folder to which that commit's files were written

    def own_kernels(self) -> list[kernels.Kernel]:
        """What `gapline run` has put beside its trace."""
        return kernels.load(self.trace.parent) if self.trace and self.trace.name in _OF_A_RUN else []

    def declares(self, workload: str) -> bool:
        """Whether the project still has this workload, whatever became of its recording."""
        if self.project is None:
            return False
        with suppress(GaplineError):  # `gapline check` names a mistake in the configuration
            if workload in settings.load(settings.project_files(self.project)).commands:
                return True
        return (self.project / "workloads" / f"{workload}.py").is_file()


@contextmanager
def opened(base: str, head: str) -> Iterator[tuple[Side, Side]]:
    old, new = _on_disk(base), _on_disk(head)
    before, after = _side_or_commit(base, old, new), _side_or_commit(head, new, old)
    with private_folder() as scratch:
        folders = Path(scratch, "base"), Path(scratch, "head")
        try:
            yield _checked_out(before, after, folders[0]), _checked_out(after, before, folders[1])
        except GaplineError as error:
            said = str(error).replace(f"{folders[0]}/", f"{base}:").replace(f"{folders[1]}/", f"{head}:")
            raise GaplineError(said) from None


def _side_or_commit(argument: str, side: Side | None, other: Side | None) -> Side | Commit:
    """A branch may share its name with a program, a trace or a folder."""
    try:
        commit = git.commit_of(argument)
    except GaplineError as error:
        if side:
            return side
        what = "is a folder with no recording in it" if os.path.isdir(argument) else "is no file or folder"  # noqa: PTH112
        raise GaplineError(f"{argument} {what}, and {error}") from None
    if side and not side.trace:
        raise GaplineError(
            f"{argument} names both a folder of recordings and a commit. "
            f"Write ./{argument} for the folder, or {argument}~0 for the commit."
        )
    if side and side.trace and other and other.trace and not _is_program(side.trace):
        return side
    return Commit(argument, commit)


def _is_program(path: Path) -> bool:
    return not path.suffix and path.is_file() and os.access(path, os.X_OK)


def _on_disk(argument: str) -> Side | None:
    if not argument:
        raise GaplineError("An argument is empty. Name a trace, a recordings folder or a git ref.")
    path = Path(argument)
    try:
        path.stat()
    except PermissionError:
        raise
    except OSError:  # such as a ref that is too long for a file's name
        return None
    if not path.is_dir():
        return Side(argument, trace=path, failure=run_failure.read(path.parent) if path.name in _OF_A_RUN else "")
    if failure := run_failure.read(path):
        return Side(argument, trace=path, failure=failure)
    names = {entry.name for entry in path.iterdir()}
    # `gapline run` leaves a trace beside its report. A trace alone is a recording that lost its manifest.
    if {TRACE, "report.md"} <= names and MANIFEST not in names:
        return Side(argument, trace=path / TRACE)
    if not names.isdisjoint(FILES):
        return Side(
            argument,
            recordings={path.resolve().name: recording.load(path)},
            single=True,
            project=_project_of(path / ".."),
        )
    folder = path / "recordings" if (path / "recordings").is_dir() else path
    if folder == path and holds_traces(path):
        return Side(argument, trace=path)
    return Side(argument, recordings=found, project=_project_of(folder)) if (found := _recordings(folder)) else None


def _project_of(folder: Path) -> Path | None:
    folder = Path(os.path.normpath(folder.absolute()))
    return folder.parent.resolve() if folder.name == "recordings" else None


def _recordings(folder: Path) -> dict[str, Recording]:
    """Not by glob, which passes over a folder that it may not read."""
    folders = [path for path in sorted(folder.iterdir()) if path.name[0] != "." and path.is_dir()]
    return {path.name: recording.load(path) for path in folders if any(file.name in FILES for file in path.iterdir())}


def _checked_out(side: Side | Commit, other: Side | Commit, out: Path) -> Side:
    if isinstance(side, Side):
        return side
    project = choose_project(side, other if isinstance(other, Commit) else _project_in_repository(other))
    (recordings := out / (project or "") / "recordings").mkdir(parents=True)
    if project is not None:
        side.extract(project, out)
    return Side(side.name, recordings=_recordings(recordings), project=recordings.parent, commit=side.hash, top=out)


def _project_in_repository(side: Side) -> PurePosixPath | None:
    top = git.top_of(Path())
    if side.project and top and side.project.is_relative_to(top):
        return PurePosixPath(side.project.relative_to(top))
    return None
