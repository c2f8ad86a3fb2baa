"""HTML elements. All escaping is here: whatever is not already `Html` is text."""

import html
from collections.abc import Iterable
from typing import Literal

from gapline.base.prose import Span, Text
from gapline.base.text import terminal


class Html(str):
    """Markup of our own making."""


Content = str | Text | Iterable["Content"] | Literal[False] | None


def element(tag: str, *content: Content, **attributes: object) -> Html:
    """`tag` may end in `.classes`. In an attribute's name `_` is `-`, and one that is None or False is left out."""
    tag, *classes = tag.split(".")
    written = "".join(
        f' {name.replace("_", "-")}="{"" if value is True else _escaped(str(value))}"'
        for name, value in {"class": " ".join(classes) or None, **attributes}.items()
        if value is not None and value is not False
    )
    return Html(f"<{tag}{written}>" + f"{markup(content)}</{tag}>" * (tag not in ("input", "meta", "link")))


def markup(content: Content) -> Html:
    match content:
        case Html():
            return content
        case str():
            return Html(_escaped(content))
        case Text(spans):
            return markup(map(_span, spans))
    return Html("".join(map(markup, content or ())))


def _span(span: Span) -> Content:
    words = element("code", span.text, title=span.uncut or None) if span.code else span.text
    return element("strong", words) if span.strong else words


def _escaped(text: str) -> str:
    return html.escape(terminal(text))
