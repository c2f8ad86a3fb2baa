"""Patterns in which nothing blocks, but the host cannot keep the GPU fed."""

from collections import defaultdict

import numpy as np

from gapline.analysis.patterns.candidate import FEWEST_ROUNDS, LONGEST_GLUE_NS, Candidate, Context, merged
from gapline.analysis.patterns.host_time import (
    is_off_cuda_lines,
    is_on_cuda_lines,
    lines_of_host_work,
    ranges_of_host_work,
    sampled_lines,
)
from gapline.analysis.replay.program import Action
from gapline.analysis.replay.steps import Kind
from gapline.trace.arrays import NONE, Array, changes, groups, heaviest, pick

SHORTEST_GRAPH = 8

LOADING_LAUNCH_NS = 1_000_000  # a launch this slow was loading its kernel
_LONGEST_DISPATCH_NS = 1_000_000


def host_work(context: Context) -> list[Candidate]:
    """Its occurrences are the calls that follow a long stretch of the program's own code."""
    steps = context.steps
    rows = np.flatnonzero(_after_host_work(context) & (context.layout.scope != NONE) & (steps.kind != Kind.LOAD))
    if not context.layout.isolated:  # set-up before the first operation, and clean-up after the last, starve nothing
        rows = rows[(context.work_so_far[rows] > steps.works[rows]) & (steps.start[rows] < steps.work_end.max())]
    rows = _recurring(context, rows)
    path = context.path.copy()
    path[rows] = context.paths.of(ranges_of_host_work(context, rows))
    sampled = np.sort(sampled_lines(context, rows), axis=1)
    line = np.full(len(steps), NONE)
    line[rows] = np.where((sampled[:, 1] == sampled[:, -2]), sampled[:, 1], NONE)
    lines, counts = np.unique(line[rows], return_counts=True)
    line[np.isin(line, lines[counts < FEWEST_ROUNDS])] = NONE
    loops = [
        own
        for place in groups(rows, context.layout.scope, line)
        for own in context.by_range(place, path, context.work_so_far)
    ]
    return _one_a_line(context, loops, path)


def _one_a_line(context: Context, loops: list[Array], path: Array) -> list[Candidate]:
    """Stretches that span several lines join those on the one line where they spent most."""
    places = defaultdict(list)
    for number, own in enumerate(loops):
        lines = lines_of_host_work(context, own)
        place = (context.layout.scope[own[0]], path[own[0]], lines[0][0]) if lines else number
        places[place].append(Candidate("host_bound", "", own))
    return [merged(same) for same in places.values()]


def _recurring(context: Context, rows: Array) -> Array:
    """The stretches that come back before the same call, and about as long. The rest are set-up: a library's first
    use pauses once at each of many places."""
    think, kept = context.program.costs.think, [rows[:0]]
    for own in groups(rows, context.layout.scope, context.name, context.kernel_name):
        if len(own) >= FEWEST_ROUNDS:
            kept.append(own[think[own] <= 4 * np.sort(think[own])[-FEWEST_ROUNDS]])
    recurs = np.isin(rows, np.concatenate(kept))
    # A loop's first or last stretch may come before another call than the rest do.
    earlier, later = think[rows[:-1]], think[rows[1:]]
    alike = (earlier < 1.5 * later) & (later < 1.5 * earlier) & (np.diff(context.layout.part[rows]) == 0)
    beside = np.zeros(len(rows), bool)
    beside[1:] = alike & recurs[:-1]
    beside[:-1] |= alike & recurs[1:]
    return rows[recurs | beside]


def short_launches(context: Context) -> list[Candidate]:
    steps = context.steps
    launches = (context.program.costs.action == Action.QUEUE) & (steps.kind != Kind.GRAPH) & ~steps.pageable
    events = (steps.kind == Kind.RECORD) | (steps.kind == Kind.STREAM_WAIT)
    launches &= (context.layout.scope != NONE) & (context.staging == 0)
    launches &= context.program.costs.cost < LOADING_LAUNCH_NS
    interrupted = ~(launches | events) | _after_host_work(context)
    run = np.zeros(len(steps), np.int64)
    for own in steps.threads:
        breaks = changes(context.layout.part[own]) | interrupted[own]
        run[own] = own[np.flatnonzero(breaks)][np.cumsum(breaks) - 1]
    rows = np.flatnonzero(launches)
    length = np.bincount(run[rows], minlength=len(steps))
    found_idle = np.bincount(run[rows], context.program.order.free_at[rows] <= steps.end[rows], len(steps))
    rows = rows[((length >= SHORTEST_GRAPH) & (found_idle >= np.maximum(FEWEST_ROUNDS, length / 20)))[run[rows]]]
    return [
        Candidate("launch_bound", "", own, own[changes(run[own])])
        for own in context.interleaved(rows)
        if len(own) >= 2 * SHORTEST_GRAPH
    ]


def _after_host_work(context: Context) -> Array:
    own = context.program.costs.think - context.overhead - context.handling
    # Around a transfer, a library's own time varies too much to call a little more of it the program's.
    handled = (context.handling > 0) | (pick(context.handling, context.steps.previous, 0) > 0)
    long = own > np.where(handled, 3, 1) * context.host_work_ns
    brief = np.flatnonzero(long & (own < LONGEST_GLUE_NS))
    long[brief[is_on_cuda_lines(context, brief)]] = False  # one call of a library, such as an FFT
    if context.libraries.main == "PyTorch":
        long[_framework_overhead(context, long & (own < _LONGEST_DISPATCH_NS))] = False
    return long


def _framework_overhead(context: Context, pauses: Array) -> Array:
    """Eager PyTorch pauses at many places in each step: in modules, autograd and the optimizer. A graph removes
    those pauses, as it does launches. The program's own work shows at one or two places, or on its own lines."""
    found = [np.empty(0, np.int64)]
    for rows in groups(np.flatnonzero(pauses), context.layout.scope):
        shares = heaviest(context.kernel_name[rows], context.program.costs.think[rows])
        if sum(share for _, share in shares[:2]) < 0.75:
            found.append(rows[~is_off_cuda_lines(context, rows)])
    return np.concatenate(found)
