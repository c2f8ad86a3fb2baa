"""Scales each row of a matrix to unit length, with CUB's block reduction inside a `RawModule`.

No element can be written until its whole row has been read. A library does that in separate kernels, and reads the
matrix again for each. A block that owns a row can do both steps in one.
"""

from functools import partial

import _optional  # noqa: F401
import cupy as cp
import numpy as np
from _cuda import ROW_BLOCKS, Launch, aligned, compile_file, instances
from _host import SIDE, in_strips, on_all_cores, uniform

from gapline import Workload

KERNELS = instances(["normalize_two_reads", "normalize_one_read"], ROW_BLOCKS)


def inputs(rng: np.random.Generator, rows: int = SIDE, columns: int = SIDE) -> dict[str, np.ndarray]:
    return {"x": uniform(rng, rows, columns), "out": np.empty((rows, columns), np.float32)}


def unit_rows(x: np.ndarray) -> np.ndarray:
    return x / np.sqrt(np.vecdot(x, x))[:, None]


workload = Workload(
    inputs,
    lambda x: in_strips(unit_rows, x, walk=on_all_cores),
    bytes=lambda rows, columns: 8 * rows * columns,
    flops=lambda rows, columns: 3 * rows * columns,
)


@workload.variant("cpu")
def numpy(x: np.ndarray, out: np.ndarray) -> None:
    """A few rows at a time, so that the division finds them in the CPU's cache."""
    in_strips(unit_rows, x, out=out)


@workload.variant("library")
def cupy_norm_divide(x: cp.ndarray, out: cp.ndarray) -> None:
    """The norms first, then a division that broadcasts them."""
    cp.divide(x, cp.linalg.norm(x, axis=1, keepdims=True), out=out)


def launcher(template: str, x: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    rows, columns = x.shape
    module = compile_file("normalize.cu", *KERNELS, COLUMNS=columns, ALIGNED=aligned(columns))
    return partial(module.get_function(f"{template}<{block}>"), (rows,), (block,), (x, out))


@workload.variant("plain", sweep={"block": ROW_BLOCKS})
def cub_two_reads(x: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    """A block reads its row for `cub::BlockReduce`, then reads it again to scale it.

    The second read is cheap only while the row is still cached. Small blocks put more rows in flight than that allows.
    """
    return launcher("normalize_two_reads", x, out, block)


@workload.variant("tuned", sweep={"block": ROW_BLOCKS})
def cub_one_read(x: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    """The row waits in the block's registers during the reduction, so this moves no more bytes than a copy."""
    return launcher("normalize_one_read", x, out, block)


if __name__ == "__main__":
    workload.main()
