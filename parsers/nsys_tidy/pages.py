"""Decodes integer columns straight from a table's pages (https://www.sqlite.org/fileformat2.html).

Reading through SQLite costs several calls a value, which was half the time of a whole conversion. This takes thousands
of rows at once, but only the plain layout that nsys writes. Anything else, damage included, is left to SQLite.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trace_tables.arrays import Array

_INTERIOR, _LEAF = 5, 13
_BYTES_AT_ONCE = 1 << 20
_MAX_DEPTH = 20
_SPILL_MARGIN = 35  # a record longer than the page less this goes on to other pages

# A record's header has a serial type for each column: NULL, integers of six sizes, a float, 0, 1, then blobs and text.
_NULL, _FLOAT, _ONE = 0, 7, 9
_SIZES = np.array([0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0, *((kind - 12) // 2 for kind in range(12, 128))], np.int64)


class NotPlain(Exception):
    """The table is not laid out as this module can read."""


@dataclass(frozen=True)
class StoredTable:
    path: Path
    page_bytes: int
    root_page: int
    columns: list[str]


def batches(table: StoredTable, nulls: dict[str, int]) -> Iterator[dict[str, Array]]:
    """The columns named in `nulls`, which gives the value that stands for NULL in each."""
    wanted = {table.columns.index(name.lower()): name for name in nulls}
    try:
        leaves = _leaves(table)
        step = _BYTES_AT_ONCE // table.page_bytes
        for first in range(0, len(leaves), step):
            yield _decode(_pages(table, leaves[first : first + step]), len(table.columns), wanted, nulls)
    except (IndexError, OSError, ValueError) as error:  # a pointer out of bounds, or a file that cannot be mapped
        raise NotPlain from error


def _require(condition: Array | np.bool | bool) -> None:
    if not np.all(condition):
        raise NotPlain


def _pages(table: StoredTable, numbers: Array) -> Array:
    # Mapped anew each time, so that the pages already read do not stay in this process's memory.
    file = np.memmap(table.path, np.uint8, "r")
    _require(numbers > 1)
    return np.asarray(file).reshape(-1, table.page_bytes)[numbers - 1]


def _cells(pages: Array, header_bytes: int) -> tuple[Array, Array]:
    """Where each cell begins in the pages' joined bytes, and how many each page has."""
    counts = pages[:, 3].astype(np.int64) << 8 | pages[:, 4]
    pointers = pages.view(">u2")[:, header_bytes // 2 :][:, : counts.max()].astype(np.int64)
    pointers = pointers[np.arange(counts.max()) < counts[:, None]]
    _require(pointers < pages.shape[1])
    return pointers + np.repeat(np.arange(len(pages)) * pages.shape[1], counts), counts


def _leaves(table: StoredTable) -> Array:
    """The numbers of the pages that hold rows, in the rows' order. All are at one depth."""
    level = np.array([table.root_page])
    for _ in range(_MAX_DEPTH):
        if _pages(table, level[:1])[0, 0] == _LEAF:
            return level
        pages = _pages(table, level)
        _require(pages[:, 0] == _INTERIOR)
        cells, counts = _cells(pages, 12)
        children = sliding_window_view(pages.ravel(), 4)[cells].view(">u4")[:, 0]
        level = np.insert(children, np.cumsum(counts), pages.view(">u4")[:, 2]).astype(np.int64)
        _require(len(level) * table.page_bytes <= table.path.stat().st_size)
    raise NotPlain


def _decode(pages: Array, width: int, wanted: dict[int, str], nulls: dict[str, int]) -> dict[str, Array]:
    _require(pages[:, 0] == _LEAF)
    data = np.concatenate([pages.ravel(), np.zeros(8, np.uint8)])
    at, lengths = _records(data, _cells(pages, 8)[0])
    _require(lengths <= pages.shape[1] - _SPILL_MARGIN)
    ends = at + lengths
    headers = np.ascontiguousarray(sliding_window_view(data, width + 1)[at].T)
    _require(headers[0] == width + 1)
    lowest, highest = headers.min(axis=1), headers.max(axis=1)
    _require(highest < 128)  # else a serial type takes more than one byte
    words = np.ndarray(len(data) - 7, ">i8", data, strides=(1,))
    at += width + 1
    found = {}
    for place, kinds in enumerate(headers[1:]):
        # Mostly a column has one serial type throughout, which NumPy then broadcasts.
        if lowest[place + 1] == highest[place + 1]:
            kinds = kinds[:1]
        sizes = _SIZES[kinds]
        if name := wanted.get(place):
            found[name] = np.broadcast_to(_integers(words, at, kinds, sizes, nulls[name]), len(at))
        if sizes.any():
            at += sizes
    _require(at == ends)
    return found


def _records(data: Array, cells: Array) -> tuple[Array, Array]:
    """Where each cell's record begins, past its length and its rowid, and that length."""
    first = data[cells].astype(np.int64)
    long = first >> 7
    second = data[cells + 1]
    _require((long == 0) | (second < 128))
    lengths = np.where(long, (first & 127) << 7 | second, first)
    at = cells + 1 + long
    for _ in range(8):
        more = data[at] >> 7
        if not more.any():
            break
        at += more
    return at + 1, lengths


def _integers(words: Array, at: Array, kinds: Array, sizes: Array, null: int) -> Array:
    _require((kinds <= _ONE) & (kinds != _FLOAT))
    constants = np.where(kinds == _NULL, null, kinds == _ONE)
    if not sizes.any():
        return constants
    # The value is the first bytes of a big-endian word, and the shift keeps its sign.
    values = words[at].astype(np.int64) >> (64 - 8 * sizes)
    return values if sizes.all() else np.where(sizes, values, constants)
