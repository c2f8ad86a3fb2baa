"""Finds the loops in a sequence of calls, from the calls alone.

An anchor is a short run of calls that comes once in each iteration. The distance between its occurrences is the
loop's period, and the calls between them need only be alike, so an iteration may vary with its data.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gapline.trace.arrays import Array, changes

FEWEST_ITERATIONS = 3

_ANCHOR_LENGTHS = (1, 2, 4, 16)
_SEARCHED_CALLS = 100_000  # anchors are sought in this many calls, and then followed through all
_MOST_LOOPS, _MOST_PERIODS = 24, 6
_SAME_PERIOD = 0.1
_LENGTHS = (0.8, 2.0)  # of an iteration, against the usual one: work that comes every so often only adds calls
_FAMILIAR_SHARE = 0.6  # of an iteration's calls, which the usual iteration must make too
_LONG_PERIOD = 20  # so many calls do not repeat by chance, so two equal iterations are enough
_RIVAL_SHARE = 0.8  # an outer loop must hold about as many calls as the best of its rivals
_LONGEST_STEP_NS = 250_000_000  # a longer iteration is an epoch or a request, if it has steps inside
_FILLS_AN_EPOCH, _FILLS_A_STEP = 1 / 3, 0.97
_MORE_THAN_LAYERS = 200


@dataclass(frozen=True, eq=False)
class CallSequence:
    """One process's calls, in order."""

    token: Array  # equal for calls that do the same
    time: Array
    computes: Array
    hands_over: Array  # copies to or from the host, waits, runs a graph, or is another thread's: a layer does not


@dataclass(frozen=True, eq=False)
class Repeat:
    """Each iteration's first call, and the call after its last."""

    starts: Array
    ends: Array

    @property
    def calls(self) -> int:
        return int((self.ends - self.starts).sum())

    @property
    def period(self) -> float:
        return float(np.median(self.ends - self.starts))

    def durations(self, calls: CallSequence) -> Array:
        return calls.time[self.ends.clip(max=len(calls.time) - 1)] - calls.time[self.starts]

    def mostly_has(self, flags: Array) -> bool:
        some = slice(None, None, max(1, len(self.starts) // 9))
        bodies = zip(self.starts[some], self.ends[some], strict=True)
        return bool(np.mean([flags[first:last].any() for first, last in bodies]) > 0.5)


def find_loops(calls: CallSequence, step_ns: float | None = None) -> list[Repeat]:
    """The loops whose iterations are steps. With `step_ns`, of nested loops the one nearest to that."""
    free = np.ones(len(calls.token), bool)
    found: list[Repeat] = []
    for _ in range(_MOST_LOOPS):
        rivals = [loop for anchor in _anchors(calls.token, free) if (loop := _follow(anchor, calls.token, free))]
        if not rivals:
            break
        loop = _step_loop(rivals, calls, step_ns if not found else None)
        edges = np.zeros(len(free) + 1, np.int8)
        edges[loop.starts] += 1
        edges[loop.ends] -= 1
        free &= np.cumsum(edges[:-1], dtype=np.int8) == 0
        if loop.mostly_has(calls.computes):  # a model's weights also go up in a loop
            found.append(loop)
    return found


def _step_loop(rivals: list[Repeat], calls: CallSequence, step_ns: float | None) -> Repeat:
    """The outermost loop, unless it only groups the iterations of another, as epochs do, or logging now and then."""
    most = max(loop.calls for loop in rivals)
    rivals.sort(key=lambda loop: -loop.period)
    if step_ns:
        nested = (loop for loop in rivals if loop.calls >= _FILLS_AN_EPOCH * most)
        return min(nested, key=lambda loop: abs(np.log(max(np.median(loop.durations(calls)), 1) / step_ns)))
    outer = next(loop for loop in rivals if loop.calls >= _RIVAL_SHARE * most)
    for inner in rivals[rivals.index(outer) + 1 :]:
        filled = len(inner.starts) * inner.period / outer.calls
        if np.median(outer.durations(calls)) > _LONGEST_STEP_NS:
            many = outer.period >= _MORE_THAN_LAYERS * inner.period
            descends = filled >= _FILLS_AN_EPOCH and (many or inner.mostly_has(calls.hands_over))
        else:
            descends = filled >= _FILLS_A_STEP and inner.mostly_has(calls.hands_over)
        outer = inner if descends else outer
    return outer


def _anchors(tokens: Array, free: Array) -> Iterator[Array]:
    """For each of the likeliest periods, the anchor that keeps to it for the most calls."""
    places = np.flatnonzero(free)
    skipped = max(0, len(places) - _SEARCHED_CALLS) // 2
    places = places[skipped : skipped + _SEARCHED_CALLS].copy()
    hashes, length, scored = tokens[places].astype(np.uint64), 1, []
    for wanted in _ANCHOR_LENGTHS:
        while length < wanted:
            hashes = (hashes[:-length] * np.uint64(0x9E3779B97F4A7C15) + np.uint64(length)) ^ hashes[length:]
            hashes ^= hashes >> np.uint64(29)
            length *= 2
        scored += [(-covered, length, place, period) for covered, place, period in _periods(hashes, places)]
    periods: list[float] = []
    for _, length, place, period in sorted(scored):
        if len(periods) < _MOST_PERIODS and all(abs(period - other) > 1.5 * _SAME_PERIOD * other for other in periods):
            periods.append(period)
            yield tokens[place : place + length]


def _periods(hashes: Array, places: Array) -> Iterator[tuple[int, int, int]]:
    """The best anchor for each period: the calls in iterations of that length, one of its places, and the period."""
    order = np.argsort(hashes, kind="stable")
    distance = np.diff(order)
    again = np.flatnonzero((np.diff(hashes[order]) == 0) & (np.diff(places[order]) == distance))
    if not len(again):
        return
    distance, anchor = distance[again], np.cumsum(changes(hashes[order[again]])) - 1
    counts = np.bincount(anchor)
    firsts = np.cumsum(counts) - counts
    period = np.sort(anchor * len(places) + distance)[firsts + (counts - 1) // 2] % len(places)
    regular = np.abs(distance - period[anchor]) <= _SAME_PERIOD * period[anchor]
    repeats = np.bincount(anchor, regular) + 1
    fewest = np.where(period >= _LONG_PERIOD, 2, FEWEST_ITERATIONS)
    covered = np.where(repeats >= fewest, repeats * period, 0).astype(np.int64)
    best = np.lexsort((-covered, period))
    for each in best[changes(period[best]) & (covered[best] > 0)].tolist():
        yield int(covered[each]), int(places[order[again[firsts[each]]]]), int(period[each])


def _follow(anchor: Array, tokens: Array, free: Array) -> Repeat | None:
    """The iterations between an anchor's occurrences."""
    at = np.flatnonzero(((tokens == anchor[0]) & free)[: len(tokens) - len(anchor) + 1])
    for offset, token in enumerate(anchor[1:].tolist(), 1):
        at = at[tokens[at + offset] == token]
    taken = _so_far(~free)
    whole = np.flatnonzero(taken[at[1:]] == taken[at[:-1]])
    if not len(whole):
        return None
    usual = whole[np.argsort(np.diff(at)[whole], kind="stable")[(len(whole) - 1) // 2]]
    period = int(at[usual + 1] - at[usual])
    familiar = _so_far(np.isin(np.arange(int(tokens.max()) + 1), tokens[at[usual] : at[usual + 1]])[tokens])

    def alike(starts: Array, ends: Array) -> Array:
        starts, ends = starts.clip(0, len(tokens)), ends.clip(0, len(tokens))
        sized = (ends - starts >= _LENGTHS[0] * period) & (ends - starts <= _LENGTHS[1] * period)
        known = familiar[ends] - familiar[starts] > _FAMILIAR_SHARE * (ends - starts)
        return sized & known & (taken[starts] == taken[ends])

    regular = alike(at[:-1], at[1:])
    starts: list[Array] = []
    ends: list[Array] = []
    edges = np.flatnonzero(np.diff(regular, prepend=False, append=False))
    for first, last in zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True):
        bounds = at[first : last + 1] + _calls_after_anchor(tokens, free, at[last - 1], at[last])
        opening = np.maximum(bounds[:1] - period, ends[-1][-1] if ends else 0)
        if alike(opening, bounds[:1])[0]:
            bounds = np.append(opening, bounds)
        if _repeats(tokens, bounds) and (not ends or bounds[0] >= ends[-1][-1]):
            starts.append(bounds[:-1])
            ends.append(bounds[1:])
    return Repeat(np.concatenate(starts), np.concatenate(ends)) if starts else None


def _so_far(flags: Array) -> Array:
    counts = np.append(False, flags).astype(np.int32)
    return np.cumsum(counts, out=counts)


def _repeats(tokens: Array, bounds: Array) -> bool:
    if len(bounds) != 3:
        return len(bounds) > FEWEST_ITERATIONS
    first, second = tokens[bounds[0] : bounds[1]], tokens[bounds[1] : bounds[2]]
    return len(first) >= _LONG_PERIOD and np.array_equal(first, second)


def _calls_after_anchor(tokens: Array, free: Array, before: int, last: int) -> int:
    """Where in the cycle an iteration ends. The last one shows that best, as the first also sets things up."""
    tail = tokens[last : 2 * last - before]
    same = (tail == tokens[before : before + len(tail)]) & free[last : last + len(tail)]
    return int(np.append(same, False).argmin())
