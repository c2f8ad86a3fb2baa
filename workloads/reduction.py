"""Sums a vector: many threads, one result.

In every kernel here, each thread first adds up some elements alone. They differ in how those partial sums meet: all
at one address, in a tree in shared memory, or between a warp's registers. The data is read once and almost nothing is
written, so the ideal is about half the time of a copy.
"""

from functools import partial
from typing import Any

import _optional  # noqa: F401
import cupy as cp
import numpy as np
from _cuda import BLOCKS, Launch, aligned, ceil_div, compile_file
from _host import SIDE, whole_numbers
from _numba import DeviceArray, bind
from numba import cuda, float32

from gapline import Workload

ITEMS = 32
WARP = 32
ALL_LANES = 0xFFFFFFFF
LARGEST_BLOCK = 1024
VECTORS = 4


def inputs(rng: np.random.Generator, n: int = SIDE**2) -> dict[str, np.ndarray]:
    return {"x": whole_numbers(rng, n), "out": np.empty(1, np.float32)}


workload = Workload(inputs, lambda x: x.sum(keepdims=True), bytes=lambda n: 4 * n, flops=lambda n: n, tolerance=1e-7)


@workload.variant("cpu")
def numpy(x: np.ndarray, out: np.ndarray) -> None:
    """Pairwise summation on one core."""
    x.sum(keepdims=True, out=out)


@workload.variant("library")
def cupy_sum(x: cp.ndarray) -> cp.ndarray:
    """CuPy hands a whole-array sum to CUB: one kernel makes partial sums, and a second adds them."""
    return x.sum().reshape(1)


@workload.variant("library")
def cccl_reduce(x: cp.ndarray, out: cp.ndarray) -> Launch:
    """CUB again, through cuda.compute's `reduce_into`, with its scratch memory allocated beforehand."""
    from _cccl import prepare_sum
    from cuda.compute import make_reduce_into

    return prepare_sum(make_reduce_into, x, out, h_init=np.zeros(1, np.float32))


@cuda.jit(device=True)
def own_sum(x: DeviceArray) -> float:
    first = cuda.blockIdx.x * cuda.blockDim.x * ITEMS + cuda.threadIdx.x
    total = float32(0)
    for k in range(ITEMS):
        i = first + k * cuda.blockDim.x
        total += x[i] if i < x.size else float32(0)
    return total


def from_zero(kernel: Any, x: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    add_to_out = bind(kernel, ceil_div(x.size, ITEMS * block), block, x, out)

    def launch() -> None:
        out.fill(0)
        add_to_out()

    return launch


@cuda.jit(cache=True)
def sum_atomics(x: DeviceArray, out: DeviceArray) -> None:
    cuda.atomic.add(out, 0, own_sum(x))


@workload.variant("plain", sweep={"block": BLOCKS})
def numba_atomics(x: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    """Every thread adds its sum to the result. Atomics on one address take turns, whatever the block's size."""
    return from_zero(sum_atomics, x, out, block)


@cuda.jit(cache=True)
def sum_tree(x: DeviceArray, out: DeviceArray) -> None:
    sums = cuda.shared.array(LARGEST_BLOCK, float32)
    thread = cuda.threadIdx.x
    sums[thread] = own_sum(x)
    half = cuda.blockDim.x // 2
    while half > 0:
        cuda.syncthreads()
        if thread < half:
            sums[thread] += sums[thread + half]
        half //= 2
    if thread == 0:
        cuda.atomic.add(out, 0, sums[0])


@workload.variant("plain", sweep={"block": BLOCKS})
def numba_tree(x: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    """A block halves its sums in shared memory until one is left: one atomic a block, for one barrier a level."""
    return from_zero(sum_tree, x, out, block)


@cuda.jit(device=True)
def warp_sum(value: float) -> float:
    for distance in (16, 8, 4, 2, 1):
        value += cuda.shfl_down_sync(ALL_LANES, value, distance)
    return value


@cuda.jit(cache=True)
def sum_shuffles(x: DeviceArray, out: DeviceArray) -> None:
    sums = cuda.shared.array(WARP, float32)
    thread = cuda.threadIdx.x
    total = warp_sum(own_sum(x))
    if thread % WARP == 0:
        sums[thread // WARP] = total
    cuda.syncthreads()
    if thread < WARP:
        total = warp_sum(sums[thread] if thread < cuda.blockDim.x // WARP else float32(0))
        if thread == 0:
            cuda.atomic.add(out, 0, total)


@workload.variant("plain", sweep={"block": BLOCKS})
def numba_shuffles(x: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    """A warp adds its sums from register to register, so the block needs only one barrier."""
    return from_zero(sum_shuffles, x, out, block)


@workload.variant("tuned", sweep={"block": BLOCKS})
def single_launch(x: cp.ndarray, out: cp.ndarray, n: int, block: int) -> Launch:
    """Just enough blocks to fill the GPU stream through the data with 16-byte loads. The last to end adds their sums.

    There is nothing to clear and no second kernel, and the order of the additions is the same in every run.
    """
    kernel = compile_file("reduction.cu", VECTORS=VECTORS, ALIGNED=aligned(n)).get_function("sum_single_launch")
    per_sm = cp.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(kernel.kernel.ptr, block, 0)
    grid = min(per_sm * cp.cuda.Device().attributes["MultiProcessorCount"], ceil_div(n, 4 * VECTORS * block))
    block_sums, finished = cp.empty(grid, cp.float32), cp.zeros(1, cp.uint32)
    return partial(kernel, (grid,), (block,), (x, np.int64(n), block_sums, finished, out))


if __name__ == "__main__":
    workload.main()
