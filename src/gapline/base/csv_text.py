"""Rows as CSV, in which text stays text in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gapline.base.text import spreadsheet


def csv_text(columns: Sequence[str], rows: Iterable[Mapping[Any, Any]]) -> str:
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(columns)
    for row in rows:
        writer.writerow(spreadsheet(cell) if isinstance(cell := row[name], str) else cell for name in columns)
    return out.getvalue()
