"""Finds a project's recordings in a commit, and writes them to a scratch folder."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from gapline import settings
from gapline.base import git
from gapline.base.errors import GaplineError
from gapline.store.recording import FILES, MANIFEST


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
        """Writes the recordings, what declares the workloads, and the Python files that the recordings name."""
        own = {path.relative_to(project): blob for path, blob in self.files.items() if path.is_relative_to(project)}
        stored = {
            path: blob for path, blob in own.items() if path.parts[:1] == ("recordings",) and len(path.parts) <= 3
        }
        if link := next((path for path, blob in stored.items() if blob is None), None):
            raise GaplineError(
                f"{self.name}:{project / link} is a link or a submodule, so the commit does not hold that recording. "
                "Check out both sides, and compare their folders."
            )
        if absent := git.extract({path: blob for path, blob in stored.items() if blob and len(path.parts) == 3}, out):
            raise GaplineError(
                f"{self.name}:{project / absent[0]} is in Git LFS, and its content is not in this clone. "
                f"Install git-lfs, and run: git lfs fetch origin {self.hash}"
            )
        named = b"".join(manifest.read_bytes() for manifest in out.glob(f"recordings/*/{MANIFEST}"))

        def wanted(path: PurePosixPath) -> bool:
            script = path.suffix == ".py" and (path.parent.name == "workloads" or os.fsencode(path.name) in named)
            return script or Path(path) in settings.FILES

        git.extract({path: blob for path, blob in own.items() if blob and wanted(path)}, out)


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
