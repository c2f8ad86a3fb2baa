"""CuPy: streams that compete for the GPU, and uploads that CuPy stages itself."""

import cupy as cp
import cupyx
import numpy as np
from _pairs import Body, Pair, Suite

suite = Suite(cp.cuda.runtime.deviceSynchronize, cp.cuda.profiler.start, cp.cuda.profiler.stop)
pendulum = cp.ElementwiseKernel(
    "float32 start, int32 steps",
    "float32 angle",
    "float a = start, w = 0; for (int s = 0; s < steps; ++s) { w -= 0.01f * __sinf(a); a += 0.01f * w; } angle = a;",
    "pendulum",
)
first, second = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)


def angles(count: int) -> cp.ndarray:
    return cp.ones(count, cp.float32)


def two_lanes(one: cp.ndarray, other: cp.ndarray, steps: tuple[int, int], rounds: int, wait: bool) -> None:
    for _ in range(rounds):
        for stream, values, count in zip((first, second), (one, other), steps, strict=True):
            with stream:
                pendulum(values, count, values)
        if wait:
            cp.cuda.runtime.deviceSynchronize()  # here: full_lanes, unequal_lanes


@suite.pair("sync_in_loop")
def full_lanes() -> Pair:
    lanes = angles(1 << 21), angles(1 << 21), (100, 60), 60
    return Pair(lambda: two_lanes(*lanes, wait=True), lambda: two_lanes(*lanes, wait=False))


@suite.pair("sync_in_loop")
def unequal_lanes() -> Pair:
    lanes = angles(1 << 22), angles(4096), (300, 4000), 30
    return Pair(lambda: two_lanes(*lanes, wait=True), lambda: two_lanes(*lanes, wait=False))


def batches(count: int, size: int, steps: int) -> Pair:
    plain = [np.ones(size, np.float32) for _ in range(count)]
    pinned = [cupyx.zeros_pinned(size, np.float32) for _ in plain]

    def run(sources: list[np.ndarray]) -> None:
        for source in sources:
            pendulum(cp.asarray(source), steps)  # here: large_batches, small_batches

    return Pair(lambda: run(plain), lambda: run(pinned))


@suite.pair("pageable_copy")
def large_batches() -> Pair:
    return batches(12, 1 << 22, 200)


@suite.pair("pageable_copy")
def small_batches() -> Pair:
    return batches(40, 1 << 18, 200)


@suite.pair("round_trip")
def saved_each_step() -> Pair:
    start = angles(1 << 20)

    def run(save: bool) -> None:
        values = start
        for _ in range(20):
            values = pendulum(values, 1000)
            if save:
                values = cp.asarray(values.get())  # here: saved_each_step

    return Pair(lambda: run(True), lambda: run(False))


@suite.decoy
def pinned_batches_two_at_a_time() -> Body:
    pinned = cupyx.zeros_pinned(1 << 17, np.float32)

    def body() -> None:
        for _ in range(30):
            cp.asarray(pinned) + cp.asarray(pinned)

    return body


@suite.decoy
def long_tails() -> Body:
    lanes = angles(400_000), angles(700_000), (9000, 4000), 8
    return lambda: two_lanes(*lanes, wait=False)


@suite.decoy
def small_behind_large() -> Body:
    lanes = angles(1 << 22), angles(4096), (1000, 100), 12
    return lambda: two_lanes(*lanes, wait=False)


@suite.decoy
def handed_on() -> Body:
    start, results = angles(1 << 21), [angles(1 << 21) for _ in range(12)]

    def body() -> None:
        for result in results:
            with first:
                pendulum(start, 1200, result)
            second.wait_event(first.record())
            with second:
                pendulum(result, 600, result)

    return body


if __name__ == "__main__":
    suite.run()
