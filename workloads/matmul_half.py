"""Multiplies two float16 matrices on the tensor cores, with the sums in float32.

Tensor cores are so fast that all the work lies in feeding them. Fed from global memory they mostly wait. Tiles in
shared memory and in registers are the way to feed an RTX 3070's. Hopper's outrun that too, so there a copy engine
fetches the tiles, and the tensor cores read shared memory themselves.
"""

from functools import partial

import _optional  # noqa: F401
import cupy as cp
import numpy as np
from _cuda import Launch, Shape, ceil_div, compile_file, grid_2d, require, require_capability
from _hopper import GROUP_ROWS, PANEL, WARP_ROWS, persistent, require_hopper, tensor_map
from _host import uniform

from gapline import Workload

PATCH = 64
TILE_K = 32
STAGES = 4
# A block's warps, as (down, across), by its number of threads.
WARPS = {64: (1, 2), 128: (2, 2), 256: (2, 4)}
HOPPER_TILE_M = 128


def inputs(rng: np.random.Generator, m: int = 4096, n: int = 4096, k: int = 4096) -> dict[str, np.ndarray]:
    a, b = (uniform(rng, *shape).astype(np.float16) for shape in ((m, k), (k, n)))
    return {"a": a, "b": b, "out": np.empty((m, n), np.float16)}


workload = Workload(
    inputs,
    lambda a, b: a @ b,
    bytes=lambda m, n, k: 2 * (m * k + k * n + m * n),
    flops=lambda m, n, k: 2 * m * n * k,
    tolerance=6e-4,  # Room for one rounding of the result to float16, but none for sums in float16.
    precision="fp16",
)


@workload.variant("cpu")
def numpy(a: np.ndarray, b: np.ndarray) -> Launch:
    """NumPy's BLAS, in float32, as it has no float16."""
    return partial(np.matmul, a.astype(np.float32), b.astype(np.float32))


@workload.variant("library")
def cublas(a: cp.ndarray, b: cp.ndarray, out: cp.ndarray) -> None:
    """cuBLAS, which picks a kernel that was written for this GPU."""
    cp.matmul(a, b, out=out)


def mma_kernel(name: str, a: cp.ndarray, b: cp.ndarray, warps: Shape = WARPS[128]) -> cp.RawKernel:
    require_capability(8.0)
    require(a.shape[1] % 8 == b.shape[1] % 8 == 0, "rows whose length is a multiple of 8")
    sizes = {"M": a.shape[0], "N": b.shape[1], "K": a.shape[1], "WARPS_DOWN": warps[0], "WARPS_ACROSS": warps[1]}
    return compile_file("matmul_half.cu", **sizes, STAGES=STAGES).get_function(name)


@workload.variant("plain", sweep={"block": [64, 256, 1024]})
def mma_direct(a: cp.ndarray, b: cp.ndarray, out: cp.ndarray, m: int, n: int, k: int, block: int) -> Launch:
    """One `mma.sync` multiplies 16 × 16 by 16 × 8 for a whole warp. Here its operands come straight from memory.

    A lane makes eight loads for each product, and uses every value once.
    """
    grid = grid_2d(out, (8 * block // 32, 16))
    return partial(mma_kernel("multiply_direct", a, b), grid, (block,), (a, b, out, *map(np.int32, (m, n, k))))


@workload.variant("tuned", sweep={"block": list(WARPS)})
def mma_pipelined(a: cp.ndarray, b: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    """The kernel for an RTX 3070. A warp keeps 64 × 64 sums, so eight loads from shared memory feed 32 products.

    `cp.async` fetches tiles some steps ahead, and a swizzle lets `ldmatrix` read them with no bank conflicts. The
    results leave through shared memory too, as whole lines.
    """
    kernel = mma_kernel("multiply_pipelined", a, b, WARPS[block])
    tile_m, tile_n = (PATCH * warps for warps in WARPS[block])
    kernel.max_dynamic_shared_size_bytes = shared_bytes = STAGES * (tile_m + tile_n) * TILE_K * a.itemsize
    return partial(kernel, grid_2d(out, (tile_n, tile_m)), (block,), (a, b, out), shared_mem=shared_bytes)


@workload.variant("tuned", sweep={"columns": [128, 256], "cluster": [1, 2]})
def wgmma_specialised(
    a: cp.ndarray, b: cp.ndarray, out: cp.ndarray, m: int, n: int, k: int, columns: int, cluster: int
) -> Launch:
    """Hopper's own. One thread orders the copies, and two warpgroups only start products and write the results.

    A block stays on its multiprocessor and takes one tile of 128 × `columns` after another. The blocks of a cluster
    share one copy of `b`. Wider tiles and shared copies both move fewer bytes for each product. A tile's results leave
    while the next is multiplied.
    """
    require_hopper()
    rows = (GROUP_ROWS, PANEL, WARP_ROWS)
    arguments = (*map(tensor_map, (a, b, out), rows), *map(np.int32, (m, n, k)))
    tiles = ceil_div(m, cluster * HOPPER_TILE_M) * cluster * ceil_div(n, columns)
    return persistent("matmul_half_hopper.cu", "multiply_hopper", tiles, cluster, *arguments, TILE_N=columns)


if __name__ == "__main__":
    workload.main()
