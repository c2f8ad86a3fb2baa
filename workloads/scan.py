"""The running sum of a vector, where each output depends on every element before it.

A block can scan its own tile, but needs the sum of all earlier tiles. The classic answer takes three kernels: sum
each tile, scan those sums, then scan each tile from its offset. That reads the data twice. In a single pass, blocks
hand their sums forward while they run.
"""

from itertools import count

import _optional  # noqa: F401
import cupy as cp
import numpy as np
from _cuda import Launch, aligned, ceil_div, compile_file, instances
from _host import SIDE, whole_numbers

from gapline import Workload

ITEMS = 16
SUMS_BLOCK = 512
CUB_BLOCKS = [32, 64, 128, 256, 512]
CUB_KERNELS = instances(["sum_tiles", "scan_direct", "scan_striped"], CUB_BLOCKS)
SINGLE_PASS_BLOCKS = [64, 128, 256, 384, 512, 768]
VECTORS = 16
SLOT_BYTES = 128


def inputs(rng: np.random.Generator, n: int = SIDE**2) -> dict[str, np.ndarray]:
    return {"x": whole_numbers(rng, n), "out": np.empty(n, np.float32)}


workload = Workload(inputs, lambda x: np.cumsum(x), bytes=lambda n: 8 * n, flops=lambda n: n, tolerance=1e-7)


@workload.variant("cpu")
def numpy(x: np.ndarray, out: np.ndarray) -> None:
    """One addition after another, each waiting for the last."""
    np.cumsum(x, out=out)


@workload.variant("library")
def cupy_cumsum(x: cp.ndarray) -> cp.ndarray:
    """CuPy's own call."""
    return cp.cumsum(x)


@workload.variant("library")
def cccl_scan(x: cp.ndarray, out: cp.ndarray) -> Launch:
    """CUB's single-pass scan through cuda.compute, with its scratch memory allocated beforehand."""
    from _cccl import prepare_sum
    from cuda.compute import make_inclusive_scan

    return prepare_sum(make_inclusive_scan, x, out, init_value=None)


def three_kernels(scan_tiles: str, x: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    module = compile_file("scan.cu", *CUB_KERNELS, ITEMS=ITEMS, SUMS_BLOCK=SUMS_BLOCK)
    first, last = (module.get_function(f"{template}<{block}>") for template in ("sum_tiles", scan_tiles))
    middle = module.get_function("scan_sums")
    tiles = ceil_div(x.size, ITEMS * block)
    sums = cp.empty(tiles, cp.float32)

    def launch() -> None:
        first((tiles,), (block,), (x, np.int64(x.size), sums))
        middle((1,), (SUMS_BLOCK,), (sums, np.int32(tiles)))
        last((tiles,), (block,), (x, np.int64(x.size), sums, out))

    return launch


@workload.variant("plain", sweep={"block": CUB_BLOCKS})
def cub_direct(x: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    """`cub::BlockScan` wants consecutive elements in each thread, and here each thread loads and stores its own.

    A warp's lanes are then far apart in memory, so each access is split into many small ones.
    """
    return three_kernels("scan_direct", x, out, block)


@workload.variant("plain", sweep={"block": CUB_BLOCKS})
def cub_striped(x: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    """Neighbouring lanes load neighbouring elements, and exchange them in shared memory. The scan is the same."""
    return three_kernels("scan_striped", x, out, block)


@workload.variant("tuned", sweep={"block": SINGLE_PASS_BLOCKS})
def single_pass(x: cp.ndarray, out: cp.ndarray, n: int, block: int) -> Launch:
    """Each block publishes its tile's sum, then looks back over earlier tiles until it meets a finished total.

    This is Merrill and Garland's decoupled look-back. The data is read once, and large tiles keep the looking short.
    """
    constants = {"VECTORS": VECTORS, "SLOT_BYTES": SLOT_BYTES, "LARGEST_BLOCK": max(SINGLE_PASS_BLOCKS)}
    kernel = compile_file("scan_single_pass.cu", **constants, ALIGNED=aligned(n)).get_function("scan_single_pass")
    tiles = ceil_div(n, 4 * VECTORS * block)
    slots, stamps = cp.zeros(tiles * SLOT_BYTES, cp.uint8), count(1)

    def launch() -> None:
        kernel((tiles,), (block,), (x, np.int64(n), slots, np.uint32(next(stamps)), out))

    return launch


if __name__ == "__main__":
    workload.main()
