"""Keeps noise out of the pages' diffs: a figure that has not really moved stays as the pages last showed it.

A recording always holds its own samples, which `gapline diff` compares. It carries the shown ones beside them.
"""

import math
from statistics import median
from typing import Any

from gapline.base.verdict import SMALLEST_CHANGE, Verdict, compare

Manifest = dict[str, Any]

_SAMPLES = ("samples_ns", "again_ns")


def carry_over(new: Manifest, last: Manifest) -> Manifest:
    """Each time is held against the one that is shown, and not the last one measured, so no drift adds up unseen."""
    if any(new[field] != last[field] for field in ("machine", "libraries", "problem")):
        return new
    shown = as_shown(last)
    cases = []
    for case in new["cases"]:
        before = (old for old in shown["cases"] if (old["variant"], old["axes"]) == (case["variant"], case["axes"]))
        old = next(before, None)
        is_steady = old and _is_same(*([*map(median, each["samples_ns"])] for each in (old, case)))
        cases.append(case | {"shown": {field: old[field] for field in _SAMPLES}} if old and is_steady else case)
    ceilings = {
        name: rates for name, rates in shown["ceilings"].items() if _is_same(rates, new["ceilings"].get(name, []))
    }
    return new | {"cases": cases} | ({"shown_ceilings": ceilings} if ceilings else {})


def as_shown(manifest: Manifest) -> Manifest:
    cases = [case | case.get("shown", {}) for case in manifest["cases"]]
    return manifest | {"cases": cases, "ceilings": manifest["ceilings"] | manifest.get("shown_ceilings", {})}


def _is_same(before: list[float], now: list[float]) -> bool:
    """For one figure of each process."""
    if not (before and now):
        return False
    is_near = abs(math.log(median(now) / median(before))) < SMALLEST_CHANGE
    return is_near or compare(before, now).verdict() is Verdict.SAME
