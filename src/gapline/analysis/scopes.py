"""Which stretches of a process are replayed together.

A program is one stretch, so that a fix in one step of a loop can help the next. A benchmark is many: each of its
outermost ranges is an experiment, which starts on an idle GPU and ends with a wait that is nobody's fault.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from gapline.analysis.replay.play import Parts
from gapline.analysis.replay.steps import SKEW_NS, Kind, Steps
from gapline.trace.arrays import NONE, Array, changes, groups, latest, pick
from gapline.trace.paths import Paths

_MOST_REPEATS_OF_AN_EXPERIMENT = 9


@dataclass(frozen=True, eq=False)
class Layout:
    isolated: bool
    part: Array  # for each step
    scope: Array  # for each step, the number of its scope, or NONE
    closing: Array  # for each step, whether it is the wait that ends an experiment
    scopes: list[tuple[int, Parts]]  # each with the path of its ranges, if it is isolated


def layout_of(steps: Steps, paths: Paths, isolate: bool) -> Layout:
    roots = _outermost(steps, paths)
    root = pick(roots, np.searchsorted(paths.start[roots], steps.start, "right") - 1, NONE)
    root[steps.start >= pick(paths.end, root, 0)] = NONE
    # A wait that comes straight after a range closes it just as well.
    trailing = (root == NONE) & (steps.kind == Kind.WAIT)
    root[trailing] = pick(root, latest(~trailing)[trailing], NONE)
    if not (isolate or _looks_like_a_benchmark(steps, paths, root)):
        return _whole(steps, paths)

    part = np.cumsum(changes(root)) - 1
    path, scope = paths.of(root), np.full(len(steps), NONE, np.int32)
    scopes: list[tuple[int, Parts]] = []
    for rows in groups(np.flatnonzero(root != NONE if isolate else part >= 0), path):
        firsts = np.flatnonzero(changes(part[rows]))
        own = root[rows[firsts]]
        start = np.where(own == NONE, steps.start[rows[firsts]], pick(paths.start, own, 0))
        scope[rows] = len(scopes)
        scopes.append(
            (int(path[rows[0]]), Parts(rows, firsts, start, pick(paths.end, own, 0), np.zeros(len(rows), bool)))
        )
    closing = np.roll(changes(part), -1) & (steps.kind == Kind.WAIT) & (root != NONE)
    return Layout(True, part, scope, closing, scopes)


def _whole(steps: Steps, paths: Paths) -> Layout:
    zeros = np.zeros(len(steps), np.int32)
    cuts = changes(pick(paths.roots, steps.column("range_id"), NONE))
    parts = Parts(np.arange(len(steps)), zeros[:1], steps.start[:1], steps.end[-1:], cuts)
    return Layout(False, zeros, zeros, np.zeros(len(steps), bool), [(NONE, parts)])


def _outermost(steps: Steps, paths: Paths) -> Array:
    """The process's outermost ranges, less those of one thread that lie within another's."""
    roots = np.flatnonzero((paths.depth == 0) & (steps.trace.ranges["pid"].to_numpy() == steps.pid))
    reach = np.maximum.accumulate(paths.end[roots])
    return roots[np.append(True, reach[1:] > reach[:-1])[: len(roots)]]


def _looks_like_a_benchmark(steps: Steps, paths: Paths, root: Array) -> bool:
    firsts = np.flatnonzero(changes(root))
    lasts = np.append(firsts[1:], len(steps)) - 1
    drained = np.maximum.accumulate(steps.work_end)[lasts] <= steps.end[lasts] + SKEW_NS
    runs = (root[firsts] != NONE) & np.logical_or.reduceat(steps.works, firsts)
    ranges = root[firsts[runs]]
    if not len(ranges) or (paths.start[ranges[1:]] < paths.end[ranges[:-1]]).any():
        return False
    repeats = [count for count in Counter(paths.of(ranges).tolist()).values() if count > 2]
    is_loop = len(repeats) == 1 or max(repeats, default=0) > _MOST_REPEATS_OF_AN_EXPERIMENT
    return not is_loop and bool((drained & (steps.kind[lasts] == Kind.WAIT))[runs].all())
