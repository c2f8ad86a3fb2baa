"""Sweeps over the size of the problem: when the GPU starts to pay."""

from collections.abc import Iterator

import pandas as pd

from gapline.analysis import timings
from gapline.base.prose import Text, code, say
from gapline.base.verdict import Verdict, compare
from gapline.report.blocks import Figure, Part, bullets, heading
from gapline.report.charts import Curve, Scaling
from gapline.report.suite.measured import MeasuredWorkload
from gapline.report.suite.words import relative_speed

_FEWEST_SIZES = 3  # two show no trend


def _lines(measured: MeasuredWorkload, axis: str) -> pd.DataFrame:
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


def _comparison(line: pd.DataFrame, baseline: pd.DataFrame, axis: str) -> Text:
    both = line.merge(baseline, on="size", suffixes=("", "_base"))
    if len(both) < 2:
        return Text()
    sizes, speeds = both["size"], both["median_ns_base"] / both["median_ns"]

    def at(size: float) -> Text:
        return code(f"{axis}={size:,.12g}")

    ahead = pd.Series(
        [each.verdict() is Verdict.FASTER for each in map(compare, both["process_ns_base"], both["process_ns"])]
    )
    if (start := timings.holds_from(sizes, ahead)) is not None:
        where = "at every size" if start == sizes[0] else say("from {} on", at(start))
    else:
        where = say("at no size above {}", at(sizes[ahead].max())) if ahead.any() else "at no size"
    ends = (say("{} at {}", relative_speed(speeds.iloc[end]), at(sizes.iloc[end])) for end in (0, -1))
    said = "`{}` beats `{}` beyond noise {}. It is {}, and {}."
    return say(said, both["variant"][0], both["variant_base"][0], where, *ends)


def _curve(line: pd.DataFrame) -> Curve:
    return Curve(line["variant"].iloc[0], line["role"].iloc[0], tuple(line["size"]), tuple(line["median_ns"]))


def sections(measured: MeasuredWorkload) -> Iterator[Part]:
    for axis in measured.manifest["problem"]:
        if (cases := _lines(measured, axis)).empty:
            continue
        baseline, *others = lines = [line for _, line in cases.groupby("variant", sort=False)]
        pairs = [(line, baseline) for line in others]
        if len(others) > 1 and others[-1]["role"].iloc[0] == "tuned":
            pairs.append((others[-1], others[-2]))
        yield heading(2, say("Over `{}`", axis))
        yield bullets(_comparison(line, base, axis) for line, base in pairs)
        chart = Scaling(axis, tuple(map(_curve, lines)))
        yield Figure(measured.figure_name(f"size-{axis}"), "Time against the size of the problem", chart)
