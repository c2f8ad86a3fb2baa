"""Adds two vectors: the simplest kernel there is, and one that only memory can slow.

Each element costs one addition and twelve bytes of traffic, so the aim is to keep the memory busy. The sweep over
sizes shows when the GPU starts to pay, with the data already there and with the trip to it and back.
"""

from functools import partial

import _optional  # noqa: F401
import cupy as cp
import numpy as np
from _cuda import BLOCKS, Launch, ceil_div, compile_file
from _host import SIDE, uniform
from _numba import DeviceArray, bind
from numba import cuda

from gapline import Workload

SIZES = [2**10, 2**14, 2**17, 2**20, 2**23, SIDE**2]


def inputs(rng: np.random.Generator, n: int = SIDE**2) -> dict[str, np.ndarray]:
    return {"a": uniform(rng, n), "b": uniform(rng, n), "out": np.empty(n, np.float32)}


workload = Workload(inputs, lambda a, b: a + b, bytes=lambda n: 12 * n, flops=lambda n: n, tolerance=1e-6)


@workload.variant("cpu", sweep={"n": SIZES})
def numpy(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """One CPU core, with no launch to pay for."""
    np.add(a, b, out=out)


@workload.variant("library", sweep={"n": SIZES})
def cupy_add(a: cp.ndarray, b: cp.ndarray, out: cp.ndarray) -> None:
    """The same call on arrays that are already on the GPU. Small sizes all cost the same: one launch."""
    cp.add(a, b, out=out)


@workload.variant("library", sweep={"n": SIZES}, on_host=True)
def cupy_with_transfers(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """Uploads both vectors and downloads the sum. Every byte crosses a bus that is far slower than the GPU's memory."""
    cp.add(cp.asarray(a), cp.asarray(b)).get(out=out)


@cuda.jit(cache=True)
def add_one(a: DeviceArray, b: DeviceArray, out: DeviceArray) -> None:
    i = cuda.grid(1)
    if i < out.size:
        out[i] = a[i] + b[i]


@workload.variant("plain", sweep={"block": BLOCKS})
def numba_plain(a: cp.ndarray, b: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    """One element a thread, so few bytes are in flight. Small blocks end faster than the GPU can start new ones."""
    return bind(add_one, ceil_div(out.size, block), block, a, b, out)


@workload.variant("tuned", sweep={"block": BLOCKS})
def vector_loads(a: cp.ndarray, b: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    """Four elements a thread, as one `float4`: four times the bytes in flight, from a quarter of the instructions."""
    kernel = compile_file("vec_add.cu").get_function("add_four")
    return partial(kernel, (ceil_div(out.size, 4 * block),), (block,), (a, b, out, np.int64(out.size)))


if __name__ == "__main__":
    workload.main()
