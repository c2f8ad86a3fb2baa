"""Moves tracers through a cellular flow with Numba, which copies a NumPy argument up and down at every launch."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda, float32

PATTERN = "round_trip"
TRACERS = 2**20


@cuda.jit
def drift(places: Any) -> None:
    tracer = cuda.grid(1)
    x, y = places[0, tracer], places[1, tracer]
    for _ in range(200):
        x += float32(0.01) * math.sin(x) * math.cos(y)
        y -= float32(0.01) * math.cos(x) * math.sin(y)
    places[0, tracer], places[1, tracer] = x, y


def build(fixed: bool) -> Callable[[], None]:
    start = np.random.default_rng(0).random((2, TRACERS), np.float32) * 6
    places = cuda.to_device(start) if fixed else start

    def step() -> None:
        for _ in range(5):
            drift[TRACERS // 256, 256](places)  # cause

    return step
