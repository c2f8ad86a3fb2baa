"""Finds a project's recordings in a commit, and writes them to a scratch folder."""

import fnmatch
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from gapline import settings
from gapline.base import git
from gapline.base.errors import GaplineError
from gapline.store.recording import FILES, source_names


@dataclass(frozen=True)
class Commit:
    name: str
    hash: str

    @cached_property
    def files(self) -> dict[PurePosixPath, str | None]:
        return git.files_in(self.hash)

    @cached_property
    def projects(self) -> set[PurePosixPath]:
        """The folders that hold recordings/, even as a link or a submodule."""
        found = set()
        for path, blob in self.files.items():
            places = (path, path.parent) if blob is None else ()
            for place in (*places, path.parent.parent) if path.name in FILES else places:
                if place.name == "recordings":
                    found.add(place.parent)
        return found

    def extract(self, project: PurePosixPath, out: Path) -> None:
        """Writes a project's recordings, its workloads and their sources, each at its path from the root."""
        own = {path.relative_to(project): blob for path, blob in self.files.items() if path.is_relative_to(project)}
        stored = {
            path: blob for path, blob in own.items() if path.parts[:1] == ("recordings",) and len(path.parts) <= 3
        }
        if link := next((path for path, blob in stored.items() if blob is None), None):
            raise GaplineError(
                f"{self.name}:{project / link} is a link or a submodule, so the commit does not hold that recording. "
                "Check out both sides, and compare their folders."
            )
        if absent := self._write((project / path for path in stored if len(path.parts) == 3), out):
            raise GaplineError(
                f"{self.name}:{absent[0]} is in Git LFS, and its content is not in this clone. "
                f"Install git-lfs, and run: git lfs fetch origin {self.hash}"
            )
        declaring = (path for path in own if Path(path) in settings.FILES or str(path.parent) == "workloads")
        self._write((project / path for path in declaring), out)
        recorded = {name for folder in (out / project).glob("recordings/*/") for name in source_names(folder)}
        named = {posixpath.normpath(project / root / name) for name in recorded for root in ("", "workloads")}
        listed = _listed_sources(out / project)
        wanted = [project / path for path in own if listed.fullmatch(str(path))]
        self._write([*wanted, *map(PurePosixPath, named)], out)

    def _write(self, paths: Iterable[PurePosixPath], out: Path) -> list[PurePosixPath]:
        """Gives those that are in Git LFS, and could not be had."""
        return git.extract({path: blob for path in paths if (blob := self.files.get(path))}, out)


def _listed_sources(project: Path) -> re.Pattern[str]:
    """Matches at least the files that the configuration's commands name, or list as their sources."""
    try:
        entries = settings.load(settings.project_files(project)).commands.values()
    except GaplineError:  # it is told where the sources are checked
        return re.compile("")
    words = {part for entry in entries for case in entry["cases"] for word in case["words"] for part in word.split()}
    globs = {posixpath.normpath(pattern).replace("**/", "*") for entry in entries for pattern in entry["sources"]}
    named = [re.escape(posixpath.normpath(word)) for word in words]
    return re.compile("|".join([*named, *(fnmatch.translate(glob + end) for glob in globs for end in ("", "/*"))]))


def choose_project(commit: Commit, other: Commit | PurePosixPath | None) -> PurePosixPath | None:
    """The commit's project that goes with the other side, which is a commit or a project of the working tree."""
    if isinstance(other, PurePosixPath) and other in commit.projects:
        return other
    # Nothing near here may mean that the project has moved, and then its old place is gone from the other side.
    if isinstance(other, Commit):
        gone = commit.projects - other.projects
    else:
        top = git.top_of(Path())
        gone = {one for one in commit.projects if not (other and top and (top / one / "recordings").is_dir())}
    found = git.nearest(commit.projects) or sorted(gone)
    if len(found) > 1:
        raise GaplineError(
            f"{commit.name} has recordings in several folders: {', '.join(map(str, found))}. Run this in one of them."
        )
    return found[0] if found else None
