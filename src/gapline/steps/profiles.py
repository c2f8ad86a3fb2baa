"""Makes the profiles of a trace, one for each kind of step."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields

import pandas as pd

from gapline.simulate.sample import calls_in
from gapline.steps.kind import StepKind
from gapline.steps.kinds import kinds_of
from gapline.steps.loops import fits
from gapline.steps.outliers import STEADY
from gapline.steps.profile import StepProfile
from gapline.steps.table import find_steps
from gapline.store.counters import Launch
from gapline.store.kernels import Kernel
from gapline.trace import notes
from gapline.trace.bandwidth import pinned_bandwidth
from gapline.trace.model import Trace, frame_of
from gapline.trace.notes import Timing
from gapline.trace.paths import RangePaths
from gapline.trace.places import CodePlaces
from gapline.trace.source_lines import SourceLines


@dataclass(frozen=True)
class Givens:
    """What the user says of a trace. `gapline.diagnose` describes each."""

    span: tuple[int, int]
    is_a_part: bool = False  # the span is not the whole trace's
    isolate: bool = False
    step_ns: float | Mapping[str, float] | None = None
    pinned_bytes_per_s: float | None = None
    ceilings: Mapping[str, float] = field(default_factory=dict)
    only: Collection[str] | None = None
    source: SourceLines | None = None
    kernels: Sequence[Kernel] = ()
    counted: Sequence[Launch] | None = None


def steps_in(trace: Trace, givens: Givens) -> pd.DataFrame:
    """The table of steps, found anew where the user's word bears on it."""
    step_ns = None if isinstance(givens.step_ns, Mapping) else givens.step_ns
    if not (step_ns or givens.is_a_part) and "done_ns" in trace.steps:
        return trace.steps
    steps = frame_of(find_steps(trace.plain(), step_ns, givens.span))
    if step_ns and not _any_fits(step_ns, steps):  # a marked step may hold several of the user's
        unmarked = frame_of(find_steps(trace.plain(), step_ns, givens.span, marks=False))
        return unmarked if _any_fits(step_ns, unmarked) else steps
    return steps


def _any_fits(step_ns: float, steps: pd.DataFrame) -> bool:
    means = steps[steps["kind"] == STEADY].groupby("loop")[["busy_ns", "step_ns"]].mean()
    return bool(fits(step_ns, means["busy_ns"], means["step_ns"]).any())


def profiles_of(trace: Trace, steps: pd.DataFrame, paths: RangePaths, givens: Givens) -> list[StepProfile]:
    """From the kind that takes most time."""
    kinds = sorted(kinds_of(trace, steps, paths, givens.isolate, givens.span), key=lambda kind: -kind.wall_ns)
    kinds = [kind for kind in kinds if givens.only is None or kind.name in givens.only]
    places, pinned = CodePlaces(trace, givens.source), pinned_bandwidth(trace, givens.pinned_bytes_per_s)
    return [
        StepProfile(
            **{each.name: getattr(kind, each.name) for each in fields(kind)},
            calls=calls,
            timing=_timing(trace, kind, kinds, givens),
            paths=paths,
            places=places,
            pinned=pinned,
            ceilings=givens.ceilings,
            own_kernels=[each for each in givens.kernels if each.case in ("", kind.name)],
            counted=givens.counted,
        )
        for kind, calls in zip(kinds, calls_in(trace, [kind.sample for kind in kinds]), strict=True)
        if calls.enqueues_work.any()
    ]


def _timing(trace: Trace, kind: StepKind, kinds: list[StepKind], givens: Givens) -> Timing | None:
    if isinstance(givens.step_ns, Mapping):
        run_ns = givens.step_ns.get(kind.name)
        return Timing(run_ns * kind.sample.weight.sum() / kind.count, 0, "timed") if run_ns else None
    of_process = [each for each in kinds if kind.pid in each.pids]
    if given := givens.step_ns:
        fitting = [each for each in of_process if fits(given, each.recorded_busy_ns, each.recorded_ns)]
        if fitting:
            nearest = min(fitting, key=lambda each: abs(math.log(each.recorded_ns / given)))
            return Timing(given, 0, "given") if kind is nearest else None
    was_timed = kind is of_process[0] and kind.unit == "step"
    return notes.timing(trace.marks, kind.pid, kind.recorded_ns, kind.recorded_busy_ns) if was_timed else None
