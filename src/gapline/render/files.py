"""The files that a page or a report is made of, by their paths from its folder."""

from collections.abc import Mapping

from gapline.render.csv import findings_csv
from gapline.render.json import report_json
from gapline.render.markdown import GENERATED, markdown
from gapline.render.svg import svg
from gapline.report.blocks import Figure, Page
from gapline.report.layout import report_page
from gapline.report.model import Report
from gapline.report.record import find


def figure_files(records: object) -> dict[str, str]:
    return {f"{figure.name}.svg": svg(figure.chart) for figure in find(Figure, records)}


def published_files(pages: Mapping[str, Page]) -> dict[str, str]:
    """The pipeline's pages are marked as its own."""
    texts = {name: f"{GENERATED}\n{markdown(page)}" for name, page in pages.items()}
    return texts | figure_files(tuple(pages.values()))


def report_files(report: Report) -> dict[str, str]:
    texts = {"findings.csv": findings_csv(report), "report.json": report_json(report)}
    return figure_files(report) | texts | {"report.md": markdown(report_page(report))}
