"""The few blocks that every page is made of, and short ways to make them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from gapline.base.prose import Text, plain
from gapline.report.charts import Chart
from gapline.report.record import Record

# Times and durations are in nanoseconds. A table's times share a unit, while each duration has its own.
Kind = Literal["text", "count", "number", "time", "duration", "bytes", "share", "change", "speed", "error"]
# Words may stand in a column of any kind. A pair is an interval, and None is a figure that does not exist.
Cell = Text | str | float | tuple[float, float] | None

_CONTEXT_LINES = 3  # as in a diff


class Heading(Record, frozen=True):
    level: int
    text: Text


class Paragraph(Record, frozen=True):
    text: Text
    small: bool = False


class Bullets(Record, frozen=True):
    items: tuple[Text, ...]


class Alert(Record, frozen=True):
    severity: Literal["note", "warning", "caution"]
    paragraphs: tuple[Text, ...]


class Column(Record, frozen=True):
    heading: str
    kind: Kind
    cells: tuple[Cell, ...]
    whole: float | None = None  # what the cells are parts of. The table then ends in the rest, and the total


class Table(Record, frozen=True):
    columns: tuple[Column, ...]
    top_of: int = 0  # if set, the rows are the largest of so many, and the later ones may be folded away or left out


class Figure(Record, frozen=True):
    name: str  # its path from the page, less the suffix
    caption: str
    chart: Chart


class ExcerptLine(Record, frozen=True):
    number: int
    text: str
    notes: tuple[Text, ...] = ()


class Excerpt(Record, frozen=True):
    """Lines of a source file, some with notes. Where their numbers jump, lines are left out."""

    file: str
    language: str  # as GitHub names it: python, cuda
    lines: tuple[ExcerptLine, ...]


class UnifiedDiff(Record, frozen=True):
    text: str


class Folded(Record, frozen=True):
    summary: str  # our own words
    blocks: tuple[Block, ...]


Block = Heading | Paragraph | Bullets | Alert | Table | Figure | Excerpt | UnifiedDiff | Folded
Page = tuple[Block, ...]
Part = Block | Text | str | Iterable["Part"] | Literal[False] | None


def page(*given: Part) -> Page:
    """The parts' blocks in a row. Words become a paragraph, and a part that is empty or false is left out."""
    return tuple(_flattened(given))


def _flattened(given: Iterable[Part]) -> Iterator[Block]:
    for part in given:
        if isinstance(part, Text | str):
            yield from [Paragraph(plain(part))] if part else []
        elif isinstance(part, Block):
            yield part
        elif part:
            yield from _flattened(part)


def heading(level: int, words: Text | str) -> Heading:
    return Heading(level, plain(words))


def bullets(items: Iterable[Text | str]) -> Bullets | None:
    present = tuple(plain(item) for item in items if item)
    return Bullets(present) if present else None


def warning(words: Text | str) -> Alert:
    return Alert("warning", (plain(words),))


def folded(summary: str, *given: Part) -> Folded | None:
    return Folded(summary, inner) if (inner := page(*given)) else None


def column(heading: str, cells: Iterable[Any], kind: Kind = "text") -> Column:
    return Column(heading, kind, tuple(map(known, cells)))


def parts(heading: str, cells: Iterable[Any], kind: Kind, whole: float | None = None) -> Column:
    """A column that adds up: to `whole`, with a row for what its cells leave of that, or else to their sum."""
    filled = column(heading, cells, kind).cells
    return Column(heading, kind, filled, float(sum_of(filled) if whole is None else whole))


def sum_of(cells: Iterable[Cell]) -> float:
    return sum(cell for cell in cells if not isinstance(cell, Text | str | tuple | None))


def table(*columns: Column, top_of: int = 0) -> Table | None:
    """A column that is empty throughout is left out."""
    filled = tuple(each for each in columns if any(cell or cell == 0 for cell in each.cells))
    return Table(filled, top_of) if filled else None


def excerpt(
    file: str,
    source: str,
    notes: Mapping[int, Sequence[Text | str]],
    *,
    first_line: int = 1,
    language: str = "",
) -> Excerpt | None:
    """The lines that have notes, with a few around each.

    `source` begins at line `first_line` of the file. The language is that of the file's suffix, unless it is given.
    """
    lines = tuple(
        ExcerptLine(number, text.expandtabs(4).rstrip(), tuple(map(plain, notes.get(number, ()))))
        for number, text in enumerate(source.rstrip().split("\n"), first_line)
        if any(abs(number - noted) <= _CONTEXT_LINES for noted in notes)
    )
    language = language or ("python" if file.endswith(".py") else "cuda")
    return Excerpt(file, language, lines) if any(line.text for line in lines) else None


def unified_diff(text: str) -> UnifiedDiff | None:
    return UnifiedDiff(text) if text.strip() else None


def known(value: Any) -> Any:
    """None in place of NaN, or of an interval with such an end."""
    ends = value if isinstance(value, tuple) else (value,)
    return None if any(isinstance(end, float) and math.isnan(end) for end in ends) else value
