"""Range paths as a report names them: ranges that differ only by a counter are one range that repeats."""

import re
from collections import Counter, defaultdict
from functools import cached_property
from itertools import pairwise

import numpy as np

from gapline.trace.arrays import NONE, Array, codes, pick
from gapline.trace.model import Trace

SEPARATOR = " > "

_NUMBER = re.compile(r"\d+")
_TORCH_DETAIL = re.compile(r", (?:seq|op_id|sizes|input_op_ids) = .*", re.DOTALL)
_FEWEST_COUNTED = 3


class Paths:
    """Numbers the distinct paths. NONE stands for no range."""

    def __init__(self, trace: Trace, fold: bool = True) -> None:
        ranges = trace.ranges
        self.parent, self.depth = ranges["parent"].to_numpy(), ranges["depth"].to_numpy()
        self.start, self.end = ranges["start_ns"].to_numpy(), ranges["end_ns"].to_numpy()
        names = _folded_names(trace) if fold else list(ranges["name"].cat.categories)
        name = codes(ranges["name"])
        numbers: dict[tuple[str, ...], int] = {}
        self.parts: list[tuple[str, ...]] = []
        _, examples, raw = np.unique(codes(ranges["range"]), return_index=True, return_inverse=True)
        of_raw = np.full(len(examples), NONE, np.int32)
        for number in np.argsort(self.depth[examples], kind="stable").tolist():
            row = examples[number]
            outer = of_raw[raw[self.parent[row]]] if self.parent[row] != NONE else NONE
            path = (*self.split(outer), names[name[row]])
            of_raw[number] = numbers.setdefault(path, len(numbers))
            if len(numbers) > len(self.parts):
                self.parts.append(path)
        self.of_range = of_raw[raw]
        self._numbers = numbers

    def of(self, range_ids: Array) -> Array:
        return pick(self.of_range, range_ids, NONE)

    def split(self, path: int) -> tuple[str, ...]:
        return self.parts[path] if path != NONE else ()

    def text(self, path: int) -> str:
        return SEPARATOR.join(self.split(path))

    def outermost(self, path: int) -> int:
        return self._numbers.get(self.split(path)[:1], NONE)

    def outermost_of(self, paths: Array) -> Array:
        return pick(self._outermost, paths, NONE)

    @cached_property
    def _outermost(self) -> Array:
        return np.array([self.outermost(path) for path in range(len(self.parts))], np.int32)

    def shared(self, paths: Array, share: float = 1.0) -> int:
        """The longest path that at least this share of `paths` lie within."""
        counts: Counter[tuple[str, ...]] = Counter()
        tally = np.bincount(paths - NONE)
        for path, count in zip((np.flatnonzero(tally) + NONE).tolist(), tally[tally > 0], strict=True):
            for length in range(1, len(self.split(path)) + 1):
                counts[self.parts[path][:length]] += count
        common = max((prefix for prefix, count in counts.items() if count >= share * len(paths)), key=len, default=())
        return self._numbers.get(common, NONE)

    def enclosing(self, range_ids: Array, depth: int) -> Array:
        """The range at this depth around each, or the range itself if it is no deeper."""
        found = range_ids.copy()
        while (deeper := pick(self.depth, found, 0) > depth).any():
            found[deeper] = self.parent[found[deeper]]
        return found

    @cached_property
    def roots(self) -> Array:
        """The outermost range around each range."""
        return self.enclosing(np.arange(len(self.depth), dtype=np.int32), 0)


def _folded_names(trace: Trace) -> list[str]:
    ranges = trace.ranges
    names = [_TORCH_DETAIL.sub("", name) for name in ranges["name"].cat.categories]
    families = defaultdict(list)
    used, rows = np.unique(codes(ranges["name"]), return_index=True)
    for code, row in zip(used[np.argsort(rows)].tolist(), np.sort(rows).tolist(), strict=True):
        families[_NUMBER.sub("#", names[code])].append((code, row))
    calls = trace.calls["start_ns"].to_numpy()
    start, end = ranges["start_ns"].to_numpy(), ranges["end_ns"].to_numpy()
    for family, members in families.items():
        if len(members) >= _FEWEST_COUNTED and _counts_up([names[code] for code, _ in members]):
            rows = np.array([row for _, row in members])
            sizes = np.searchsorted(calls, end[rows]) - np.searchsorted(calls, start[rows])
            if np.mean(np.abs(sizes - np.median(sizes)) <= 0.05 * np.median(sizes)) > 0.6:
                for code, _ in members:
                    names[code] = family
    return names


def _counts_up(names: list[str]) -> bool:
    """Whether the numbers rise in equal steps. A few sizes in a sweep may do so too, but not in steps of one."""
    numbers = [[int(digits[-18:]) for digits in _NUMBER.findall(name)] for name in names[:100]]
    rises = Counter(frozenset(b - a for a, b in zip(*pair, strict=False)) - {0} for pair in pairwise(numbers))
    rise, count = rises.most_common(1)[0]
    return count > 0.6 * rises.total() and len(rise) == 1 and (rise == {1} or len(names) >= 10)
