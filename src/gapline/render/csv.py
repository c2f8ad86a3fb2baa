"""A report's findings as CSV."""

from msgspec.structs import asdict

from gapline.base.csv_text import csv_text
from gapline.report.model import Report

COLUMNS = (
    "pattern",
    "range",
    "location",
    "count",
    "saving_ns",
    "alone_ns",
    "wall_ns",
    "other_locations",
    "step_ns",
    "step_saving_ns",
    "rank",
    "fix",
    "step_low_ns",
    "step_high_ns",
    "step_cost_ns",
    "kind",
)


def findings_csv(report: Report) -> str:
    rows = []
    for finding in report.findings:
        others = [line.location for line in finding.lines if line.location != finding.location]
        rows.append(asdict(finding) | {"other_locations": "; ".join(others), "fix": str(finding.fix)})
    return csv_text(COLUMNS, rows)
