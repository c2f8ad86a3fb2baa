"""A pull request as GitHub shows it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import Path

from gapline.base import git
from gapline.base.errors import GaplineError
from gapline.base.text import lines_of
from gapline.compare.result import Passage

_HUNK = re.compile(rb"^@@ -\S+ \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
# What GitHub's own diff does, whatever the user's git is set to.
_AS_GITHUB = ("--no-ext-diff", "--no-textconv", "--no-color", "--diff-algorithm=myers", "--inter-hunk-context=0", "-U3")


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
