"""What `gapline diff` prints and writes, for a terminal or for a pull request."""

import json
import os
import shlex
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from importlib import metadata
from pathlib import Path

from gapline.app.diff import shareable
from gapline.base import files, git
from gapline.base.errors import GaplineError, writing_to
from gapline.base.prose import say
from gapline.compare.patches import changes_of
from gapline.compare.pull_request import PullRequest
from gapline.compare.result import Diff, Passage
from gapline.render.markdown import markdown
from gapline.report.blocks import Page, heading, page, unified_diff
from gapline.report.diff import github
from gapline.report.diff.comment import MOST_ROWS, comment
from gapline.report.diff.data import as_data

_LONGEST_COMMENT = 60_000  # GitHub takes 65,536 characters
_LONGEST_PATCH = 20_000  # that is shown, and suggested
_MOST_SUGGESTIONS = 20  # nobody clicks more into a batch


class Review:
    def __init__(self, diff: Diff, patch: Path | None = None) -> None:
        self._diff, self._patch = diff, patch

    def write(self, out: Path) -> None:
        content = {"diff.md": self.markdown(), "diff.json": self.json(), "diff.sarif": self.sarif()}
        with writing_to(out):
            for name, text in (content | {"review.json": self._suggestions()}).items():
                if text:
                    files.write(out / name, text)
                else:
                    (out / name).unlink(missing_ok=True)  # an earlier run's

    def markdown(self) -> str:
        most = MOST_ROWS
        while (
            len(text := markdown(page(comment(self._diff, most), self._patch_section()))) > _LONGEST_COMMENT
            and most > 1
        ):
            most //= 2
        return text

    def json(self) -> str:
        return _json(as_data(self._diff))

    def annotations(self) -> str:
        return github.annotations([*self._remarks, *github.remarks_on_patch(self._changes or ())])

    def sarif(self) -> str:
        project = str(git.folders_upward()[0]) if git.top_of(Path()) else "."
        return _json(github.sarif(self._remarks, metadata.version("gapline"), project))

    @cached_property
    def _pull_request(self) -> PullRequest | None:
        base, head = self._diff.commits
        if self._diff.kind == "traces" and os.environ.get("GITHUB_EVENT_NAME") == "pull_request":
            with suppress(GaplineError):  # the checkout may be too shallow
                base, head = git.commit_of("HEAD^1"), git.commit_of("HEAD")
        return PullRequest(base, head) if base and head else None

    @cached_property
    def _remarks(self) -> list[github.Remark]:
        return [one._replace(passage=self._in_tip(one.passage)) for one in github.remarks_on(self._diff)]

    def _in_tip(self, passage: Passage | None) -> Passage | None:
        if not (passage and self._pull_request):
            return passage
        line = self._pull_request.lines_in_tip(passage.path).get(passage.line)
        return replace(passage, line=line) if line else None

    @cached_property
    def _changes(self) -> list[Passage] | None:
        request = self._pull_request
        return changes_of(self._patch, request.tip if request else None) if self._patch else []

    def _patch_section(self) -> Page:
        if not self._patch:
            return ()
        name = shareable(str(self._patch))
        if self._changes is None:
            return page(say("The patch `{}` does not apply to this code, so it is not suggested.", name))
        text = self._patch.read_text(errors="replace")
        how = say("Apply it with `git apply {}`, and record again.", shlex.quote(name))
        return page(heading(3, "A patch"), how, len(text) <= _LONGEST_PATCH and unified_diff(text))

    def _suggestions(self) -> str:
        """A part of a patch may break the program, so its changes are suggested only if all of them can be."""
        request, changes = self._pull_request, self._changes
        if not (request and changes and self._patch):
            return ""
        fits = len(changes) <= _MOST_SUGGESTIONS and self._patch.stat().st_size <= _LONGEST_PATCH
        suggested = changes if fits and all(change.before and request.shows(change) for change in changes) else []
        why = (
            "" if suggested else "GitHub cannot offer it as suggestions: it is long, or goes beyond the changed lines."
        )
        return _json(github.review(markdown(page(self._patch_section(), why)), request.tip, suggested))


def _json(data: object) -> str:
    return json.dumps(data, indent=1, allow_nan=False) + "\n"
