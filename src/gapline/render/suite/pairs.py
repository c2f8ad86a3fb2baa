"""Anti-patterns beside their fixed twins: what the trace names, and the predicted saving beside the measured one."""

from statistics import median
from typing import Any

import pandas as pd

from gapline.analysis import per_call
from gapline.analysis.findings import locations_of
from gapline.analysis.savings import STARVING
from gapline.base.units import percent, plural
from gapline.render.advice import advice
from gapline.render.suite.measured import Measured
from gapline.render.suite.words import Case, clearly_faster
from gapline.render.timeline import timeline

Pair = dict[str, Any]


def blocking_findings(measured: Measured, label: str) -> pd.DataFrame:
    """A case's waits, readbacks, copies and allocations, the largest saving first."""
    found = measured.diagnosis.findings
    return found[(found["outermost"] == label) & ~found["pattern"].isin(STARVING)]


def explained(measured: Measured, finding: Case) -> dict[str, Any]:
    """A finding in words, for one call."""
    calls = measured.totals["calls"][finding["outermost"]]
    one_call = {**finding, **{name: max(1, round(finding[name] / calls)) for name in ("count", "spent_ns", "bytes")}}
    return {
        "pattern": finding["pattern"],
        **advice(one_call, measured.diagnosis.pinned)._asdict(),
        "lines": [(place, measured.line_text(place)) for place in locations_of(finding)],
        "saving_ns": finding["saving_ns"] / calls if finding["trusted"] else None,
    }


def _pair(measured: Measured, slow: Case, fixed: Case) -> Pair:
    found = blocking_findings(measured, slow["label"])
    if found.empty:
        found = measured.diagnosis.findings[measured.diagnosis.findings["outermost"] == slow["label"]].head(1)
    findings = [explained(measured, finding) for finding in found.to_dict("records")]
    savings = [finding["saving_ns"] for finding in findings]
    traced, traced_fixed = (float(measured.totals["mean_wall_ns"][case["label"]]) for case in (slow, fixed))
    predicted = sum(savings) if savings and None not in savings else None
    windows = [(case["variant"], *per_call.typical_window(measured.trace, case["label"])) for case in (slow, fixed)]
    return {
        "slow": slow["variant"],
        "fixed": fixed["variant"],
        "findings": findings,
        "traced_ns": traced,
        "predicted_ns": predicted,
        "measured_ns": traced - traced_fixed,
        "error": None if predicted is None else (predicted - (traced - traced_fixed)) / traced,
        "unprofiled_ns": slow["median_ns"],
        "unprofiled_fixed_ns": fixed["median_ns"],
        "clear": clearly_faster(fixed, slow) or clearly_faster(slow, fixed),
        "left_in_twin": list(blocking_findings(measured, fixed["label"])["pattern"]),
        "figure": measured.add_figure(f"pair-{fixed['variant']}", timeline(measured.trace, windows)),
    }


def _traced(measured: Measured) -> dict[str, Case]:
    return {
        case["variant"]: case for case in measured.ladder.to_dict("records") if case["label"] in measured.totals.index
    }


def pairs(measured: Measured) -> list[Pair]:
    cases = _traced(measured)
    twins = [(variant["fixes"], name) for name, variant in measured.variants.items()]
    return [_pair(measured, cases[slow], cases[fixed]) for slow, fixed in twins if slow in cases and fixed in cases]


def decoys(measured: Measured) -> list[dict[str, Any]]:
    """Variants that only look slow: their role is fixed, and they fix nothing."""
    ranges = measured.diagnosis.ranges.set_index("range") if len(measured.trace.devices) else pd.DataFrame()
    return [
        {
            "name": name,
            "idle": float(1 - ranges["busy_ns"][case["label"]] / ranges["wall_ns"][case["label"]]),
            "findings": list(blocking_findings(measured, case["label"])["pattern"]),
        }
        for name, case in _traced(measured).items()
        if case["role"] == "fixed" and not measured.variants[name]["fixes"] and case["label"] in ranges.index
    ]


def conclusion(found: list[Pair], harmless: list[dict[str, Any]], machines: str) -> str:
    named = sum(bool(pair["findings"]) for pair in found)
    said = f"**On {machines}, the trace shows a cause for {named} of {plural(len(found), 'anti-pattern')}"
    if errors := [abs(pair["error"]) for pair in found if pair["error"] is not None]:
        said += (
            f", and the predicted saving is typically off by {percent(median(errors))} of the slow variant's time.** "
            f"At worst it is off by {percent(max(errors))}."
        )
    else:
        said += ".**"
    alarms = sum(bool(pair["left_in_twin"]) for pair in found) + sum(bool(decoy["findings"]) for decoy in harmless)
    clean = f"{plural(len(found), 'fixed twin')} and {plural(len(harmless), 'decoy')}"
    raised = f"{alarms or 'none'} {'have' if alarms > 1 else 'has'}"
    return f"{said} Of the {clean}, {raised} a wait, copy or allocation finding."
