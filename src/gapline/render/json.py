"""A report as JSON, for scripts. report.schema.json describes it."""

import json
import math
from typing import Any

import msgspec

from gapline.report.model import Report
from gapline.report.record import Record

FORMAT = 1


def report_json(report: Report) -> str:
    data = msgspec.to_builtins(report, enc_hook=lambda number: number.item())  # a cell may be one of NumPy's
    return json.dumps({"format": FORMAT} | _plain(data), indent=1) + "\n"


def record_json(record: Record) -> str:
    """For try.json and fix.json."""
    return msgspec.json.encode(record, enc_hook=lambda number: number.item()).decode() + "\n"


def _plain(value: Any) -> Any:
    """Each text is one string. A figure keeps the name of its file, and not its chart."""
    match value:
        case {"spans": spans}:
            return "".join(span["text"] for span in spans)
        case dict():
            return {key: _plain(each) for key, each in value.items() if key != "chart"}
        case list() | tuple():
            return list(map(_plain, value))
        case float():
            return int(value) if value.is_integer() else value if math.isfinite(value) else None
    return value
