"""Keeps other people's text as text: in markdown, in the terminal and in a spreadsheet."""

import re

_CONTROL = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
# GitHub finds links, mentions, references, emoji and formulas in the text after it has removed the backslashes.
_LINKED = re.compile(r"@\w|://|www\.|(?:#|\bGH-)\d|:[\w+-]+:|\$", re.IGNORECASE)
_INLINE_MARKUP = re.compile(r"[\\`*_\[\]<>&~#!]")
_BLOCK_MARKUP = re.compile(r"^ ?(?:[0-9]+(?=[.)](?: |$))|(?=[-+=]))")
# A spreadsheet that splits at semicolons or tabs starts a field after each, and some read the full-width signs too.
_FORMULA = re.compile('(?:^|[;\t])(?=[\\s"]*[-=+@\uff0b\uff0d\uff1d\uff20])|^(?=[\t\r\n])')


def terminal(text: str) -> str:
    """One line, with control characters spelled out."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def code(text: str) -> str:
    """A markdown code span, in which GitHub reads no markup, link, mention or emoji."""
    text = terminal(text)
    if not text.strip():
        return ""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    pad = " " if text[0] in "` " or text[-1] in "` " else ""
    return f"{fence}{pad}{text}{pad}{fence}"


def prose(text: str) -> str:
    """Text inside a markdown sentence, such as a GPU's name. A word that GitHub would link becomes code."""
    words = re.split(" +", terminal(text))
    escaped = (code(word) if _LINKED.search(word) else _INLINE_MARKUP.sub(r"\\\g<0>", word) for word in words)
    return _BLOCK_MARKUP.sub(r"\g<0>\\", " ".join(escaped))


def spreadsheet(text: str) -> str:
    """A CSV field that a spreadsheet will not run as a formula."""
    return _FORMULA.sub(r"\g<0>'", text)


def shorten(text: str, width: int = 80) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"
