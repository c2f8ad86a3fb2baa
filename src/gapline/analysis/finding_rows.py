"""Findings as the rows of `Diagnosis.findings`."""

from typing import Any

from gapline.analysis.findings import Finding
from gapline.analysis.observed import Observation

FINDING_COLUMNS = {
    **dict.fromkeys(("pattern", "range", "location"), "str"),
    "count": "int64",
    **dict.fromkeys(("saving_ns", "alone_ns"), "Int64"),
    "wall_ns": "int64",
    "other_locations": "str",
    "step_ns": "int64",
    "step_saving_ns": "Int64",
    "rank": "int64",
    "fix": "str",
    **dict.fromkeys(("step_low_ns", "step_high_ns", "step_cost_ns"), "Int64"),
    "kind": "str",
    "trusted": "bool",
    **dict.fromkeys(("outermost", "form", "call"), "str"),
}


def row_of(finding: Finding) -> dict[str, Any]:
    same = ("pattern", "range", "location", "count", "rank", "outermost", "call", "form")
    savings = ("saving_ns", "alone_ns", "step_saving_ns", "step_low_ns", "step_high_ns")
    promised = finding.trusted and finding.is_promised
    return {
        **{name: getattr(finding, name) for name in same},
        **{name: round(getattr(finding, name)) if promised else None for name in savings},
        "step_cost_ns": round(finding.step_saving_ns) if finding.trusted and not promised else None,
        "trusted": promised,
        "wall_ns": finding.step.wall_ns,
        "other_locations": "; ".join(finding.other_locations),
        "step_ns": round(finding.step.step_ns),
        "fix": str(finding.advice),
        "kind": finding.step.name,
    }


def observed_row(seen: Observation) -> dict[str, Any]:
    blank = {name: "" if kind == "str" else None for name, kind in FINDING_COLUMNS.items()}
    same = ("pattern", "count", "wall_ns", "step_ns", "step_cost_ns", "rank")
    places = {"location": "".join(seen.lines[:1]), "other_locations": "; ".join(seen.lines[1:])}
    return blank | {name: getattr(seen, name) for name in same} | places | {"trusted": False, "fix": str(seen.advice)}
