"""The steps that are drawn: those of each kind, and beside them those that count in none, such as warm-up."""

import numpy as np
import pandas as pd

from gapline.analysis.diagnosis import Diagnosis
from gapline.report.timeline.events import Strings, events, joined, split, taken
from gapline.report.timeline.model import Events, Timeline
from gapline.steps.outliers import STEADY
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import NONE, Array, among, by_key, covered, union


def drawn_steps(diagnosis: Diagnosis, strings: Strings, origin: int) -> Events:
    """See `Timeline.steps`."""
    table = diagnosis.steps
    others = _as_events(table, origin, of_kind=NONE, counts=False, label=table["kind"].to_numpy(object))
    of_kind, counts, is_an_instance = np.full(len(table), NONE), np.zeros(len(table), bool), np.zeros(len(table), bool)
    parts = []
    for number, kind in enumerate(diagnosis.kinds):
        if kind.unit != "step":
            continue
        instances = _as_events(kind.instances, origin, of_kind=number, counts=True, label=np.array(kind.name, object))
        inside = _inside(others, instances)
        if kind.is_a_range:  # each of a benchmark's runs holds many steps
            of_kind[inside], counts[inside] = number, among(table["kind"], STEADY)[inside]
        else:
            of_kind[(table["loop"].to_numpy() == kind.loop) & (of_kind == NONE)] = number
            is_an_instance |= inside
            parts.append(instances)
    steps = joined([*parts, taken(others | {"of_kind": of_kind, "counts": counts}, ~is_an_instance)])
    steps = taken(steps, np.argsort(steps["start"], kind="stable"))
    names = np.empty(len(steps["start"]), np.int32)
    for _, own in by_key(steps["pid"]):
        names[own] = strings.numbers(map(_title, range(1, len(own) + 1), steps["label"][own]))
    del steps["label"]
    return steps | {"name": names, "step": np.arange(len(names))}


def steps_of(timeline: Timeline, number: int, kind: StepProfile) -> Events:
    """Those of the kind that has this number, on the rank that its figures are of. Where it has none, its runs."""
    own = taken(timeline.steps, (timeline.steps["of_kind"] == number) & (timeline.steps["pid"] == kind.pid))
    if own["counts"].any():
        return own
    return _as_events(kind.instances[kind.instances["pid"] == kind.pid], timeline.origin, counts=True)


def calls_in_each(timeline: Timeline, kind: StepProfile, steps: Events) -> tuple[Array, Array]:
    """Of each step, the first of the kind's calls and the one after the last. One that is not simulated has none."""
    called = kind.calls.start[kind.calls.process == 0] - timeline.origin
    return np.searchsorted(called, steps["start"]), np.searchsorted(called, steps["end"])


def _as_events(steps: pd.DataFrame, origin: int, **more: Array | int) -> Events:
    start, end = (steps[edge].to_numpy() - origin for edge in ("start_ns", "end_ns"))
    figures = {name: steps[name].to_numpy() for name in ("pid", "step_ns", "busy_ns")}
    return events(start, end, "step", NONE, **figures, **more)


def _inside(steps: Events, instances: Events) -> Array:
    inside = np.zeros(len(steps["start"]), bool)
    for (pid,), own in split(instances, "pid"):
        start, end = (steps[edge][steps["pid"] == pid] for edge in ("start", "end"))
        inside[steps["pid"] == pid] = covered(union(own["start"], own["end"]), start, end) > (end - start) / 2
    return inside


def _title(number: int, label: str) -> str:
    return f"Step {number}" if label in ("", STEADY) else f"Step {number} ({label.replace('warm_up', 'warm-up')})"
