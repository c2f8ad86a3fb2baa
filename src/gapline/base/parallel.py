"""Spreads work over the cores, in forks of this process, which need import nothing again."""

import ctypes
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Made = TypeVar("Made")

_MOST_WORKERS = 16  # beyond this, memory runs out before the time falls
_PR_SET_PDEATHSIG = 1


def end_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def forked_map(function: Callable[[Item], Made], items: Sequence[Item]) -> Iterator[Made]:
    """As `map`. A forked worker, unlike a spawned one, does not run the caller's script again."""
    workers = min(len(items), len(os.sched_getaffinity(0)), _MOST_WORKERS)
    if workers < 2 or multiprocessing.current_process().daemon:
        yield from map(function, items)
        return
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), end_with_parent) as pool:
        yield from pool.map(function, items)
