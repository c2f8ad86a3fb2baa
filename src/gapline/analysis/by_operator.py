"""The GPU's time in one step by class of kernel and by PyTorch operator, with the rates that the operators reach."""

import json
import math
import re
from contextlib import suppress

import numpy as np
import pandas as pd

from gapline.simulate.calls import CallKind
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import NONE, Array, codes, pick
from gapline.trace.kernel_classes import class_of
from gapline.trace.kernel_names import ELEMENT_BYTES, arithmetic_type, element_type

WHOLE_GRAPHS = "whole graphs"  # whose kernels the trace lacks

_RATES = ["flops_per_s", "bytes_per_s", "share"]
_PRODUCTS = re.compile(r"aten::(?:mm|addmm|bmm|baddbmm|_addmm_activation)")
# Each reads its arguments once, all of one type, and writes a result as large as the largest.
_PASSES = re.compile(
    r"aten::_?(?:add|sub|mul|div|pow|neg|exp|log|r?sqrt|tanh|sigmoid|[gs][ei]lu|clamp_min|threshold|(?:log_)?softmax"
    r"|native_layer_norm)_?(?:backward(?:_data)?)?"
)


def time_by_class(step: StepProfile) -> pd.DataFrame:
    """`count` and `ns` for each class, the largest first."""
    kernels, whole = step.kernels, np.flatnonzero((step.calls.kind == CallKind.GRAPH) & (step.calls.activity == NONE))
    weight = _on_one_rank(step)[np.append(kernels.call, whole)]
    classes, ns = (
        [*kernels.each(class_of), *[WHOLE_GRAPHS] * len(whole)],
        np.append(kernels.ns, step.graph.duration[whole]),
    )
    table = pd.DataFrame({"class": classes, "count": weight, "ns": weight * ns})
    return table.groupby("class").sum().sort_values("ns", ascending=False, kind="stable")


def time_by_operator(step: StepProfile) -> pd.DataFrame:
    """`ns` for each operator that launched kernels, the largest first. Where its shapes tell its work, it also has
    `flops_per_s` or `bytes_per_s`, and that as a `share` of the card's ceiling."""
    kernels, names = step.kernels, step.calls.trace.operators["name"]
    name = pick(codes(names), step.origins.operator[kernels.call], NONE)
    ns = np.bincount(name - NONE, _on_one_rank(step)[kernels.call] * kernels.ns, len(names.cat.categories) + 1)[1:]
    table = pd.DataFrame({"ns": ns}, names.cat.categories)[ns > 0]
    table[_RATES] = _rates(step).reindex(table.index) if len(table) else math.nan
    return table.sort_values("ns", ascending=False, kind="stable")


def _on_one_rank(step: StepProfile) -> Array:
    """What each call counts for in a step of the rank that waits least."""
    return step.weight * (step.calls.process == 0)


def _rates(step: StepProfile) -> pd.DataFrame:
    """From the calls that were recorded with their operators, as only there is it sure which kernels are whose."""
    trace, used = step.calls.trace, np.unique(step.origins.operator)
    operator = pick(trace.calls["operator"].to_numpy(), trace.kernels["call"].to_numpy(), NONE)
    own = trace.kernels[["full_name", "duration_ns"]].assign(operator=operator)[np.isin(operator, used[used != NONE])]
    runs = (
        own.sort_values("duration_ns").groupby("operator").agg(kernel=("full_name", "last"), ns=("duration_ns", "sum"))
    )
    alike = runs.join(trace.operators[["name", "shapes"]]).groupby(["name", "shapes", "kernel"], observed=True)
    rows = []
    for name, shapes, kernel, count, ns in alike["ns"].agg(["size", "sum"]).reset_index().itertuples(index=False):
        flops, size = _work(name, shapes, kernel)
        ceiling = getattr(step.rates, arithmetic_type(kernel) if flops else "bytes_per_s", 0)
        rows.append((name, count * flops, count * size, ns, count * (flops or size) / (ceiling or math.nan)))
    known = pd.DataFrame([row for row in rows if row[1] or row[2]], columns=["name", "flops", "bytes", "ns", "least_s"])
    known = known.set_index("name").astype(float)
    totals = known.groupby("name").sum().mask(known.isna().groupby("name").any())  # unknown for one, so for all
    rates = totals[["flops", "bytes", "least_s"]].div(totals["ns"].clip(lower=1) / 1e9, axis="index")
    return rates.where(rates > 0).set_axis(_RATES, axis="columns")


def _work(name: str, shapes: str, kernel: str) -> tuple[float, float]:
    """The operations of a product, or the bytes of a pass over memory. Both are 0 where they are not known."""
    with suppress(ValueError, TypeError, IndexError, KeyError, OverflowError):  # the trace has no shapes, or odd ones
        if _PRODUCTS.fullmatch(name):
            left, right = [shape for shape in json.loads(shapes) if shape][-2:]
            return 2.0 * math.prod(left) * right[-1], 0
        if _PASSES.fullmatch(name):
            sizes = [float(math.prod(shape)) for shape in json.loads(shapes) if shape]
            return 0, (sum(sizes) + max(sizes)) * ELEMENT_BYTES[element_type(kernel)]
    return 0, 0
