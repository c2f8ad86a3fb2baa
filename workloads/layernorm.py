"""Layer normalization of each row of a matrix, in CUDA C++ and in Triton.

Each row is shifted to mean zero and scaled to variance one, then given a weight and a bias for each column. With the
row in registers, the variance can come from the centred values, which is the accurate way, at no cost in traffic.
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

EPSILON = 1e-5


def inputs(rng: np.random.Generator, rows: int = SIDE, columns: int = SIDE) -> dict[str, np.ndarray]:
    x = uniform(rng, rows, columns)
    x += uniform(rng, rows, 1)
    return {"x": x, "weight": uniform(rng, columns), "bias": uniform(rng, columns), "out": np.empty_like(x)}


def layernorm(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    centred = x - x.mean(axis=1, keepdims=True)
    variance = np.vecdot(centred, centred)[:, None] / x.shape[1]
    return centred * (1 / np.sqrt(variance + EPSILON)) * weight + bias


workload = Workload(
    inputs,
    lambda x, weight, bias: in_strips(partial(layernorm, weight=weight, bias=bias), x, walk=on_all_cores),
    bytes=lambda rows, columns: 8 * (rows + 1) * columns,
    flops=lambda rows, columns: 7 * rows * columns,
)


@workload.variant("cpu")
def numpy(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, out: np.ndarray) -> None:
    """A few rows at a time, so that the later passes find them in the CPU's cache."""
    in_strips(partial(layernorm, weight=weight, bias=bias), x, out=out)


@workload.variant("library")
def torch_layer_norm(x: cp.ndarray, weight: cp.ndarray, bias: cp.ndarray, columns: int) -> Launch:
    """PyTorch's fused kernel reads a row once for its statistics, and again for the result."""
    x, weight, bias = (torch.from_dlpack(array) for array in (x, weight, bias))
    return partial(torch.nn.functional.layer_norm, x, (columns,), weight, bias, EPSILON)


@workload.variant("tuned", sweep={"block": ROW_BLOCKS})
def cuda_registers(x: cp.ndarray, weight: cp.ndarray, bias: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    """One block a row, read once into registers. All rows share the weights and biases, so those stay in the cache."""
    rows, columns = x.shape
    kernel = row_kernel("layernorm.cu", "layernorm_rows", block, columns)
    return partial(kernel, (rows,), (block,), (x, weight, bias, out, np.float32(EPSILON)))


@triton.jit
def layernorm_triton(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    epsilon: tl.constexpr,
    columns: tl.constexpr,
    padded: tl.constexpr,
) -> None:
    column = tl.arange(0, padded)
    inside = column < columns
    at = tl.program_id(0).to(tl.int64) * columns + column
    row = tl.load(x + at, mask=inside, other=0.0)
    centred = tl.where(inside, row - tl.sum(row, axis=0) / columns, 0.0)
    scaled = centred * tl.rsqrt(tl.sum(centred * centred, axis=0) / columns + epsilon)
    result = scaled * tl.load(weight + column, mask=inside) + tl.load(bias + column, mask=inside)
    tl.store(out + at, result, mask=inside)


@workload.variant("tuned", sweep={"block": ROW_BLOCKS})
def triton_rows(x: cp.ndarray, weight: cp.ndarray, bias: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    """The same plan, written for a whole row at once. The block's size decides how much of it each thread holds."""
    rows, columns = x.shape
    tensors = [torch.from_dlpack(array) for array in (x, weight, bias, out)]
    padded = triton.next_power_of_2(columns)

    def launch() -> None:
        layernorm_triton[(rows,)](*tensors, EPSILON, columns, padded, num_warps=block // 32)

    return launch


if __name__ == "__main__":
    workload.main()
