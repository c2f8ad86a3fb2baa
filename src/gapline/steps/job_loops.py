"""Gives the ranks of a job the same loops. One that does more now and then would seem to have other loops."""

from collections.abc import Iterator

import numpy as np

from gapline.steps.sequence import Repeat
from gapline.trace.arrays import NONE, Array, by_key, covered, pick, union
from trace_tables.columns import Table

Launches = tuple[Array, Array]  # positions among a process's calls, and their collectives


def in_step(
    collectives: Table, calls_of: dict[int, Array], found: dict[int, list[Repeat]]
) -> Iterator[tuple[int, list[Repeat]]]:
    """Each rank's loops anew: those of a rank with the usual number of calls, and any of its own outside them."""
    launches = dict(_launches_by_process(collectives, calls_of))
    if len(launches) < 2:
        return
    usual = sorted(launches, key=lambda pid: len(calls_of[pid]))[(len(launches) - 1) // 2]
    shared = [loop for loop in found[usual] if _holds_any(loop, launches[usual][0])]
    for process, own_launches in launches.items():
        moved = (_moved(loop, launches[usual], own_launches, len(calls_of[process])) for loop in shared)
        if loops := [loop for loop in moved if len(loop.starts) > 1]:
            yield process, [*loops, *_apart_from(loops, found[process])]


def _launches_by_process(collectives: Table, calls_of: dict[int, Array]) -> Iterator[tuple[int, Launches]]:
    matched = np.flatnonzero(collectives["transfer_ns"] != NONE)
    call, pid, collective = (collectives[name][matched] for name in ("call", "pid", "collective"))
    for process, own in by_key(pid):
        if len(own := own[np.isin(call[own], calls_of.get(process, ()))]):
            own = own[np.argsort(call[own], kind="stable")]
            yield process, (np.searchsorted(calls_of[process], call[own]), collective[own])


def _holds_any(loop: Repeat, calls: Array) -> bool:
    return bool((np.searchsorted(calls, loop.ends) > np.searchsorted(calls, loop.starts)).any())


def _apart_from(loops: list[Repeat], others: list[Repeat]) -> list[Repeat]:
    taken = union(np.concatenate([loop.starts for loop in loops]), np.concatenate([loop.ends for loop in loops]))
    return [other for other in others if not covered(taken, other.starts, other.ends).any()]


def _moved(loop: Repeat, theirs: Launches, ours: Launches, calls: int) -> Repeat:
    """Each iteration begins as many calls before the same collective as it does on the other rank."""
    _, there, here = np.intersect1d(theirs[1], ours[1], return_indices=True)
    if not len(there):
        return Repeat(there, there)
    there, here = np.sort(theirs[0][there]), np.sort(ours[0][here])

    def moved(bounds: Array) -> Array:
        following = np.searchsorted(there, bounds)
        nearest = following.clip(max=len(there) - 1)
        return np.maximum(here[nearest] + bounds - there[nearest], pick(here + 1, following - 1, NONE))

    starts, ends = moved(loop.starts), moved(loop.ends)
    whole = (starts >= 0) & (starts < ends) & (ends <= calls)
    return Repeat(starts[whole], ends[whole])
