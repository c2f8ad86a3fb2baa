"""Parts a run into its steady steps and all the rest: start-up, compilation, stalls, and the time with no GPU work."""

import numpy as np
import pandas as pd

from gapline.analysis.diagnosis import Diagnosis
from gapline.steps.table import ATTRIBUTED, STALL, STEADY, WARM_UP
from gapline.trace.arrays import Array, among, covered, union

Intervals = tuple[Array, Array]


def phases(diagnosis: Diagnosis) -> dict[str, int]:
    """The time of each phase of the longest loop's process. Where several claim a moment, the first has it."""
    trace, (begin, end) = diagnosis.trace, diagnosis.span
    first, last = int(trace.devices["start_ns"].min()), int(trace.devices["end_ns"].max())
    step = diagnosis.kinds[0] if diagnosis.kinds else None
    steps = diagnosis.steps[diagnosis.steps["pid"] == step.pid] if step else diagnosis.steps
    claims: dict[str, Intervals] = {}
    if step and step.is_a_loop:
        starts, ends = _on_the_gpu(steps)
        own = (steps["loop"] == step.loop).to_numpy()
        for kind in (STEADY, WARM_UP, STALL, ATTRIBUTED):
            claims[kind] = starts[own & (steps["kind"] == kind)], ends[own & (steps["kind"] == kind)]
        claims["other_loops"] = starts[~own], ends[~own]
        rest = {
            "set_up": (first, starts[own][0]),
            "between": (starts[own][0], ends[own][-1]),
            "after_steps": (first, last),
        }
    else:
        rest = {"work": (first, last)}
    outside = {"before_gpu": (begin, first), "after_gpu": (last, end)}
    claims |= {name: (np.array([a]), np.array([max(a, b)])) for name, (a, b) in outside.items()}
    claims["loading"] = _loading(diagnosis)
    if step and not step.unit:
        claims["pauses"] = step.sample.end[:-1], step.sample.start[1:]
    claims |= {name: (np.array([a]), np.array([max(a, b)])) for name, (a, b) in rest.items()}

    found, taken = {}, (np.empty(0, np.int64), np.empty(0, np.int64))
    for name, (starts, ends) in claims.items():
        starts, ends = union(starts.clip(begin, end), ends.clip(begin, end))
        found[name] = int((ends - starts - covered(taken, starts, ends)).sum())
        taken = union(np.append(taken[0], starts), np.append(taken[1], ends))
    return found


def _on_the_gpu(steps: pd.DataFrame) -> Intervals:
    """A step is over when its work is, which may be long after its calls."""
    took = steps["step_ns"].to_numpy()
    total = np.cumsum(took)
    ends = total + np.maximum.accumulate(steps["start_ns"].to_numpy() - (total - took))
    return ends - took, ends


def _loading(diagnosis: Diagnosis) -> Intervals:
    """A compiler makes no CUDA call until it is done, so the pause before a module is loaded counts too."""
    calls, overhead = diagnosis.trace.calls, diagnosis.trace.overhead
    rows, reported = np.flatnonzero(among(calls["kind"], "load")), overhead[overhead["kind"] == "load"]
    start, end = calls["start_ns"].to_numpy(), calls["end_ns"].to_numpy()
    since = np.minimum(end[(rows - 1).clip(min=0)], start[rows])
    return np.append(since, reported["start_ns"]), np.append(end[rows], reported["end_ns"])
