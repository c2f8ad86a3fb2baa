"""Keeps other people's text as text: in the terminal and in a spreadsheet."""

import re

_CONTROL = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
# A spreadsheet that splits at semicolons or tabs starts a field after each, and some read the full-width signs too.
_FORMULA = re.compile('(?:^|[;\t])(?=[\\s"]*[-=+@\uff0b\uff0d\uff1d\uff20])|^(?=[\t\r\n])')


def terminal(text: str) -> str:
    """One line, with control characters spelled out."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def spreadsheet(text: str) -> str:
    """A CSV field that a spreadsheet will not run as a formula."""
    return _FORMULA.sub(r"\g<0>'", text)


def shorten_start(text: str, width: int = 80) -> str:
    """For a path, whose end says most."""
    return text if len(text) <= width else f"…{text[1 - width :]}"


def shorten(text: str, width: int = 80) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


def lines_of(content: bytes | None) -> list[str]:
    """Of a file in any encoding, or of none."""
    return [line.decode(errors="replace") for line in (content or b"").splitlines()]
