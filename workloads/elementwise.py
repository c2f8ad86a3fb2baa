"""A chain of seven elementwise operations, and what fusing them saves.

The chain is a gated activation: scale and shift `x`, apply SiLU, multiply by `gate`. An array library runs each
operation as a kernel of its own, and every intermediate goes out to memory and back: sixteen passes over an array.
One kernel keeps them in registers, and needs three.
"""

import math
from functools import partial
from typing import Any

import _optional  # noqa: F401
import cupy as cp
import numpy as np
from _cuda import BLOCKS, Launch, ceil_div
from _host import SIDE, in_strips, on_all_cores, uniform
from _numba import DeviceArray, bind
from numba import cuda, float32

from gapline import Workload

SCALE = 1.5
SHIFT = 0.25
ITEMS = 4


def inputs(rng: np.random.Generator, n: int = SIDE**2) -> dict[str, np.ndarray]:
    return {"x": uniform(rng, n, limit=4), "gate": uniform(rng, n), "out": np.empty(n, np.float32)}


def chain(xp: Any, x: Any, gate: Any) -> Any:
    t = SCALE * x + SHIFT
    return t / (1 + xp.exp(-t)) * gate


def reference(x: np.ndarray, gate: np.ndarray) -> np.ndarray:
    return in_strips(partial(chain, np), x, gate, walk=on_all_cores)


workload = Workload(inputs, reference, bytes=lambda n: 12 * n, flops=lambda n: 7 * n)


@workload.variant("cpu")
def numpy(x: np.ndarray, gate: np.ndarray, out: np.ndarray) -> None:
    """The chain on one strip at a time, so that the intermediates stay in the CPU's cache."""
    in_strips(partial(chain, np), x, gate, out=out)


@workload.variant("library")
def cupy_unfused(x: cp.ndarray, gate: cp.ndarray) -> cp.ndarray:
    """The expression as one would write it: seven kernels, each bound by memory."""
    return chain(cp, x, gate)


@cp.fuse(kernel_name="fused_chain")
def fused_chain(x: cp.ndarray, gate: cp.ndarray) -> cp.ndarray:
    return chain(cp, x, gate)


@workload.variant("plain")
def cupy_fuse(x: cp.ndarray, gate: cp.ndarray) -> cp.ndarray:
    """`cupy.fuse` traces the same expression and compiles it to one kernel: most of the gain, for one line."""
    return fused_chain(x, gate)


@cuda.jit(device=True, fastmath=True)
def activate(x: float, gate: float) -> float:
    # A bare constant is a float64, and would promote all that it touches.
    t = float32(SCALE) * x + float32(SHIFT)
    return t / (float32(1) + math.exp(-t)) * gate


@cuda.jit(cache=True, fastmath=True)
def chain_one(x: DeviceArray, gate: DeviceArray, out: DeviceArray) -> None:
    i = cuda.grid(1)
    if i < out.size:
        out[i] = activate(x[i], gate[i])


@workload.variant("plain", sweep={"block": BLOCKS})
def numba_plain(x: cp.ndarray, gate: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    """The fused kernel by hand, one element a thread."""
    return bind(chain_one, ceil_div(out.size, block), block, x, gate, out)


@cuda.jit(cache=True, fastmath=True)
def chain_several(x: DeviceArray, gate: DeviceArray, out: DeviceArray) -> None:
    first = cuda.blockIdx.x * cuda.blockDim.x * ITEMS + cuda.threadIdx.x
    xs = cuda.local.array(ITEMS, float32)
    gates = cuda.local.array(ITEMS, float32)
    for k in range(ITEMS):
        i = min(first + k * cuda.blockDim.x, out.size - 1)
        xs[k] = x[i]
        gates[k] = gate[i]
    for k in range(ITEMS):
        i = first + k * cuda.blockDim.x
        if i < out.size:
            out[i] = activate(xs[k], gates[k])


@workload.variant("tuned", sweep={"block": BLOCKS})
def numba_unrolled(x: cp.ndarray, gate: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    """Several elements a thread, with all the loads before the first store, so that they wait for memory together."""
    return bind(chain_several, ceil_div(out.size, ITEMS * block), block, x, gate, out)


if __name__ == "__main__":
    workload.main()
