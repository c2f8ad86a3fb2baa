"""Sweeps over the size of the problem: when the GPU starts to pay."""

from collections.abc import Iterator

import pandas as pd

from gapline.analysis import timings
from gapline.analysis.sweeps import NOISE_FLOOR
from gapline.base.text import code
from gapline.render.suite.measured import Measured
from gapline.render.suite.words import relative_speed

_FEWEST_SIZES = 3


def _lines(measured: Measured, axis: str) -> pd.DataFrame:
    """Each variant's best time at each size, for the variants that sweep this axis of the problem and no other."""
    cases = measured.cases
    swept = cases[cases["problem"].map(lambda problem: list(problem) == [axis])]
    if swept.empty:
        return swept
    best = timings.best_of_each(swept)
    best = best.assign(size=pd.to_numeric(best["problem"].map(lambda problem: problem[axis]), errors="coerce"))
    best = best[best["size"] > 0]
    best = best[best.groupby("variant")["size"].transform("size") >= _FEWEST_SIZES]
    return best.assign(order=best.groupby("variant", sort=False).ngroup()).sort_values(["order", "size"])


def _comparison(line: pd.DataFrame, baseline: pd.DataFrame, axis: str) -> str | None:
    both = line.merge(baseline, on="size", suffixes=("", "_base"))
    if len(both) < 2:
        return None
    name, other, sizes = code(both["variant"][0]), code(both["variant_base"][0]), both["size"]
    speeds = both["median_ns_base"] / both["median_ns"]

    def at(size: float) -> str:
        return code(f"{axis}={size:,.12g}")

    ahead = (both["high_ns"] < both["low_ns_base"]) & (speeds > 1 + NOISE_FLOOR)
    start = timings.holds_from(sizes, ahead)
    if start is not None:
        verdict = f"beats {other} beyond noise " + ("at every size" if start == sizes[0] else f"from {at(start)} on")
    elif not ahead.any():
        verdict = f"beats {other} beyond noise at no size"
    else:
        verdict = f"beats {other} beyond noise at no size above {at(sizes[ahead].max())}"
    ends = [f"{relative_speed(speeds.iloc[end])} at {at(sizes.iloc[end])}" for end in (0, -1)]
    return f"{name} {verdict}. It is {ends[0]}, and {ends[1]}."


def sections(measured: Measured) -> Iterator[dict[str, object]]:
    for axis in measured.manifest["problem"]:
        if (cases := _lines(measured, axis)).empty:
            continue
        from gapline.render.suite import figures  # matplotlib loads slowly, and few workloads sweep a size

        baseline, *others = (line for _, line in cases.groupby("variant", sort=False))
        pairs = [(line, baseline) for line in others]
        if len(others) > 1 and others[-1]["role"].iloc[0] == "tuned":
            pairs.append((others[-1], others[-2]))
        yield {
            "axis": axis,
            "figure": measured.add_figure(f"size-{axis}", figures.scaling(cases, axis)),
            "sentences": [sentence for line, base in pairs if (sentence := _comparison(line, base, axis))],
        }
