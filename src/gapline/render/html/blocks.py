"""Any block as HTML. The page's script makes every table sort and filter."""

from typing import assert_never

from gapline.base.prose import Text
from gapline.render.cells import in_words
from gapline.render.html.elements import Html, element
from gapline.render.svg import svg
from gapline.report.blocks import Alert, Block, Bullets, Column, Figure, Folded, Heading, Paragraph, Table


def block(given: Block) -> Html:
    match given:
        case Heading(level, text):
            return element(f"h{level}", text)
        case Paragraph(text, small):
            return element("p.note" if small else "p", text)
        case Bullets(items):
            return element("ul", (element("li", item) for item in items))
        case Alert(severity, paragraphs):
            return element(f"aside.{severity}", (element("p", text) for text in paragraphs))
        case Table():
            return _table(given)
        case Figure(_, caption, chart):
            drawn = svg(chart)
            return element("figure", Html(drawn[drawn.index("<svg") :]), role="img", aria_label=caption)
        case Folded(summary, blocks):
            return element("details", element("summary", summary), map(block, blocks))
    assert_never(given)


def _table(table: Table) -> Html:
    headings, *rows = in_words(table)
    head = (
        element("th" if column.kind == "text" else "th.number", element("button", words, type="button"))
        for column, words in zip(table.columns, headings, strict=True)
    )
    body = (
        element("tr", (_cell(column, row, words) for column, words in zip(table.columns, cells, strict=True)))
        for row, cells in enumerate(rows)
    )
    return element(
        "div.table",
        element("div.scrolls", element("table", element("thead", element("tr", head)), element("tbody", body))),
        table.top_of > len(rows)
        and element("p.note", f"These are the largest {len(rows):,} of {table.top_of:,} rows."),
    )


def _cell(column: Column, row: int, words: Text) -> Html:
    if column.kind == "text":
        return element("td", words)
    cell = column.cells[row]
    value = cell[0] if isinstance(cell, tuple) else None if isinstance(cell, Text | str) else cell
    share = f"--share:{value:.1%}" if column.kind == "share" and value else None
    return element("td.number", words, data_value=value, style=share)
