"""The few blocks that every page is made of, and short ways to make them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from gapline.base.prose import Text, plain
from gapline.report.charts import Chart
from gapline.report.record import Record

# Times and durations are in nanoseconds. A table's times share a unit, while each duration has its own.
Kind = Literal["text", "count", "number", "time", "duration", "bytes", "share", "change", "speed", "error"]
# Words may stand in a column of any kind. A pair is an interval, and None is a figure that does not exist.
Cell = Text | str | float | tuple[float, float] | None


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


class Table(Record, frozen=True):
    columns: tuple[Column, ...]
    top_of: int = 0  # if set, the rows are the largest of so many, and the later ones may be folded away or left out


class Figure(Record, frozen=True):
    name: str  # its path from the page, less the suffix
    caption: str
    chart: Chart


class Folded(Record, frozen=True):
    summary: str  # our own words
    blocks: tuple[Block, ...]


Block = Heading | Paragraph | Bullets | Alert | Table | Figure | Folded
Page = tuple[Block, ...]
Part = Block | Text | str | Iterable["Part"] | Literal[False] | None


def page(*parts: Part) -> Page:
    """The parts' blocks in a row. Words become a paragraph, and a part that is empty or false is left out."""
    return tuple(_flattened(parts))


def _flattened(parts: Iterable[Part]) -> Iterator[Block]:
    for part in parts:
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


def folded(summary: str, *parts: Part) -> Folded | None:
    return Folded(summary, inner) if (inner := page(*parts)) else None


def column(heading: str, cells: Iterable[Any], kind: Kind = "text") -> Column:
    return Column(heading, kind, tuple(map(known, cells)))


def table(*columns: Column, top_of: int = 0) -> Table | None:
    """A column that is empty throughout is left out."""
    filled = tuple(each for each in columns if any(cell or cell == 0 for cell in each.cells))
    return Table(filled, top_of) if filled else None


def known(value: Any) -> Any:
    """None in place of NaN, or of an interval with such an end."""
    ends = value if isinstance(value, tuple) else (value,)
    return None if any(isinstance(end, float) and math.isnan(end) for end in ends) else value
