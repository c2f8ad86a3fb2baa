"""The softmax of each row of a matrix, in CUDA C++ and in Triton.

A row is needed three times: for its maximum, for the sum of its exponentials, and for the result. If it stays in
registers meanwhile, the whole thing costs what a copy does.
"""

from functools import partial

import _optional  # noqa: F401
import cupy as cp
import numpy as np
import torch
import triton
import triton.language as tl
from _cuda import ROW_BLOCKS, Launch, row_kernel
from _host import SIDE, in_strips, on_all_cores, uniform

from gapline import Workload


def inputs(rng: np.random.Generator, rows: int = SIDE, columns: int = SIDE) -> dict[str, np.ndarray]:
    x = uniform(rng, rows, columns, limit=4)
    # Rows far from zero overflow any kernel that forgets to subtract the maximum.
    x += uniform(rng, rows, 1, limit=200)
    return {"x": x, "out": np.empty_like(x)}


def softmax(x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


workload = Workload(
    inputs,
    lambda x: in_strips(softmax, x, walk=on_all_cores),
    bytes=lambda rows, columns: 8 * rows * columns,
    flops=lambda rows, columns: 5 * rows * columns,
)


@workload.variant("cpu")
def numpy(x: np.ndarray, out: np.ndarray) -> None:
    """A few rows at a time, so that the later passes find them in the CPU's cache."""
    in_strips(softmax, x, out=out)


@workload.variant("library")
def torch_softmax(x: cp.ndarray) -> Launch:
    """PyTorch's fused kernel, which is compiled beforehand to serve rows of any length."""
    return partial(torch.softmax, torch.from_dlpack(x), dim=1)


@workload.variant("tuned", sweep={"block": ROW_BLOCKS})
def cuda_registers(x: cp.ndarray, out: cp.ndarray, rows: int, columns: int, block: int) -> Launch:
    """One block a row, compiled for the row's length so that each thread can hold its share in registers."""
    return partial(row_kernel("softmax.cu", "softmax_rows", block, columns), (rows,), (block,), (x, out))


@triton.jit
def softmax_triton(x: tl.tensor, out: tl.tensor, columns: tl.constexpr, padded: tl.constexpr) -> None:
    column = tl.arange(0, padded)
    at = tl.program_id(0).to(tl.int64) * columns + column
    row = tl.load(x + at, mask=column < columns, other=-float("inf"))
    powers = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + at, powers * (1 / tl.sum(powers, axis=0)), mask=column < columns)


@workload.variant("tuned", sweep={"block": ROW_BLOCKS})
def triton_rows(x: cp.ndarray, out: cp.ndarray, rows: int, columns: int, block: int) -> Launch:
    """The same plan in five lines. Triton chooses the wide loads, the shuffles and the shared memory itself."""
    tensors = [torch.from_dlpack(array) for array in (x, out)]
    padded = triton.next_power_of_2(columns)

    def launch() -> None:
        softmax_triton[(rows,)](*tensors, columns, padded, num_warps=block // 32)

    return launch


if __name__ == "__main__":
    workload.main()
