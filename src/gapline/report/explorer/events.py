"""Tools for columns of events: their names, and their rows in a track."""

import heapq
from collections.abc import Iterable

import numpy as np
import pandas as pd

from gapline.base.text import shorten, terminal
from gapline.report.explorer.model import KIND, Events, Track
from gapline.trace.arrays import NONE, Array, codes, groups, pick

_LONGEST_NAME = 300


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

    def of(self, column: pd.Series, rows: Array) -> Array:
        return self.chosen(column.cat.categories, pick(codes(column), rows))

    def texts(self) -> tuple[str, ...]:
        return tuple(terminal(shorten(text, _LONGEST_NAME)) for text in self._numbers)


def events(start: Array, end: Array, kind: str | Array, name: Array | int, **more: Array | int) -> Events:
    columns = {"start": start, "end": end, "kind": KIND[kind] if isinstance(kind, str) else kind, "name": name, **more}
    return {key: np.broadcast_to(values, len(start)) for key, values in columns.items()}


def taken(some: Events, rows: Array) -> Events:
    return {key: values[rows] for key, values in some.items()}


def track(label: str, *parts: Events) -> Track | None:
    """Nothing, if there is no event."""
    parts = tuple(part for part in parts if len(part["start"]))
    if not parts:
        return None
    every = parts[0] if len(parts) == 1 else _joined(parts)
    if (every["start"][1:] >= every["end"][:-1]).all():
        return Track(label, (every,))
    order = np.argsort(every["start"], kind="stable")
    row = np.empty(len(order), np.int32)
    row[order] = _rows(every["start"][order], every["end"][order])
    return Track(label, tuple(taken(every, own) for own in groups(order, row)))


def _joined(parts: tuple[Events, ...]) -> Events:
    keys = dict.fromkeys(key for part in parts for key in part)
    return {key: np.concatenate([part.get(key, np.full(len(part["end"]), NONE)) for part in parts]) for key in keys}


def _rows(start: Array, end: Array) -> Array:
    """Each event takes the first row that is free, so nested ones lie under each other."""
    row = np.zeros(len(start), np.int32)
    under = np.append(False, start[1:] < np.maximum.accumulate(end)[:-1])
    crowded = np.flatnonzero(under | np.roll(under, -1))
    crowded = crowded[np.lexsort((-end[crowded], start[crowded]))]
    running: list[tuple[int, int]] = []
    free: list[int] = []
    given = []
    for begins, ends in zip(start[crowded].tolist(), end[crowded].tolist(), strict=True):
        while running and running[0][0] <= begins:
            heapq.heappush(free, heapq.heappop(running)[1])
        given.append(heapq.heappop(free) if free else len(running))
        heapq.heappush(running, (ends, given[-1]))
    row[crowded] = given
    return row
