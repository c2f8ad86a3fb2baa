"""Parts a run into its steady steps and all the rest: start-up, compilation, stalls, and the time with no GPU work."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gapline.analysis.diagnosis import Diagnosis
from gapline.steps.outliers import ATTRIBUTED, CAPTURE, STALL, STEADY, WARM_UP
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import NONE, Array, among, covered, distinct, heaviest, union

Intervals = tuple[Array, Array]

_MOMENTS = 200  # at which the host's place is looked up, which gives its share to a few hundredths
_MOST_STALLS = 3


class Spent(NamedTuple):
    """Some time, and where the host was for the largest share of it."""

    ns: int
    location: str = ""
    range: str = ""
    share: float = 0


def phases(diagnosis: Diagnosis) -> dict[str, Spent]:
    """Of the process that has the longest kind of step. Where several claim a moment, the first has it."""
    found, taken = {}, (np.empty(0, np.int64), np.empty(0, np.int64))
    for name, (starts, ends) in _claims(diagnosis).items():
        claimed = union(starts.clip(*diagnosis.span), np.maximum(starts, ends).clip(*diagnosis.span))
        edges = distinct(*claimed, *taken)
        own = (covered(claimed, edges[:-1], edges[1:]) > 0) & (covered(taken, edges[:-1], edges[1:]) == 0)
        found[name] = _spent(diagnosis, edges[:-1][own], edges[1:][own], placed=name not in (STEADY, ATTRIBUTED))
        taken = union(np.append(taken[0], claimed[0]), np.append(taken[1], claimed[1]))
    return found


def stalls(diagnosis: Diagnosis) -> list[Spent]:
    """The longest one-offs among the steps: what a step took beyond the usual, or a pause between two."""
    if not diagnosis.kinds or not diagnosis.kinds[0].is_a_loop:
        return []
    steps = diagnosis.steps[diagnosis.steps["pid"] == diagnosis.kinds[0].pid]
    usual = steps["loop"].map(steps[steps["kind"] == STEADY].groupby("loop")["step_ns"].mean())
    stalled = steps.assign(extra=steps["step_ns"] - usual)[steps["kind"] == STALL].nlargest(_MOST_STALLS, "extra")
    spans = zip(stalled["start_ns"], stalled["end_ns"], stalled["extra"], strict=True)
    return [_spent(diagnosis, np.array([start]), np.array([end]))._replace(ns=round(ns)) for start, end, ns in spans]


def _claims(diagnosis: Diagnosis) -> dict[str, Intervals]:
    devices, (begin, end) = diagnosis.trace.devices, diagnosis.span
    first, last = int(devices["start_ns"].min()), int(devices["end_ns"].max())
    step = next(iter(diagnosis.kinds), None)
    of_steps, rest = {}, {"work": _one(first, last)}
    if step and step.is_a_loop:
        steps = diagnosis.steps[diagnosis.steps["pid"] == step.pid]
        of_steps, (starts, ends) = _of_steps(step, steps), _on_the_gpu(steps)
        rest = {
            "set_up": _one(first, starts[0]),
            "between": _one(starts[0], ends[-1]),
            "after_steps": _one(first, last),
        }
    outside = {"before_gpu": _one(begin, first), "after_gpu": _one(last, end), "loading": _loading(diagnosis)}
    pauses = {"pauses": (step.sample.end[:-1], step.sample.start[1:])} if step and not step.unit else {}
    return of_steps | outside | pauses | rest


def _of_steps(step: StepProfile, steps: pd.DataFrame) -> dict[str, Intervals]:
    others = (steps["loop"] != step.loop) & (steps["kind"] == STEADY)
    labels = (STEADY, WARM_UP, STALL, ATTRIBUTED, CAPTURE)
    own = {label: _on_the_gpu(steps[(steps["kind"] == label) & ~others]) for label in labels}
    return own | {"other_loops": _on_the_gpu(steps[others])}


def _one(start: int, end: int) -> Intervals:
    return np.array([start]), np.array([end])


def _on_the_gpu(steps: pd.DataFrame) -> Intervals:
    """A step is over when its work is, which may be long after its calls."""
    return (steps["done_ns"] - steps["step_ns"]).to_numpy(), steps["done_ns"].to_numpy()


def _loading(diagnosis: Diagnosis) -> Intervals:
    """A compiler makes no CUDA call until it is done, so the pause before a module is loaded counts too."""
    calls, overhead = diagnosis.trace.calls, diagnosis.trace.overhead
    rows, reported = np.flatnonzero(among(calls["kind"], "load")), overhead[overhead["kind"] == "load"]
    start, end = calls["start_ns"].to_numpy(), calls["end_ns"].to_numpy()
    since = np.minimum(end[(rows - 1).clip(min=0)], start[rows])
    return np.append(since, reported["start_ns"]), np.append(end[rows], reported["end_ns"])


def _spent(diagnosis: Diagnosis, starts: Array, ends: Array, *, placed: bool = True) -> Spent:
    so_far = np.cumsum(ends - starts)
    if not (placed and diagnosis.kinds and so_far[-1:].any()):
        return Spent(int(so_far[-1:].sum()))
    step, into = diagnosis.kinds[0], ((np.arange(_MOMENTS) + 0.5) / _MOMENTS * so_far[-1]).astype(np.int64)
    piece = np.searchsorted(so_far, into, "right")
    moments = ends[piece] - (so_far[piece] - into)
    pid, tid = (np.full(_MOMENTS, step.calls.column(name)[0]) for name in ("pid", "tid"))
    lines = step.places.at(pid, tid, moments[:, None]).line[:, 0]
    (line, share), *_ = heaviest(lines, np.ones(_MOMENTS))
    there = lines == line
    paths = step.paths.of(step.paths.holding(pid[there], tid[there], moments[there], moments[there] + 2))
    (path, its_share), *_ = heaviest(paths, np.ones(len(paths)))
    if line == NONE:
        return Spent(int(so_far[-1]), "", step.paths.text(path), share * its_share)
    return Spent(int(so_far[-1]), step.places.lines[line], step.paths.text(path), share)
