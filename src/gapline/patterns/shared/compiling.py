"""The time that a step spends on making code, or on choosing it, for a shape or a function that is new."""

from typing import NamedTuple

import numpy as np

from gapline.libraries import cudnn, pattern_for
from gapline.patterns.shared.copies import LONGEST_DISPATCH_NS
from gapline.simulate.calls import CallKind
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import Array, matches, pick


class Compiling(NamedTuple):
    calls: Array  # flags: the loads, and the waits, allocations and trial runs of a search for the fastest kernel
    cpu: Array  # a share of the CPU time before each call


def compiling_in(step: StepProfile) -> Compiling:
    """A compiler makes no CUDA call until it is done, and then loads what it made."""
    calls = step.calls
    inside, share = step.origins.inside(pattern_for("compiling"))
    loads = calls.kind == CallKind.LOAD
    before_a_load = np.isin(calls.launches_before, calls.launches_before[loads])
    planning, searching = _by_cudnn(step)
    pauses = (before_a_load | planning | searching) & (step.cpu_ns > LONGEST_DISPATCH_NS)
    return Compiling(inside | loads | searching, np.maximum(share, pauses | searching))


def in_cudnn(step: StepProfile) -> Array:
    """The calls of its operators, or else those that lead up to a kernel of its own."""
    calls = step.calls
    by_operator = pick(matches(step.trace.operators["name"], cudnn.OPERATORS), step.origins.operator, False)
    return by_operator | np.isin(calls.launches_before, calls.launches_before[calls.kernel_named(cudnn.KERNELS)])


def _by_cudnn(step: StepProfile) -> tuple[Array, Array]:
    """It plans once for each shape, so only steps that differ can plan again. A search times each kernel that it tries,
    between two events."""
    calls, nothing = step.calls, np.zeros(len(step.calls), bool)
    if not (inside := in_cudnn(step)).any() or step.variants == 1:
        return nothing, nothing
    timings = np.flatnonzero(inside & (calls.kind == CallKind.WAIT) & calls.named("Event"))
    searching = np.zeros(len(calls), bool)
    for instance in np.unique(step.instance[timings]):
        own = timings[step.instance[timings] == instance]
        searching[own[0] : own[-1] + 1] = len(own) > 2
    return inside, searching
