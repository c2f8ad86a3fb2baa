"""Numba: slow programs, their fixed versions and controls."""

import math
import warnings

import numpy as np
from _pairs import Body, Pair, Suite
from numba import cuda, float32
from numba.cuda.cudadrv.devicearray import DeviceNDArray as Array

warnings.filterwarnings("ignore", message=".*Grid size.*")
suite = Suite(cuda.synchronize, cuda.profile_start, cuda.profile_stop)
rng = np.random.default_rng(0)
THREADS = 256


def noise(*shape: int) -> Array:
    return cuda.to_device(rng.random(shape, dtype=np.float32))


def blocks(count: int) -> int:
    return math.ceil(count / THREADS)


@cuda.jit
def discount(rates: Array, values: Array, periods: int) -> None:
    i = cuda.grid(1)
    if i < rates.size:
        rate, factor, total = rates[i] * float32(0.001), float32(1.0), float32(0.0)
        for _ in range(periods):
            rate += float32(0.01) * (float32(0.0002) - rate)
            factor -= factor * rate
            total += factor
        values[i] = total


@cuda.jit
def accumulate(values: Array, book: Array, share: float) -> None:
    i = cuda.grid(1)
    if i < values.size:
        book[i] += float32(share) * values[i]


@suite.pair("sync_in_loop")
def two_desks() -> Pair:
    n = 4096
    desks = [(cuda.stream(), noise(n), noise(n)) for _ in range(2)]

    def slow() -> None:
        for _ in range(40):
            for stream, rates, values in desks:
                discount[blocks(n), THREADS, stream](rates, values, 50000)
                cuda.synchronize()  # here: two_desks

    def fixed() -> None:
        for _ in range(40):
            for stream, rates, values in desks:
                discount[blocks(n), THREADS, stream](rates, values, 50000)

    return Pair(slow, fixed)


@suite.pair("readback_in_loop")
def benchmark_bond() -> Pair:
    n, rounds = 1 << 20, 150
    rates, values, quotes, anchors = noise(n), noise(n), noise(rounds), noise(1)
    slots = [quotes[index : index + 1] for index in range(rounds)]

    def price(slot: Array) -> None:
        discount[blocks(n), THREADS](rates, values, 600)
        discount[1, 32](anchors, slot, 600)

    def slow() -> list[float]:
        history = []
        for slot in slots:
            price(slot)
            history.append(float(slot.copy_to_host()[0]))  # here: benchmark_bond
        return history

    def fixed() -> list[float]:
        for slot in slots:
            price(slot)
        return quotes.copy_to_host().tolist()

    return Pair(slow, fixed)


@suite.pair("alloc_in_loop")
def scenario_buffers() -> Pair:
    n = 1 << 22
    rates, book, kept = noise(n), noise(n), noise(n)

    def scenario(values: Array) -> None:
        discount[blocks(n), THREADS](rates, values, 200)
        accumulate[blocks(n), THREADS](values, book, 0.02)

    def slow() -> None:
        for _ in range(55):
            scenario(cuda.device_array(n, np.float32))  # here: scenario_buffers

    def fixed() -> None:
        for _ in range(55):
            scenario(kept)

    return Pair(slow, fixed)


@suite.pair("host_bound")
def tail_weights() -> Pair:
    n = 1 << 22
    rates, values, book = noise(n), noise(n), noise(n)
    returns = rng.standard_normal((15, 200000))

    def shortfall(row: np.ndarray) -> float:
        return float(-np.sort(row)[:2000].mean() / np.exp(row).std())

    shares = [shortfall(row) for row in returns]

    def revalue(share: float) -> None:
        discount[blocks(n), THREADS](rates, values, 1000)
        accumulate[blocks(n), THREADS](values, book, share)

    def slow() -> None:
        for row in returns:
            share = shortfall(row)  # here: tail_weights
            revalue(share)

    def fixed() -> None:
        for share in shares:
            revalue(share)

    return Pair(slow, fixed)


@suite.decoy
def handed_over() -> Body:
    n = 1 << 21
    pricing, booking = cuda.stream(), cuda.stream()
    rates, book = noise(n), noise(n)
    stages = [(noise(n), cuda.event(timing=False)) for _ in range(20)]

    def body() -> None:
        for values, ready in stages:
            discount[blocks(n), THREADS, pricing](rates, values, 5000)
            ready.record(pricing)
            ready.wait(booking)
            accumulate[blocks(n), THREADS, booking](values, book, 0.05)

    return body


@suite.decoy
def quarterly_report() -> Body:
    n = 1 << 22
    rates, values, total = noise(n), noise(n), noise(1)

    def body() -> list[float]:
        reports = []
        for _ in range(4):
            for _ in range(8):
                discount[blocks(n), THREADS](rates, values, 3000)
            accumulate[1, 1](values, total, 0.25)
            reports.append(float(total.copy_to_host()[0]))
        return reports

    return body


if __name__ == "__main__":
    suite.run()
