"""Sentences in no output format. Only our own templates hold markup, so a user's text can never become any."""

from __future__ import annotations

import itertools
import re
import string
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

_MARKUP = re.compile(r"(`|\*\*)")
_STYLE = attrgetter("code", "strong", "link", "uncut")


@dataclass(frozen=True)
class Span:
    text: str
    code: bool = False
    strong: bool = False
    link: str = ""
    uncut: str = ""  # the whole of a name that was shortened, which a page can search


@dataclass(frozen=True)
class Text:
    """One line of spans. `str` gives its bare words, and it is false when there are none."""

    spans: tuple[Span, ...] = ()

    def __str__(self) -> str:
        return "".join(span.text for span in self.spans)

    def __bool__(self) -> bool:
        return bool(self.spans)


def say(template: str, /, *values: object, **named: object) -> Text:
    """Fills a template of ours as `str.format` does. In the template, `backticks` and **stars** are markup.

    A value that is a `Text` keeps its spans, and any other is plain words, whatever characters it has.
    """
    formatter, position = string.Formatter(), itertools.count()
    spans: list[Span] = []
    in_code = in_strong = False
    for literal, field, spec, _ in formatter.parse(template):
        for piece in _MARKUP.split(literal):
            if piece == "`":
                in_code = not in_code
            elif piece == "**" and not in_code:
                in_strong = not in_strong
            else:
                spans.append(Span(piece, in_code, in_strong))
        if field is not None:
            value, _ = formatter.get_field(field or str(next(position)), values, named)
            inner = value.spans if isinstance(value, Text) else (Span(format(value, spec or "")),)
            spans += [replace(span, code=span.code or in_code, strong=span.strong or in_strong) for span in inner]
    if in_code or in_strong:
        raise ValueError(f"The markup of {template!r} is not closed.")
    return _text(spans)


def plain(words: Text | str) -> Text:
    return words if isinstance(words, Text) else _text([Span(words)])


def code(text: str, uncut: str = "") -> Text:
    """A name, a path or a line of code. Blank text gives nothing."""
    return Text((Span(text, code=True, uncut=uncut * (uncut != text)),) if text.strip() else ())


def link(words: Text | str, target: str) -> Text:
    """`target` is a file of ours by its relative path, or `#` and the words of a heading, or both."""
    return _text(replace(span, link=target) for span in plain(words).spans)


def join(parts: Iterable[Text | str], separator: str = " ") -> Text:
    """The parts that are not empty, with plain words between them."""
    return _text([span for part in parts if part for span in (Span(separator), *plain(part).spans)][1:])


def sentences(*parts: Text | str) -> Text:
    return join(parts)


def listing(items: Iterable[Text | str], last: str = "and") -> Text:
    """As in "a, b and c"."""
    present = [item for item in items if item]
    return join([join(present[:-1], ", "), *present[-1:]], f" {last} ")


def listing_of_some(items: Sequence[Text | str], most: int) -> Text:
    """As in "a, b and 3 more"."""
    return listing([*items[:most], f"{len(items) - most:,} more" * (len(items) > most)])


def _text(spans: Iterable[Span]) -> Text:
    """Neighbours of one style become one span, so that a renderer escapes whole words."""
    runs = itertools.groupby((span for span in spans if span.text), _STYLE)
    return Text(tuple(Span("".join(span.text for span in run), *style) for style, run in runs))
