"""Solves the wave equation with Numba, and waits for each time step before it launches the next."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda, float32

PATTERN = "sync_in_loop"
SIDE = 4096


@cuda.jit
def advance(now: Any, other: Any) -> None:
    x, y = cuda.grid(2)
    if 0 < x < now.shape[1] - 1 and 0 < y < now.shape[0] - 1:
        around = now[y, x - 1] + now[y, x + 1] + now[y - 1, x] + now[y + 1, x]
        other[y, x] = now[y, x] + float32(0.25) * around - other[y, x]


def build(fixed: bool) -> Callable[[], None]:
    surface = np.random.default_rng(0).random((SIDE, SIDE), np.float32)
    fields = [cuda.to_device(surface), cuda.to_device(surface)]

    def step() -> None:
        for tick in range(40):
            advance[(SIDE // 32, SIDE // 8), (32, 8)](fields[tick % 2], fields[1 - tick % 2])
            if not fixed:
                cuda.synchronize()  # cause

    return step
