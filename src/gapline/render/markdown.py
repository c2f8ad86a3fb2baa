"""Pages as GitHub's markdown. All escaping is here, and all words pass through it, ours too."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import assert_never
from urllib.parse import quote

from gapline.base.prose import Span, Text
from gapline.base.text import terminal
from gapline.render.cells import added_up, in_words
from gapline.render.source import diff_lines, excerpt_lines
from gapline.report import blocks
from gapline.report.blocks import Block, Page, Table

GENERATED = "<!-- Made by gapline from recordings/. An edit here is lost on the next run. -->"

_UNFOLDED_ROWS, _MOST_ROWS = 8, 33
_CODE_WIDTH = 100  # what GitHub shows of a block of code with no scrolling
# GitHub finds links, mentions, references, emoji and formulas in the text after it has removed the backslashes.
_LINKED = re.compile(r"@\w|://|www\.|(?:#|\bGH-)\d|:[\w+-]+:|\$", re.IGNORECASE)
_INLINE_MARKUP = re.compile(r"[\\`*_\[\]<>&~#!]")
_BLOCK_MARKUP = re.compile(r"^(?:[0-9]+(?=[.)](?: |$))|(?=[-+=]))")


def markdown(page: Page) -> str:
    return "\n\n".join(map(_block, page)) + "\n"


def _block(block: Block) -> str:
    match block:
        case blocks.Heading(level, text):
            return f"{'#' * level} {_inline(text)}"
        case blocks.Paragraph(text, small):
            return f"<sub>{_inline(text)}</sub>" if small else _paragraph(text)
        case blocks.Bullets(items):
            return "\n".join(f"- {_paragraph(item)}" for item in items)
        case blocks.Alert(severity, paragraphs):
            return f"> [!{severity.upper()}]\n" + "\n>\n".join(f"> {_paragraph(text)}" for text in paragraphs)
        case Table():
            return _table(block)
        case blocks.Figure(name, caption):
            return f"![{_escaped(caption)}]({quote(name)}.svg)"
        case blocks.Excerpt(_, language):
            return _fenced(language, excerpt_lines(block, _CODE_WIDTH))
        case blocks.UnifiedDiff():
            return _fenced("diff", (text for _, text in diff_lines(block)))
        case blocks.Folded(summary, inner):
            return _folded(summary, markdown(inner))
    assert_never(block)


def _fenced(language: str, lines: Iterable[str]) -> str:
    text = "\n".join(lines)
    fence = _fence(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def _fence(text: str, shortest: int = 1) -> str:
    return "`" * max(max(map(len, re.findall("`+", text)), default=0) + 1, shortest)


def _folded(summary: str, body: str) -> str:
    return f"<details>\n<summary>{html.escape(summary)}</summary>\n\n{body.strip()}\n\n</details>"


def _table(table: Table) -> str:
    """Of a long ranking, the later rows are folded away."""
    rule = ["---" if column.kind == "text" else "--:" for column in table.columns]

    def lines(rows: Sequence[Sequence[Text]]) -> str:
        headings, *body = ([_inline(cell).replace("|", r"\|") for cell in row] for row in rows)
        return "\n".join(f"| {' | '.join(row)} |" for row in (headings, rule, *body))

    headings, *rows = in_words(table)
    later = rows[_UNFOLDED_ROWS:_MOST_ROWS]
    if not table.top_of or len(later) <= 2:
        return lines(in_words(added_up(table)[0], table))
    first = lines(in_words(added_up(table, _UNFOLDED_ROWS)[0], table))
    return f"{first}\n\n{_folded(f'The next {len(later)}, of {table.top_of:,} rows', lines([headings, *later]))}"


def _paragraph(text: Text) -> str:
    return _BLOCK_MARKUP.sub(r"\g<0>\\", _inline(text))


def _inline(text: Text) -> str:
    runs = []
    for (strong, target), spans in groupby(text.spans, attrgetter("strong", "link")):
        pieces = groupby((piece for span in spans for piece in _pieces(span)), itemgetter(0))
        run = "".join((_code if is_code else _escaped)("".join(map(itemgetter(1), same))) for is_code, same in pieces)
        if target:
            path, _, heading = target.partition("#")
            run = f"[{run}]({quote(path)}{heading and '#' + _anchor(heading)})"
        # Stars beside a space are no markup.
        runs.append(re.sub(r"\S.*\S|\S", r"**\g<0>**", run) if strong else run)
    return "".join(runs).strip(" ")


def _pieces(span: Span) -> Iterator[tuple[bool, str]]:
    """Whether each piece is code, and its text. A word that GitHub would link becomes code."""
    if span.code:
        yield True, terminal(span.text)
    else:
        for word in re.findall("[^ ]+| ", re.sub(" +", " ", terminal(span.text))):
            yield bool(_LINKED.search(word)), word


def _escaped(words: str) -> str:
    return _INLINE_MARKUP.sub(r"\\\g<0>", words)


def _code(text: str) -> str:
    """A code span, in which GitHub reads no markup, link, mention or emoji."""
    fence = _fence(text)
    pad = " " if text[0] in "` " or text[-1] in "` " else ""
    return f"{fence}{pad}{text}{pad}{fence}"


def _anchor(heading: str) -> str:
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
