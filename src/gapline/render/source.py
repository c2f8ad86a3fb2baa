"""Excerpts of source and diffs, line by line, for any format."""

import re
import textwrap
from collections.abc import Iterator
from typing import Literal

from gapline.base.prose import Text
from gapline.base.text import terminal
from gapline.report.blocks import Excerpt, ExcerptLine, UnifiedDiff

DiffRole = Literal["file", "hunk", "added", "removed", "kept"]

_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_NARROWEST_NOTE = 40


def with_backticks(text: Text) -> str:
    return "".join(f"`{span.text}`" if span.code else span.text for span in text.spans)


def dedented(excerpt: Excerpt) -> Iterator[tuple[ExcerptLine, str, bool]]:
    """Each line, its text less the indent that all share, and whether lines are left out before it."""
    texts = textwrap.dedent("\n".join(terminal(line.text) for line in excerpt.lines)).split("\n")
    for before, line, text in zip((excerpt.lines[0], *excerpt.lines), excerpt.lines, texts, strict=False):
        yield line, text, line.number > before.number + 1


def excerpt_lines(excerpt: Excerpt, width: int) -> Iterator[str]:
    """Numbered lines, with each note as a comment under its own."""
    comment, digits = "#" if excerpt.language == "python" else "//", len(str(excerpt.lines[-1].number))
    yield f"{comment} {terminal(excerpt.file)}"
    for line, text, after_jump in dedented(excerpt):
        if after_jump:
            yield f"{'⋮':>{digits}}"
        yield f"{line.number:>{digits}}  {text}".rstrip()
        margin = " " * (digits + 2 + len(text) - len(text.lstrip())) + comment
        for note in line.notes:
            room = max(width - len(margin) - 3, _NARROWEST_NOTE)
            wrapped = textwrap.wrap(
                terminal(with_backticks(note)), room, break_long_words=False, break_on_hyphens=False
            )
            yield from (f"{margin} {' ' if index else '^'} {words}" for index, words in enumerate(wrapped))


def diff_lines(diff: UnifiedDiff) -> Iterator[tuple[DiffRole, str]]:
    """A hunk's lines are counted, as one that removes `-- x` looks like a file's name."""
    old = new = 0
    for raw in diff.text.rstrip("\n").split("\n"):
        text = terminal(raw[:1] + raw[1:].removesuffix("\r").expandtabs(4))
        if old > 0 or new > 0 or text.startswith("\\"):
            old, new = old - (text[:1] in "- "), new - (text[:1] in "+ ")
            yield "added" if text[:1] == "+" else "removed" if text[:1] == "-" else "kept", text
        elif hunk := _HUNK.match(text):
            old, new = map(int, hunk.groups("1"))
            yield "hunk", text
        else:
            yield "file", text
