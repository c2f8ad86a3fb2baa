"""A verdict on each kernel that takes a good part of a step: from the trace, its code, and any counters."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gapline.analysis import occupancy
from gapline.analysis.counters import counted_like
from gapline.kernels.bounds import bound_of, bytes_to_move, card_of
from gapline.kernels.mistakes import Mistake, mistakes_in
from gapline.steps.profile import StepProfile
from gapline.store.counters import Launch
from gapline.store.kernels import Kernel
from gapline.trace.arrays import Array
from gapline.trace.kernel_names import readable_names
from gapline.trace.rates import Rates
from trace_tables.schema import LAUNCH_SHAPE

_SMALLEST_SHARE = 0.05  # of a step, which is also the least that a finding must save
_LAUNCH = [*LAUNCH_SHAPE, "registers", "shared_bytes", "device"]


@dataclass(frozen=True)
class KernelVerdict:
    """Of the shape that takes most of its time. A figure that is not known is NaN."""

    name: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    registers: int
    shared_bytes: int
    occupancy: float
    ns: float  # of a launch
    share: float  # of a step, in all its shapes
    device: Mapping[Any, Any]
    own: Kernel | None = None
    counted: Launch | None = None
    bytes_to_move: float = math.nan
    bandwidth_share: float = math.nan
    bound: tuple[str, float] | None = None
    mistakes: Sequence[Mistake] = ()
    counters_tried: bool = False


def verdicts_in(step: StepProfile) -> list[KernelVerdict]:
    """The longest first."""
    return list(_verdicts(step)) if len(step.kernels) else []


def _verdicts(step: StepProfile) -> Iterator[KernelVerdict]:
    kernels = step.kernels
    ranks = np.count_nonzero(np.bincount(step.calls.process[kernels.call]))
    shares = np.bincount(kernels.name, kernels.ns * step.weight[kernels.call]) / ranks / max(step.step_ns, 1)
    longest = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    chosen = list(longest[: max(np.count_nonzero(shares >= _SMALLEST_SHARE), len(step.counted or ()))])
    shapes = _shapes(step, np.isin(kernels.name, chosen)) if chosen else []
    for at, name in zip(chosen, readable_names([kernels.full_names[at] for at in chosen]), strict=True):
        full_name, rows = kernels.full_names[at], [row for row in shapes if row["kernel"] == at]
        own = {
            tuple[int, ...](each.grid + each.block): each for each in step.own_kernels if each.full_name == full_name
        }
        row = next((row for row in rows if shape_of(row) in own), rows[0])
        launch = counted_like(full_name, shape_of(row), step.counted or ())
        if shares[at] < _SMALLEST_SHARE and not launch:  # counters that were asked for are shown, however idle the GPU
            continue
        verdict = verdict_on(row, name, min(shares[at], 1), step.device, step.rates, own.get(shape_of(row)), launch)
        yield replace(verdict, counters_tried=step.counted is not None)


def _shapes(step: StepProfile, flags: Array) -> list[dict[Any, Any]]:
    """The ways in which the flagged kernels were launched, from the one that takes most time."""
    kernels = step.kernels
    columns = {"kernel": kernels.name, "ns": kernels.ns} | {each: kernels.column(each) for each in _LAUNCH}
    launches = pd.DataFrame(columns)[flags].groupby(["kernel", *_LAUNCH])
    shapes = launches["ns"].agg(total_ns="sum", duration_ns="median").reset_index()
    longest_first = shapes.sort_values("total_ns", ascending=False, kind="stable")
    return occupancy.of_launches(longest_first, step.trace.devices).to_dict("records")


def shape_of(row: Mapping[Any, Any]) -> tuple[int, ...]:
    return tuple(int(row[axis]) for axis in LAUNCH_SHAPE)


def verdict_on(
    row: Mapping[Any, Any],
    name: str,
    share: float,
    device: Mapping[Any, Any],
    rates: Rates | None,
    own: Kernel | None,
    counted: Launch | None,
) -> KernelVerdict:
    """`row` is a kernel's, with its occupancy."""
    shape, ns, card = shape_of(row), float(row["duration_ns"]), card_of(device, rates)
    from_code: dict[str, Any] = {}
    if own and own.lines and card and ns > 0:
        moved = math.nan if own.unknown else bytes_to_move(own)
        from_code = {"bytes_to_move": moved, "bandwidth_share": moved / ns / card.bytes_per_ns}
        from_code |= {"bound": bound_of(own, card, ns), "mistakes": mistakes_in(own, card, ns)}
    resources = int(row["registers"]), int(row["shared_bytes"]), row["occupancy"]
    return KernelVerdict(name, shape[:3], shape[3:], *resources, ns, share, device, own, counted, **from_code)
