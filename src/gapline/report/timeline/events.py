"""Tools for columns of events: their names, and their rows in a track."""

import heapq
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from gapline.base.text import shorten, terminal
from gapline.report.timeline.model import KIND, Events, Track
from gapline.trace.arrays import NONE, Array, codes, groups, pick, union

_LONGEST_NAME = 2000  # room for the signature of a templated kernel


class Strings:
    """Numbers each text that is used. No other reaches the page."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def number(self, text: str) -> int:
        return self._numbers.setdefault(text, len(self._numbers)) if text else NONE

    def numbers(self, texts: Iterable[str]) -> Array:
        return np.fromiter(map(self.number, texts), np.int32)

    def chosen(self, texts: pd.Index | list[str], positions: Array) -> Array:
        numbers = np.full(len(texts) + 1, NONE, np.int32)
        used = np.flatnonzero(np.bincount(positions[positions != NONE]))
        numbers[used] = self.numbers(np.asarray(texts, object)[used])
        return numbers[positions]

    def of(self, column: pd.Series, rows: Array | None = None) -> Array:
        return self.chosen(column.cat.categories, codes(column) if rows is None else pick(codes(column), rows))

    def texts(self) -> tuple[str, ...]:
        return tuple(terminal(shorten(text, _LONGEST_NAME)) for text in self._numbers)


def events(start: Array, end: Array, kind: str | Array, name: Array | int, /, **more: Array | int) -> Events:
    kinds = np.int8(KIND[kind]) if isinstance(kind, str) else kind
    columns = {"start": start, "end": end, "kind": kinds, "name": name, **more}
    return {key: np.broadcast_to(values, len(start)) for key, values in columns.items()}


def no_events(*more: str) -> Events:
    return dict.fromkeys(("start", "end", "kind", "name", *more), np.zeros(0, np.int64))


def taken(some: Events, rows: Array | slice) -> Events:
    return {key: values[rows] for key, values in some.items()}


def split(some: Events, *keys: str) -> Iterator[tuple[tuple[int, ...], Events]]:
    """The events that agree in some columns, and without those, for each set of their values."""
    columns, rest = [some[key] for key in keys], {key: values for key, values in some.items() if key not in keys}
    for rows in groups(np.arange(len(some["start"])), *columns):
        is_all = len(rows) == len(some["start"])
        yield tuple(int(column[rows[0]]) for column in columns), rest if is_all else taken(rest, rows)


def joined(parts: Sequence[Events]) -> Events:
    if len(parts) == 1:
        return parts[0]
    parts = parts or [no_events()]
    keys = dict.fromkeys(key for part in parts for key in part)
    return {key: np.concatenate([_column(part, key) for part in parts]) for key in keys}


def _column(some: Events, key: str) -> Array:
    return some[key] if key in some else np.full(len(some["start"]), NONE, np.int8)


def overlapping(row: Events, start: int, end: int) -> Events:
    """Of a track's row, the events that reach into an interval."""
    return taken(row, slice(np.searchsorted(row["end"], start, "right"), np.searchsorted(row["start"], end)))


def idle_between(work: Events, length: int) -> Events:
    """From time 0 to `length`."""
    busy_from, busy_until = union(work["start"], work["end"])
    return lasting(events(np.append(0, busy_until), np.append(busy_from, length), "idle", NONE))


def lasting(some: Events) -> Events:
    return taken(some, some["end"] > some["start"])


def track(label: str, kinds: tuple[str, ...], *parts: Events, device: int = NONE) -> Track | None:
    """Nothing, if there is no event."""
    every = joined([part for part in parts if len(part["start"])])
    if not len(every["start"]):
        return None
    if (every["start"][1:] >= every["end"][:-1]).all():
        return Track(label, kinds, (every,), device)
    order = np.argsort(every["start"], kind="stable")
    row = np.empty(len(order), np.int32)
    row[order] = _first_free_rows(every["start"][order], every["end"][order])
    rows = (own[np.lexsort((every["end"][own], every["start"][own]))] for own in groups(order, row))
    return Track(label, kinds, tuple(taken(every, own) for own in rows), device)


def _first_free_rows(start: Array, end: Array) -> Array:
    """Each event takes the first row that is free, so nested ones lie under each other."""
    row = np.zeros(len(start), np.int32)
    overlaps_earlier = np.append(False, start[1:] < np.maximum.accumulate(end)[:-1])
    crowded = np.flatnonzero(overlaps_earlier | np.roll(overlaps_earlier, -1))
    crowded = crowded[np.lexsort((-end[crowded], start[crowded]))]
    running: list[tuple[int, int]] = []  # end, row
    free: list[int] = []
    given = []
    for begins, ends in zip(start[crowded].tolist(), end[crowded].tolist(), strict=True):
        while running and running[0][0] <= begins:
            heapq.heappush(free, heapq.heappop(running)[1])
        given.append(heapq.heappop(free) if free else len(running))
        heapq.heappush(running, (ends, given[-1]))
    row[crowded] = given
    return row
