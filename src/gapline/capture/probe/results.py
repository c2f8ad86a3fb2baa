"""A program's results at one moment: every array and number that its variables lead to, by the way to it.

An array is summed in blocks, so that all of it counts and little is stored.
"""

import argparse
import sys
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from inspect import unwrap
from itertools import islice
from types import CellType, FunctionType, SimpleNamespace
from typing import Any

from . import libraries

IN_CLOSURE = "<closure>"  # in a path, before the name of a variable

_BLOCKS = 128
_MOST_ITEMS, _DEEPEST, _MOST_VALUES = 1000, 8, 20_000  # so that a dataset held as lists takes no time
_LARGEST_ON_HOST = 1 << 26  # numbers. A larger array is a dataset, and would take seconds each time
_LARGEST_TO_DOWNLOAD = 1 << 18  # numbers. Summing on a GPU takes several waits, and each is long where runs share it
_FLOAT32 = 2.0**-23
_GOLDEN = 0.618034  # whose multiples spread evenly


def values_in(variables: Mapping[str, Any], is_own: Callable[[Any], bool]) -> Iterator[tuple[str, Any]]:
    """Nearest first. Only the user's own objects are entered, and those that a library's part knows."""
    waiting, seen = deque((name, value, 0) for name, value in variables.items()), {}
    for _ in range(_MOST_VALUES):
        if not waiting:
            return
        path, value, depth = waiting.popleft()
        if (parts := _parts_of(value, is_own)) is None:
            yield path, value
        elif depth < _DEEPEST and id(value) not in seen:
            seen[id(value)] = value
            waiting += ((f"{path}.{name}", part, depth + 1) for name, part in islice(parts.items(), _MOST_ITEMS))


def _parts_of(value: Any, is_own: Callable[[Any], bool]) -> Mapping[Any, Any] | None:
    with suppress(Exception):
        if (parts := libraries.ask_each("parts_of", value)) is not None:
            return parts
        if isinstance(value, Mapping) and type(value).__module__ != "os":
            return {key: value[key] for key in islice(value, _MOST_ITEMS) if type(key) in (str, int)}
        if isinstance(value, (list, tuple, deque)):
            return dict(enumerate(islice(value, _MOST_ITEMS)))
        if type(value) is FunctionType and type(function := unwrap(value)) is FunctionType:
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            own = {name: cell.cell_contents for name, cell in cells if is_own(function) and _is_filled(cell)}
            return {IN_CLOSURE + name: each for name, each in own.items()}
        if isinstance(value, (argparse.Namespace, SimpleNamespace)) or is_own(type(value)):
            return vars(value)
    return None


def _is_filled(cell: CellType) -> bool:
    with suppress(ValueError):
        return cell.cell_contents is not cell
    return False


def summary_of(value: Any) -> dict[str, Any] | None:
    """A number is summed as an array of one is, since an edit may keep it on the GPU."""
    if type(value) is float or (type(value) in (bool, int) and abs(value) <= sys.float_info.max):
        precision = _FLOAT32 * (type(value) is float)  # it may have been read from one
        return _summary(1, precision, [float(value)], [abs(float(value))])
    with suppress(Exception):  # as for an array that has been freed, or that a compiler is tracing
        if numbers := libraries.ask_each("numbers_of", value, _LARGEST_TO_DOWNLOAD) or _on_host(value):
            with sys.modules["numpy"].errstate(all="ignore"):  # the program may have asked it to raise
                return _in_blocks(*numbers)
    return None


def _on_host(value: Any) -> tuple[Any, float, Callable[[Any], Any]] | None:
    numpy = sys.modules.get("numpy")
    if not (numpy and isinstance(value, (numpy.ndarray, numpy.generic)) and value.dtype.kind in "biufc"):
        return None
    return (numpy.asarray(value).reshape(-1), -1, numpy.asarray) if value.size <= _LARGEST_ON_HOST else None


def _in_blocks(flat: Any, precision: float, like: Callable[[Any], Any]) -> dict[str, Any]:
    """Each number has a weight by its place, so that a change of order shows. A negative precision is the type's."""
    import numpy

    size = flat.shape[0]
    if precision < 0:
        precision = float(numpy.finfo(flat.dtype).eps) if flat.dtype.kind in "fc" else 0.0
        flat = flat.real + 0.7 * flat.imag if flat.dtype.kind == "c" else flat
        flat = flat.astype("float32" if precision >= _FLOAT32 else "float64", copy=False)
    length = -(-size // _BLOCKS) or 1
    weights = like(numpy.cos(numpy.arange(length) ** 2 % 1009).astype("float32"))
    whole = size // length * length
    sums, squares = [], []
    for blocks in (flat[:whole].reshape(-1, length), flat[whole:].reshape(1, -1))[: 1 + (whole < size)]:
        sums += (blocks * weights[: blocks.shape[1]]).sum(1).tolist()
        squares += (blocks * blocks).sum(1).tolist()
    return _summary(size, precision, sums, [square**0.5 for square in squares])


def _summary(size: int, precision: float, sums: list[float], norms: list[float]) -> dict[str, Any]:
    """The numbers go as bytes, as a model has a million, which take seconds to write in decimals."""
    return {"size": size, "precision": precision, "blocks": array("d", sums + norms).tobytes().hex()}


def nudge_all(values: Iterable[Any], share: float) -> None:
    """Each by its own share, so that a copy of another does not stay one."""
    for number, value in enumerate(_distinct(values)):
        _nudge(value, share * (0.75 + number * _GOLDEN % 1 / 2))


def mark_all(values: Iterable[Any]) -> None:
    """Fills each array with a number of its own. Those that then change are what the steps write."""
    for number, value in enumerate(_distinct(values), 1):
        with suppress(Exception):
            if (summary := summary_of(value)) and summary["size"] > 1:
                value[:] = number


def _distinct(values: Iterable[Any]) -> Iterable[Any]:
    """Several ways may lead to one array."""
    return {id(value): value for value in values}.values()


def _nudge(value: Any, share: float) -> None:
    """Whole numbers stay, as they may be labels or a mask."""
    numpy = sys.modules.get("numpy")
    with suppress(Exception):
        if numpy and type(value) is numpy.ndarray and value.dtype.kind == "f" and value.size <= _LARGEST_ON_HOST // 16:
            value *= 1 + share * numpy.sin(value * 1e4) * (value != value.round())
        else:
            libraries.ask_each("nudge", value, share)
