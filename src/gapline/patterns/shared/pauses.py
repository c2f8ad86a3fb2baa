"""What the host does between two CUDA calls, where that is more than its framework's overhead."""

import numpy as np

from gapline.libraries import pattern_for
from gapline.patterns.shared.copies import LONGEST_DISPATCH_NS
from gapline.simulate.calls import CallKind
from gapline.simulate.profiler import reported
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import NONE, Array, groups, pick

_ONE_PLACE = 0.1  # the share of the host's time from which pauses at one place are no such overhead
_LONGEST_RECURRING = 4  # a pause this many times as long as those that recur there is a stall


def own_work(step: StepProfile, unclaimed: Array) -> Array:
    """The program's own CPU time before each call, of the share that is unclaimed: a pause that recurs, outside the
    framework's frames. It is long, or on a line that calls no CUDA, or one place holds much of the host's time."""
    graph, calls = step.graph, step.calls
    ns = graph.cpu * unclaimed - reported(graph, "load", calls.start - graph.cpu, calls.start)
    pauses = np.flatnonzero((ns > step.longest_overhead_ns) & (calls.kind != CallKind.LOAD) & ~_in_the_framework(step))
    has_lines = (step.origins.cpu_line != NONE).mean(axis=1) > 0.5
    surely_own = (ns > LONGEST_DISPATCH_NS) | (has_lines & _on_lines_with_no_calls(step))
    # A line that launches has the overhead of its launches, but one that uploads may first make its data.
    may_be_own = ~has_lines | (calls.kind == CallKind.UPLOAD)
    host_ns, work = np.bincount(calls.process, (graph.cpu + graph.cost).clip(min=0)), np.zeros(len(calls))
    # A loop's first pause follows another call than the rest do, and its last comes before another.
    by_next, by_last = (
        groups(pauses, calls.process, calls.identity),
        groups(pauses, calls.process, calls.identity[calls.previous]),
    )
    for rows in (rows for rows in (*by_next, *by_last) if len(rows) >= step.fewest_repeats):
        rows = rows[ns[rows] <= _LONGEST_RECURRING * np.sort(ns[rows])[-step.fewest_repeats]]
        holds_much = ns[rows].sum() >= _ONE_PLACE * host_ns[calls.process[rows[0]]]
        own = rows[surely_own[rows] | (may_be_own[rows] & holds_much)]
        work[own] = (ns[own] - graph.typical.overhead_ns).clip(min=0)
    return work


def _in_the_framework(step: StepProfile) -> Array:
    places = step.places
    dispatching = places.named(pattern_for("dispatching")) & ~places.inside(pattern_for("loading"))
    return pick(dispatching, step.origins.cpu_frame, False).mean(axis=1) >= 0.5


def _on_lines_with_no_calls(step: StepProfile) -> Array:
    origins = step.origins
    return np.isin(origins.cpu_line, origins.line[origins.line != NONE]).mean(axis=1) < 0.25
