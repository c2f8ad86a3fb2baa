"""Tells the program's own work on the host from its framework's overhead, which a CUDA graph would remove."""

import numpy as np

from gapline.libraries import frames_for
from gapline.simulate.calls import CallKind
from gapline.simulate.profiler import reported
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import NONE, Array, groups, pick

_LONGEST_DISPATCH_NS = 1_000_000  # eager frameworks pause for less than this, but at many places
_ONE_PLACE = 0.1  # the share of the host's time from which pauses at one place are no such overhead
_LONGEST_RECURRING = 4  # a pause this many times as long as those that recur there is a stall
_NO_OVERHEAD = f"{frames_for('loading')}|{frames_for('compiling')}"


def own_work(step: StepProfile, unclaimed: Array) -> Array:
    """The program's own CPU time before each call, of the share that is left: a pause that recurs, outside the
    framework's frames. It is long, or on a line that calls no CUDA, or one place holds much of the host's time."""
    graph, calls, origins = step.graph, step.calls, step.origins
    ns = graph.cpu * unclaimed - reported(graph, "load", calls.start - graph.cpu, calls.start)
    framework = pick(
        step.places.named(frames_for("dispatching")) & ~step.places.inside(_NO_OVERHEAD), origins.cpu_frame, False
    )
    long = (ns > step.longest_overhead_ns) & (calls.kind != CallKind.LOAD) & (framework.mean(axis=1) < 0.5)
    known = (origins.cpu_line != NONE).mean(axis=1) > 0.5
    elsewhere = known & (np.isin(origins.cpu_line, origins.line[origins.line != NONE]).mean(axis=1) < 0.25)
    # A line that launches has the overhead of its launches, but one that uploads may first make its data.
    may_be_own = ~known | (calls.kind == CallKind.UPLOAD)
    host_ns, work = np.bincount(calls.process, (graph.cpu + graph.cost).clip(min=0)), np.zeros(len(calls))
    # A loop's first pause follows another call than the rest do, and its last comes before another.
    pauses, place = np.flatnonzero(long), (calls.process, calls.column("name"), calls.kernel)
    for rows in (*groups(pauses, *place), *groups(pauses, *(key[calls.previous] for key in place))):
        if len(rows) >= step.fewest_repeats:
            rows = rows[ns[rows] <= _LONGEST_RECURRING * np.sort(ns[rows])[-step.fewest_repeats]]
            own = (ns[rows] > _LONGEST_DISPATCH_NS) | elsewhere[rows]
            own |= may_be_own[rows] & (ns[rows].sum() >= _ONE_PLACE * host_ns[calls.process[rows[0]]])
            work[rows[own]] = (ns[rows[own]] - graph.typical.overhead_ns).clip(min=0)
    return work
