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
def relax(cells: Array, steps: int) -> None:
    i = cuda.grid(1)
    if i < cells.size:
        voltage, recovery = cells[i], float32(0.0)
        for _ in range(steps):
            voltage += float32(0.01) * (voltage - voltage * voltage * voltage - recovery)
            recovery += float32(0.001) * (voltage - recovery)
        cells[i] = voltage


@cuda.jit
def probe(cells: Array, trace: Array, slot: int) -> None:
    if cuda.grid(1) == 0:
        trace[slot] = cells[0] + cells[cells.size // 2]


@suite.pair("sync_in_loop")
def neuron_sheet() -> Pair:
    cells = noise(1 << 20)
    advance = relax[blocks(cells.size), THREADS]

    def slow() -> None:
        for _ in range(200):
            advance(cells, 300)
            cuda.synchronize()  # here: neuron_sheet

    def fixed() -> None:
        for _ in range(200):
            advance(cells, 300)

    return Pair(slow, fixed)


@suite.pair("readback_in_loop")
def electrode_trace() -> Pair:
    cells, trace = noise(1 << 20), noise(100)

    def step(slot: int) -> None:
        relax[blocks(cells.size), THREADS](cells, 700)
        probe[1, 32](cells, trace, slot)

    def slow() -> list[float]:
        values = []
        for slot in range(100):
            step(slot)
            values.append(float(trace[slot]))  # here: electrode_trace
        return values

    def fixed() -> list[float]:
        for slot in range(100):
            step(slot)
        return trace.copy_to_host().tolist()

    return Pair(slow, fixed)


@suite.pair("round_trip")
def stepwise_transfer() -> Pair:
    cells = rng.random(1 << 20, dtype=np.float32)
    resident = cuda.to_device(cells)

    def slow() -> None:
        for _ in range(20):
            resident.copy_to_device(cells)
            relax[blocks(cells.size), THREADS](resident, 4000)
            resident.copy_to_host(cells)  # here: stepwise_transfer

    def fixed() -> None:
        resident.copy_to_device(cells)
        for _ in range(20):
            relax[blocks(cells.size), THREADS](resident, 4000)
        resident.copy_to_host(cells)

    return Pair(slow, fixed)


@suite.pair("pageable_copy")
def tissue_snapshots() -> Pair:
    cells, stream = noise(1 << 22), cuda.stream()
    plain = [np.ones(cells.size, np.float32) for _ in range(12)]
    locked = [cuda.pinned_array(cells.size, np.float32) for _ in plain]
    advance = relax[blocks(cells.size), THREADS, stream]

    def slow() -> None:
        for snapshot in plain:
            advance(cells, 1000)
            cells.copy_to_host(snapshot, stream=stream)  # here: tissue_snapshots

    def fixed() -> None:
        for snapshot in locked:
            advance(cells, 1000)
            cells.copy_to_host(snapshot, stream=stream)

    return Pair(slow, fixed)


@suite.decoy
def long_recording() -> Body:
    cells, trace = noise(1 << 21), noise(30)

    def body() -> np.ndarray:
        for slot in range(30):
            relax[blocks(cells.size), THREADS](cells, 3000)
            probe[1, 32](cells, trace, slot)
        return trace.copy_to_host()

    return body


@suite.decoy
def loaded_once() -> Body:
    initial, cells = rng.random(1 << 21, dtype=np.float32), noise(1 << 21)

    def body() -> None:
        cells.copy_to_device(initial)
        for _ in range(25):
            relax[blocks(cells.size), THREADS](cells, 5000)

    return body


if __name__ == "__main__":
    suite.run()
