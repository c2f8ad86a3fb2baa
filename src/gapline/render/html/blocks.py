"""Any block as HTML. The page's script makes every table sort and filter."""

from typing import assert_never

from gapline.base.prose import Text
from gapline.render.cells import added_up, in_words, unit_of_time
from gapline.render.html.elements import Html, element
from gapline.render.source import dedented, diff_lines
from gapline.render.svg import svg
from gapline.report import blocks
from gapline.report.blocks import Block, Column, Excerpt, Table


def block(given: Block) -> Html:
    match given:
        case blocks.Heading(level, text):
            return element(f"h{level}", text)
        case blocks.Paragraph(text, small):
            return element("p.note" if small else "p", text)
        case blocks.Bullets(items):
            return element("ul", (element("li", item) for item in items))
        case blocks.Alert(severity, paragraphs):
            return element(f"aside.{severity}", (element("p", text) for text in paragraphs))
        case Table():
            return _table(given)
        case blocks.Figure(_, caption, chart):
            drawn = svg(chart)
            return element("figure", Html(drawn[drawn.index("<svg") :]), role="img", aria_label=caption, tabindex=0)
        case Excerpt():
            return _excerpt(given)
        case blocks.UnifiedDiff():
            lines = (element(f"div.{role}", element("code", text)) for role, text in diff_lines(given))
            return element("div.diff", element("div", lines), tabindex=0)
        case blocks.Folded(summary, inner):
            return element("details", element("summary", summary), map(block, inner))
    assert_never(given)


def _excerpt(excerpt: Excerpt) -> Html:
    rows = (
        element(
            "tr" + ".apart" * after_jump + ".noted" * bool(line.notes),
            element("td.line", str(line.number)),
            element("td", element("code", text), (element("p", note) for note in line.notes)),
            data_excerpt_line=f"{excerpt.file}:{line.number}",
        )
        for line, text, after_jump in dedented(excerpt)
    )
    title = element("tr", element("th", element("code", excerpt.file), colspan=2))
    return element("div.source", element("table", title, rows), tabindex=0)


def _table(given: Table) -> Html:
    table, count = added_up(given)
    headings, *rows = in_words(table, given)
    head = (
        element(
            "th" if column.kind == "text" else "th.number",
            element("button", words, type="button"),
            data_adds=column.whole is not None and column.kind,
            data_unit=column.kind == "time" and unit_of_time(given)[1],
        )
        for column, words in zip(table.columns, headings, strict=True)
    )
    body = [
        element(
            "tr", (_cell(column, row, words, row < count) for column, words in zip(table.columns, cells, strict=True))
        )
        for row, cells in enumerate(rows)
    ]
    return element(
        "div.table",
        element(
            "div.scrolls",
            element(
                "table",
                element("thead", element("tr", head)),
                element("tbody", body[:count]),
                element("tfoot", body[count:]),
            ),
            tabindex=0,
        ),
        table.top_of > count and element("p.note", f"These are the largest {count:,} of {table.top_of:,} rows."),
    )


def _cell(column: Column, row: int, words: Text, with_bar: bool) -> Html:
    if column.kind == "text":
        return element("td", words)
    cell = column.cells[row]
    value = cell[0] if isinstance(cell, tuple) else None if isinstance(cell, Text | str) else cell
    share = f"--share:{value:.1%}" if column.kind == "share" and value and with_bar else None
    return element("td.number", words, data_value=value, style=share)
