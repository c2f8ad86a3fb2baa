"""The softmax kernel as a PyTorch operator, forward and backward.

`torch.library` makes a kernel an operator like any other: autograd differentiates it, and `torch.compile` traces
through it. It needs a schema, the kernel, a rule for the result's shape, and a backward pass. Each variant here
computes the softmax of every row, and the gradient that flows back through it.
"""

from collections.abc import Callable
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import _optional  # noqa: F401
import cupy as cp
import numpy as np
import torch
from _cuda import ROW_BLOCKS, Launch, row_kernel
from _host import SIDE, Walk, on_all_cores, on_one_core, uniform

from gapline import Workload


def inputs(rng: np.random.Generator, rows: int = SIDE, columns: int = SIDE) -> dict[str, np.ndarray]:
    return {"x": uniform(rng, rows, columns, limit=4), "dy": uniform(rng, rows, columns)}


def both_passes(x: np.ndarray, dy: np.ndarray, walk: Walk = on_all_cores) -> tuple[np.ndarray, np.ndarray]:
    y, dx = np.empty_like(x), np.empty_like(x)

    def fill(strip: slice) -> None:
        powers = np.exp(x[strip] - x[strip].max(axis=1, keepdims=True))
        y[strip] = powers / powers.sum(axis=1, keepdims=True)
        dx[strip] = y[strip] * (dy[strip] - np.vecdot(y[strip], dy[strip])[:, None])

    walk(fill, x)
    return y, dx


# Forward reads one matrix and writes one. Backward reads two and writes one.
workload = Workload(
    inputs,
    both_passes,
    bytes=lambda rows, columns: 20 * rows * columns,
    flops=lambda rows, columns: 9 * rows * columns,
)


@workload.variant("cpu")
def numpy(x: np.ndarray, dy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both passes by their formulas, a few rows at a time."""
    return both_passes(x, dy, on_one_core)


def with_autograd(softmax: Callable[[torch.Tensor], torch.Tensor], x: cp.ndarray, dy: cp.ndarray) -> Launch:
    leaf, upstream = torch.from_dlpack(x).requires_grad_(), torch.from_dlpack(dy)

    def run() -> tuple[torch.Tensor, torch.Tensor]:
        y = softmax(leaf)
        with torch.autograd.set_multithreading_enabled(False):
            (dx,) = torch.autograd.grad(y, leaf, upstream)
        return y.detach(), dx

    return run


@workload.variant("library")
def torch_builtin(x: cp.ndarray, dy: cp.ndarray) -> Launch:
    """PyTorch's own operator, and its own backward pass."""
    return with_autograd(partial(torch.softmax, dim=1), x, dy)


def result_for(*matrices: torch.Tensor) -> torch.Tensor:
    """Checks an operator's arguments, and makes its result. That alone is what a trace without data needs."""
    first = matrices[0]
    if first.ndim != 2 or any(
        (m.dtype, m.shape, m.device) != (torch.float32, first.shape, first.device) for m in matrices
    ):
        raise ValueError("This softmax takes float32 matrices of one shape, on one device.")
    return first.new_empty(first.shape)


def dense(matrix: torch.Tensor) -> torch.Tensor:
    """The kernels' wide loads need contiguous rows that start on 16 bytes, which a view may not have."""
    matrix = matrix.contiguous()
    return matrix.clone() if matrix.data_ptr() % 16 else matrix


@cache
def cupy_stream(handle: int) -> cp.cuda.Stream:
    return cp.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))


def run_rows(file: str, template: str, block: int, *matrices: torch.Tensor) -> torch.Tensor:
    out = result_for(*matrices)
    rows, columns = out.shape
    if rows and columns:
        tensors = [*map(dense, matrices), out]
        # On any stream but PyTorch's, the kernel could run before its input is made.
        with cp.cuda.Device(out.device.index), cupy_stream(torch.cuda.current_stream(out.device).cuda_stream):
            kernel = row_kernel(file, template, block, columns)
            kernel((rows,), (block,), tuple(np.uint64(tensor.data_ptr()) for tensor in tensors))
    return out


def forward(x: torch.Tensor, block: int) -> torch.Tensor:
    return run_rows("softmax.cu", "softmax_rows", block, x)


def backward(y: torch.Tensor, dy: torch.Tensor, block: int) -> torch.Tensor:
    return run_rows("custom_op.cu", "softmax_backward_rows", block, y, dy)


def remember(ctx: Any, inputs: tuple[torch.Tensor, int], output: torch.Tensor) -> None:
    ctx.save_for_backward(output)
    ctx.block = inputs[1]


def differentiate(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor, None]:
    return torch.ops.gapline.softmax_backward(*ctx.saved_tensors, dy, ctx.block), None


library = torch.library.Library("gapline", "FRAGMENT")
library.define("softmax(Tensor x, int block) -> Tensor")
library.define("softmax_backward(Tensor y, Tensor dy, int block) -> Tensor")
library.impl("softmax", forward, "CUDA")
library.impl("softmax_backward", backward, "CUDA")
torch.library.register_fake("gapline::softmax", lambda x, block: result_for(x), lib=library)
torch.library.register_fake("gapline::softmax_backward", lambda y, dy, block: result_for(y, dy), lib=library)
torch.library.register_autograd("gapline::softmax", differentiate, setup_context=remember, lib=library)


@workload.variant("tuned", sweep={"block": ROW_BLOCKS})
def custom_operator(x: cp.ndarray, dy: cp.ndarray, block: int) -> Launch:
    """One kernel each way, with a row in registers.

    Autograd normally hands the backward pass to a thread of its own, and entering Python there can take longer than
    these kernels do. Both GPU variants therefore keep it on the calling thread.
    """
    return with_autograd(lambda leaf: torch.ops.gapline.softmax(leaf, block), x, dy)


if __name__ == "__main__":
    workload.main()
