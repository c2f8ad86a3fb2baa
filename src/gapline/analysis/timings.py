"""A recording's times without the profiler, as a table with a row for each case."""

import math
from statistics import median
from typing import Any

import pandas as pd

from gapline.base.labels import case_label, config_label
from gapline.base.statistics import Estimate, across_processes

_NOT_TIMED = Estimate(math.nan, math.nan, math.nan)


def _row(case: dict[str, Any], variant: dict[str, Any], problem: dict[str, str]) -> dict[str, Any]:
    axes, config = case["axes"], config_label(case["axes"])
    time = across_processes(case["samples_ns"]) if case["status"] == "ok" else _NOT_TIMED
    pooled = [sample for process in case["samples_ns"] for sample in process]
    return {
        "variant": case["variant"],
        "role": variant["role"],
        "own_reference": variant["own_reference"],
        "config": config,
        "label": case_label(case["variant"], config),
        "problem": {axis: value for axis, value in axes.items() if axis in problem},
        "tuning": {axis: value for axis, value in axes.items() if axis not in problem},
        "usual_problem": all(problem.get(axis, value) == value for axis, value in axes.items()),
        "status": case["status"],
        "reason": case.get("reason", ""),
        "error": case.get("error", math.nan),
        "bytes": case["bytes"] or math.nan,
        "flops": case["flops"] or math.nan,
        "median_ns": time.median,
        "low_ns": time.low,
        "high_ns": time.high,
        "process_ns": list(map(median, case["samples_ns"])),
        "sweep_samples": pooled,
        "sweep_ns": median(pooled) if pooled else math.nan,
        "again_ns": across_processes(case["again_ns"]).median if case["again_ns"] else math.nan,
    }


def ceilings(manifest: dict[str, Any]) -> dict[str, float]:
    return {name: median(rates) for name, rates in manifest["ceilings"].items()}


def case_table(manifest: dict[str, Any]) -> pd.DataFrame:
    """The cases in their declared order. `share` is of whichever ceiling bounds the case, memory or arithmetic."""
    variants = {variant["name"]: variant for variant in manifest["variants"]}
    cases = pd.DataFrame([_row(case, variants[case["variant"]], manifest["problem"]) for case in manifest["cases"]])
    limits, on_gpu = ceilings(manifest), cases["role"] != "cpu"
    for amount in ("bytes", "flops"):
        cases[f"{amount}_per_s"] = cases[amount] / cases["median_ns"] * 1e9
        cases[f"{amount}_share"] = (cases[f"{amount}_per_s"] / limits.get(f"{amount}_per_s", math.nan)).where(on_gpu)
    cases["share"] = cases[["bytes_share", "flops_share"]].max(axis="columns")
    return cases


def best_of_each(cases: pd.DataFrame) -> pd.DataFrame:
    """Each variant's fastest configuration for each problem, in the declared order."""
    timed = cases[cases["status"] == "ok"]
    winners = timed.groupby([timed["variant"], timed["problem"].map(config_label)], sort=False)["sweep_ns"].idxmin()
    return cases.loc[winners.to_numpy()]


def ladder(cases: pd.DataFrame) -> pd.DataFrame:
    """One row a variant: its best on the usual problem."""
    return best_of_each(cases[cases["usual_problem"]])


def holds_from(sizes: pd.Series, holds: pd.Series) -> float | None:
    """The smallest size from which on something always holds. Both are in order of size."""
    ever_after = holds[::-1].cummin()[::-1]
    return float(sizes[ever_after].iloc[0]) if ever_after.any() else None
