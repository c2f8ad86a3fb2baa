"""Keys that join a process's id with an id within that process."""

from typing import Any

import numpy as np

from trace_tables.arrays import NONE, Array, factorize


def scoped(pids: Array, local_ids: Array) -> Array:
    """One key for an id and the process that it is unique in. It is negative if either is unknown."""
    keys = pids.astype(np.int64) << 32
    keys |= local_ids.astype(np.uint32)
    keys[local_ids == NONE] = NONE
    return keys


def pid(threads: Any) -> Array:
    """The process of a thread's key, which is `scoped(pid, tid)`."""
    return np.asarray(threads >> 32).astype(np.int32)


def tid(threads: Any) -> Array:
    return np.asarray(threads).astype(np.int32)


def pairs(pids: Array, local_ids: Array) -> tuple[Array, list[tuple[int, int]]]:
    """The distinct (pid, id) pairs, and each row's position among them."""
    codes, keys = factorize((pids.astype(np.int64) << 32) + local_ids + (1 << 31))
    return codes, [(key >> 32, (key & 0xFFFFFFFF) - (1 << 31)) for key in keys]
