"""Multiplies two float32 matrices: a problem bound by arithmetic, once each loaded value is used often enough.

Every step here raises that reuse. The plain kernel loads two values for each multiply-add. A tile in shared memory
lets a block share them. A tile in registers lets one thread use each value many times with no load at all.
"""

from functools import cache, partial
from typing import Any

import _optional  # noqa: F401
import cupy as cp
import numpy as np
from _cuda import Launch, Shape, aligned, compile_file, grid_2d
from _host import uniform
from _numba import DeviceArray, bind
from numba import cuda, float32

from gapline import Workload

THREAD_ROWS = 8
THREAD_COLUMNS = 16
TILE_K = 16
STAGES = 3
# At its higher levels the assembler reorders the kernel's multiply-adds and loads, which costs 5% on an H200.
KEEP_ORDER = ("--ptxas-options=-O1",)


def inputs(rng: np.random.Generator, m: int = 4096, n: int = 4096, k: int = 4096) -> dict[str, np.ndarray]:
    return {"a": uniform(rng, m, k), "b": uniform(rng, k, n), "out": np.empty((m, n), np.float32)}


workload = Workload(
    inputs,
    lambda a, b: a @ b,
    bytes=lambda m, n, k: 4 * (m * k + k * n + m * n),
    flops=lambda m, n, k: 2 * m * n * k,
    tolerance=5e-5,  # Room for thousands of roundings in a row, but none for TF32.
)


@workload.variant("cpu")
def numpy(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """NumPy's BLAS, on all the CPU's cores."""
    np.matmul(a, b, out=out)


@workload.variant("library")
def cublas(a: cp.ndarray, b: cp.ndarray, out: cp.ndarray) -> None:
    """cuBLAS in true float32. CuPy leaves the tensor cores' TF32 off unless `CUPY_TF32` is set."""
    cp.matmul(a, b, out=out)


@cuda.jit(cache=True)
def multiply_plain(a: DeviceArray, b: DeviceArray, out: DeviceArray) -> None:
    column, row = cuda.grid(2)
    if row < out.shape[0] and column < out.shape[1]:
        # With a `range` of unknown length, Numba would spend more on the index than on the product.
        total, i = float32(0), 0
        while i < a.shape[1]:
            total += a[row, i] * b[i, column]
            i += 1
        out[row, column] = total


@workload.variant("plain", sweep={"block": [(8, 8), (16, 16), (32, 8), (32, 32), (128, 2)]})
def numba_plain(a: cp.ndarray, b: cp.ndarray, out: cp.ndarray, block: Shape) -> Launch:
    """One output a thread, straight from global memory. The caches do all the sharing."""
    return bind(multiply_plain, grid_2d(out, block), block, a, b, out)


@cache
def tiled_kernel(side: int) -> Any:
    @cuda.jit(cache=True)
    def multiply_tiled(a: DeviceArray, b: DeviceArray, out: DeviceArray) -> None:
        a_tile = cuda.shared.array((side, side), float32)
        b_tile = cuda.shared.array((side, side), float32)
        column, row = cuda.grid(2)
        x, y = cuda.threadIdx.x, cuda.threadIdx.y
        total = float32(0)
        for start in range(0, a.shape[1], side):
            a_tile[y, x] = a[row, start + x] if row < a.shape[0] and start + x < a.shape[1] else float32(0)
            b_tile[y, x] = b[start + y, column] if start + y < b.shape[0] and column < b.shape[1] else float32(0)
            cuda.syncthreads()
            for i in range(side):
                total += a_tile[y, i] * b_tile[i, x]
            cuda.syncthreads()
        if row < out.shape[0] and column < out.shape[1]:
            out[row, column] = total

    return multiply_tiled


@workload.variant("plain", sweep={"block": [(8, 8), (12, 12), (16, 16), (24, 24), (32, 32)]})
def numba_tiled(a: cp.ndarray, b: cp.ndarray, out: cp.ndarray, block: Shape) -> Launch:
    """The block loads a square of each matrix into shared memory. Each multiply-add still reads two values from it."""
    return bind(tiled_kernel(block[0]), grid_2d(out, block), block, a, b, out)


@workload.variant("tuned", sweep={"block": [(8, 8), (8, 16), (16, 8), (16, 16)]})
def register_tiles(a: cp.ndarray, b: cp.ndarray, out: cp.ndarray, m: int, n: int, k: int, block: Shape) -> Launch:
    """Each thread keeps a patch of outputs in registers, and the next tiles are fetched while these are multiplied."""
    x, y = block
    sizes = {"M": m, "N": n, "K": k, "ALIGNED": aligned(n), "TILE_K": TILE_K, "STAGES": STAGES}
    shape = {"BLOCK_X": x, "BLOCK_Y": y, "ROWS": THREAD_ROWS, "COLUMNS": THREAD_COLUMNS}
    kernel = compile_file("matmul.cu", options=KEEP_ORDER, **sizes, **shape).get_function("multiply_registers")
    tile_n, tile_m = x * THREAD_COLUMNS, y * THREAD_ROWS
    kernel.max_dynamic_shared_size_bytes = shared_bytes = STAGES * TILE_K * (tile_m + 4 + tile_n) * a.itemsize
    return partial(kernel, grid_2d(out, (tile_n, tile_m)), block, (a, b, out), shared_mem=shared_bytes)


if __name__ == "__main__":
    workload.main()
