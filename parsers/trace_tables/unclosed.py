"""Ends the ranges that the program left open."""

import re

import numpy as np

from trace_tables import limits
from trace_tables.arrays import Array, by_key, distinct, groups
from trace_tables.columns import Table, sort

_COUNTER = re.compile(r"\d+")
_ORDER = ("start", "-end", "thread", "name", "domain")


def sort_and_repair(ranges: Table) -> None:
    """Sorts the ranges, and marks as `forgotten` those whose pop the program forgot.

    Each would hold all that follows it, so it ends where its thread opens the next range of its name.
    """
    ranges["name"] = ranges["name"].canonical()
    sort(ranges, *_ORDER)
    forgotten = ranges["forgotten"] = np.zeros(len(ranges["start"]), bool)
    if ranges["closed"].all():
        return
    for rows in groups(np.arange(len(forgotten)), ranges["thread"]):
        if not ranges["closed"][rows].all():
            _repair(ranges, rows)
    sort(ranges, *_ORDER)


def _repair(ranges: Table, rows: Array) -> None:
    starts, ends, closed = (ranges[name][rows] for name in ("start", "end", "closed"))
    stems = ranges["name"][rows].canonical().renamed(lambda name: _COUNTER.sub("", name)).canonical().codes
    if len(distinct(stems[~closed])) > limits.UNCLOSED_NAMES:
        stems = np.where(closed, stems, -1)
    forgotten = np.zeros(len(rows), bool)
    for _, alike in by_key(stems):
        if len(cut := np.flatnonzero(~closed[alike[:-1]])):
            ends[alike[cut]] = starts[alike[cut + 1]]
            forgotten[alike[~closed[alike]]] = True
    if forgotten.any():
        ranges["end"][rows], ranges["forgotten"][rows] = _within_parents(starts, ends, forgotten), forgotten


def _within_parents(starts: Array, ends: Array, forgotten: Array) -> list[int]:
    """The ends, with each forgotten range cut off where the range around it ends."""
    around: list[int] = []
    clipped = []
    for start, end, clip in zip(starts.tolist(), ends.tolist(), forgotten.tolist(), strict=True):
        while around and around[-1] <= start:
            around.pop()
        around.append(min(end, around[-1]) if clip and around else end)
        clipped.append(around[-1])
    return clipped
