"""A pull request as GitHub shows it, and a patch as changes to its lines."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import Path

from gapline.base import git
from gapline.base.errors import GaplineError
from gapline.compare.result import Passage
from trace_tables.scratch import private_folder

_HUNK = re.compile(rb"^@@ -\S+ \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
# What GitHub's own diff does, whatever the user's git is set to.
_AS_GITHUB = ("--no-ext-diff", "--no-textconv", "--no-color", "--diff-algorithm=myers", "--inter-hunk-context=0", "-U3")


def lines_of(content: bytes | None) -> list[str]:
    return [line.decode(errors="replace") for line in (content or b"").splitlines()]


@dataclass
class PullRequest:
    base: str
    head: str  # the pull request's last commit, or that merged into the base, as a workflow checks it out

    @cached_property
    def tip(self) -> str:
        """The commit whose line numbers GitHub shows. Read from the object, as a shallow clone may hide parents."""
        header = git.output("cat-file", "commit", self.head).partition(b"\n\n")[0].decode(errors="replace")
        parents = re.findall(r"^parent (\w+)", header, re.MULTILINE)
        if len(parents) == 2 and parents[0] == self.base:
            with suppress(GaplineError):
                return git.commit_of(parents[1])
        return self.head

    def lines_in_tip(self, path: str) -> dict[int, int]:
        """The number there of each of the head's lines."""
        head, tip = map(lines_of, git.contents([f"{self.head}:{path}", f"{self.tip}:{path}"]))
        blocks = [(0, 0, len(head))] if head == tip else SequenceMatcher(None, head, tip, False).get_matching_blocks()
        return {here + offset + 1: there + offset + 1 for here, there, size in blocks for offset in range(size)}

    def shows(self, passage: Passage) -> bool:
        """Whether some of the tip's lines lie in one hunk of its diff. GitHub refuses a comment on any others."""
        in_tip = self.lines_in_tip(passage.path)
        wanted = range(passage.line, passage.line + len(passage.before or ()))
        return any({in_tip.get(line) for line in hunk}.issuperset(wanted) for hunk in self._hunks(passage.path))

    def _hunks(self, path: str) -> Iterator[range]:
        paths = (f"{git.top_of(Path())}/{name}" for name in {path, self._old_names.get(path, path)})
        for first, size in _HUNK.findall(git.output("diff", "-M", *_AS_GITHUB, self.base, self.head, "--", *paths)):
            yield range(int(first), int(first) + int(size or 1))

    @cached_property
    def _old_names(self) -> dict[str, str]:
        renames = git.output("diff-tree", "-r", "-M", "-z", "--name-status", "--diff-filter=R", self.base, self.head)
        words = os.fsdecode(renames).split("\0")
        return dict(zip(words[2::3], words[1::3], strict=False))


def changes_of(patch: Path, commit: str | None) -> list[Passage] | None:
    """What a patch for this folder does to a commit, or to the files here. None if it does not apply.

    Each change replaces at least one line, at the number that this has before the patch.
    """
    here = git.folders_upward()[0] if git.top_of(Path()) else Path()
    with private_folder() as scratch:
        listed = _apply(patch, scratch, "--numstat", "-z")
        if listed.returncode:
            raise GaplineError(f"{patch} cannot be read as a patch: {listed.stderr.decode(errors='replace').strip()}")
        names = [os.fsdecode(entry.split(b"\t", 2)[2]) for entry in listed.stdout.split(b"\0")[:-1]]
        if any(Path(name).is_absolute() or ".." in Path(name).parts for name in names):
            raise GaplineError(f"{patch} names a file outside this folder. Run this where the patch was made.")
        old = git.contents([f"{commit}:{here / name}" for name in names]) if commit else list(map(_bytes_of, names))
        for name, content in zip(names, old, strict=True):
            if content is not None:
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name).write_bytes(content)
        if _apply(patch, scratch, "--ignore-whitespace").returncode:
            return None
        new = [_bytes_of(scratch / name) for name in names]
    files = zip(names, map(lines_of, old), map(lines_of, new), strict=True)
    return [change for name, before, now in files for change in _changes(str(here / name), before, now)]


def _apply(patch: Path, folder: Path, *options: str) -> subprocess.CompletedProcess[bytes]:
    outside_any_repository = os.environ | {"GIT_DIR": os.devnull}
    command = ["git", "apply", *options, "--", str(patch.absolute())]
    return subprocess.run(command, cwd=folder, env=outside_any_repository, capture_output=True)


def _bytes_of(path: Path | str) -> bytes | None:
    return Path(path).read_bytes() if Path(path).is_file() and not Path(path).is_symlink() else None


def _changes(path: str, before: list[str], now: list[str]) -> Iterator[Passage]:
    spans: list[list[int]] = []
    for kind, first, last, start, end in SequenceMatcher(None, before, now, autojunk=False).get_opcodes():
        if kind == "insert" and before:  # it takes a neighbour with it
            first, last, start, end = (first - 1, last, start - 1, end) if first else (0, 1, start, end + 1)
        if kind != "equal" and spans and first < spans[-1][1]:
            spans[-1][1::2] = last, end
        elif kind != "equal":
            spans.append([first, last, start, end])
    return (
        Passage(path, first + 1, tuple(now[start:end]), tuple(before[first:last])) for first, last, start, end in spans
    )
