"""nsys's serialized ids: from the top, 16 bits of machine, 24 of process and 24 of thread."""

from typing import Any

import numpy as np

from trace_tables.arrays import NONE, Array

_FIELD = (1 << 24) - 1


def pid(global_id: Any) -> Array:
    return np.where(global_id == NONE, NONE, global_id >> 24 & _FIELD).astype(np.int32)


def thread(global_id: Array) -> Array:
    """The key by which the tables know a thread."""
    return np.where(global_id == NONE, NONE, (global_id >> 24 & _FIELD) << 32 | global_id & _FIELD)
