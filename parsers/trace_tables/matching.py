"""Matches collectives across ranks, and from them tells how far the ranks' clocks are apart."""

from collections.abc import Iterator

import numpy as np

from trace_tables.arrays import NONE, Array, by_key, distinct, groups
from trace_tables.columns import Table, length

# No rank can finish these before all have begun, and all finish at about the same time.
ENDING_TOGETHER = ("all_reduce", "all_gather", "reduce_scatter", "barrier", "unknown")
# In these a rank that only gives data may finish before another begins.
_ROOTED = ("broadcast", "reduce", "gather", "scatter")
_BETWEEN_TWO = ("send", "recv")
_RANKS_APART_NS = 100_000  # between aligned ranks, whose all-reduces end within 25 µs of each other
_SHIFTS_TRIED = 8  # either side of the one that the clocks suggest
_FEWEST_TO_SHIFT = 4  # fewer collectives agree at some shift by chance
_CLEARLY_CLOSER = 4  # times: evenly spaced steps agree nearly as well at any shift


def clock_offsets(rows: Table, clocks: int) -> dict[int, int]:
    """What to add to each `clock` to bring it to the first's. Those that share no collective with it are left out."""
    offsets = {0: 0}
    numbers, usable = _numbers(rows, aligned=False), np.flatnonzero(rows["name"].among(*ENDING_TOGETHER))
    waiting = {clock: usable[own] for clock, own in by_key(rows["clock"][usable])}
    ends, known = np.zeros(length(rows), np.int64), np.zeros(length(rows), bool)
    while waiting and len(offsets) < clocks:
        before = len(waiting)
        for clock, own in list(waiting.items()):
            if len(shared := own[known[numbers[own]]]):
                offsets[clock] = int(np.sort(ends[numbers[shared]] - rows["end_ns"][shared])[len(shared) // 2])
            if clock in offsets:
                new = own[~known[numbers[own]]]
                ends[numbers[new]], known[numbers[new]] = rows["end_ns"][new] + offsets[clock], True
                del waiting[clock]
        if len(waiting) == before:
            break
    return offsets


def match(rows: Table) -> Table:
    """The columns `collective`, `transfer_ns` and `waiting_ns`, for rows on one clock."""
    numbers, starts, ends = _numbers(rows, aligned=True), rows["start_ns"], rows["end_ns"]
    last_start, first_end = _of_each(np.maximum, numbers, starts), _of_each(np.minimum, numbers, ends)
    never_together = (last_start > first_end + _RANKS_APART_NS) & ~rows["name"].among(*_ROOTED)
    unshared_numbers = len(numbers) + np.arange(len(numbers))
    numbers = np.where(never_together, unshared_numbers, numbers)
    matched = np.bincount(numbers)[numbers] > 1
    transfer = _of_each(np.minimum, numbers, ends - starts)
    firsts = _of_each(np.minimum, numbers, np.arange(len(numbers)))
    return {
        "collective": np.searchsorted(distinct(firsts), firsts).astype(np.int32),
        "transfer_ns": np.where(matched, transfer, NONE),
        "waiting_ns": np.where(matched, ends - starts - transfer, NONE),
    }


def _of_each(function: np.ufunc, numbers: Array, values: Array) -> Array:
    """For each row, the least or the greatest value of the rows with its number."""
    found = np.zeros(numbers.max(initial=0) + 1, values.dtype)
    found[numbers] = values
    function.at(found, numbers, values)
    return found[numbers]


def _numbers(rows: Table, *, aligned: bool) -> Array:
    """A number, below that of the rows, that each rank's nth operation of one name in one group shares."""
    numbers = np.arange(length(rows))
    launched = np.argsort(rows["call"], kind="stable")
    launched = launched[~rows["name"].among(*_BETWEEN_TWO)[launched] & (rows["rank"][launched] != NONE)]
    for alike in groups(launched, rows["group"].codes, rows["name"].codes):
        ranks = list(groups(alike, rows["rank"]))
        chosen, places = np.concatenate(ranks), np.concatenate(list(_places(rows, ranks, aligned)))
        _, first, inverse = np.unique(places, return_index=True, return_inverse=True)
        numbers[chosen] = chosen[first][inverse]
    return numbers


def _places(rows: Table, ranks: list[Array], aligned: bool) -> Iterator[Array]:
    stated = [rows["sequence"][own] for own in ranks]
    if all(sequence.min() != NONE and len(distinct(sequence)) == len(sequence) for sequence in stated):
        return iter(stated)
    longest = rows["end_ns"][max(ranks, key=len)]
    return (np.arange(len(own)) + _shift(longest, rows["end_ns"][own], aligned) for own in ranks)


def _shift(reference: Array, ends: Array, aligned: bool) -> int:
    """How many operations later than the reference a rank's capture began. The right one makes their ends agree."""

    def distance(shift: int) -> float:
        first, last = max(0, -shift), min(len(ends), len(reference) - shift)
        if last - first < max(_FEWEST_TO_SHIFT, len(ends) // 2):
            return np.inf
        apart = reference[first + shift : last + shift] - ends[first:last]
        return float(np.abs(apart if aligned else apart - np.sort(apart)[len(apart) // 2]).mean())

    suggested = _shift_by_clocks(reference, ends)
    usual = 0 if len(ends) == len(reference) else suggested
    others = (0, len(reference) - len(ends), *range(suggested - _SHIFTS_TRIED, suggested + _SHIFTS_TRIED + 1))
    best = min(others, key=distance)
    return best if distance(best) * _CLEARLY_CLOSER < distance(usual) else usual


def _shift_by_clocks(reference: Array, ends: Array) -> int:
    """The typical distance from each operation to the reference's that ends nearest to it."""
    in_order = np.sort(reference)
    midpoints = in_order[:-1] + np.diff(in_order) // 2
    nearest = np.searchsorted(midpoints, ends)
    return int(np.sort(nearest - np.arange(len(ends)))[len(ends) // 2])
