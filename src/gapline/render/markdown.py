"""Markdown pages from the templates, and the blocks that they share."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import jinja2

from gapline.base import text, units


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], align: str = "") -> str:
    """A table of cells that are markdown already. `align` has an l or an r for each column."""
    rule = ["--:" if side == "r" else "---" for side in align.ljust(len(headings), "l")]
    return "\n".join(
        "| " + " | ".join(str(cell).replace("|", r"\|") for cell in row) + " |" for row in (headings, rule, *rows)
    )


def folded(summary: str, body: str) -> str:
    """A block that opens on a click. `summary` is HTML, so it must hold none of the user's text."""
    return f"<details>\n<summary>{summary}</summary>\n\n{body}\n\n</details>"


def listing(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def anchor(heading: str) -> str:
    """The fragment by which GitHub links to a heading."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("gapline.render"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (text.code, text.prose, text.shorten, listing, anchor)
    filters_of_numbers = (units.number, units.duration, units.percent)
    templates.filters.update({function.__name__: function for function in (*filters, *filters_of_numbers)})
    templates.globals.update(folded=folded)
    return templates


def page(template: str, /, **values: Any) -> str:
    return re.sub(r"\n{3,}", "\n\n", _templates().get_template(template).render(values)).strip() + "\n"
