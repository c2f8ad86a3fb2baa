"""An add, a multiply and a subtract through cuda.core: three launches, or one graph.

A launch costs the host a few microseconds, whatever the kernel does. While kernels are shorter than that, the GPU
waits for the host, and a graph that sends them all at once is faster. The sweep over sizes shows where that ends: on
large arrays the kernels hide the launches, and a graph has nothing left to save.
"""

from functools import cache, partial
from typing import Any

import _optional  # noqa: F401
import cupy as cp
import numpy as np
from _cuda import BLOCKS, Launch, ceil_div, source
from _host import strips, uniform
from cuda.core import Device, LaunchConfig, Program, ProgramOptions, StreamOptions, launch

from gapline import Workload

SIZES = [2**10, 2**14, 2**17, 2**20, 2**22, 2**24]
BLOCK = 256


def inputs(rng: np.random.Generator, n: int = 2**24) -> dict[str, np.ndarray]:
    return {"a": uniform(rng, n), "b": uniform(rng, n), "c": uniform(rng, n), "out": np.empty(n, np.float32)}


# The three kernels are the problem here, so the bytes are theirs: each reads two arrays and writes one.
workload = Workload(inputs, lambda a, b, c: (a + b) * c - a, bytes=lambda n: 36 * n, flops=lambda n: 3 * n)


def three_steps(xp: Any, a: Any, b: Any, c: Any, out: Any) -> None:
    xp.add(a, b, out=out)
    xp.multiply(out, c, out=out)
    xp.subtract(out, a, out=out)


@workload.variant("cpu", sweep={"n": SIZES})
def numpy(a: np.ndarray, b: np.ndarray, c: np.ndarray, out: np.ndarray) -> Launch:
    """The three steps on one strip after another, so that the intermediate stays in the CPU's cache."""
    pieces = [(a[strip], b[strip], c[strip], out[strip]) for strip in strips(out)]

    def run() -> None:
        for piece in pieces:
            three_steps(np, *piece)

    return run


@workload.variant("library", sweep={"n": SIZES})
def cupy_calls(a: cp.ndarray, b: cp.ndarray, c: cp.ndarray, out: cp.ndarray) -> None:
    """Three CuPy calls, each of which works out types and shapes before it launches."""
    three_steps(cp, a, b, c, out)


@cache
def set_up() -> tuple[Any, Any, Any]:
    """The device, a stream and the compiled kernels."""
    device = Device()
    device.set_current()
    options = ProgramOptions(std="c++17", arch=f"sm_{device.arch}")
    module = Program(source("cuda_graph.cu"), code_type="c++", options=options).compile("cubin")
    # A blocking stream keeps its order with CuPy's work on the default stream.
    return device, device.create_stream(options=StreamOptions(nonblocking=False)), module


def enqueuer(queue: Any, a: cp.ndarray, b: cp.ndarray, c: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    """A function that sends the three kernels to a stream, or to a graph that is being built."""
    _, _, module = set_up()
    config = LaunchConfig(grid=ceil_div(out.size, 4 * block), block=block)
    steps = [
        (module.get_kernel(name), left.data.ptr, right.data.ptr, out.data.ptr, np.int64(out.size))
        for name, left, right in [("add", a, b), ("multiply", out, c), ("subtract", out, a)]
    ]

    def enqueue() -> None:
        for step in steps:
            launch(queue, config, *step)

    return enqueue


@workload.variant("plain", sweep={"n": SIZES})
def single_launches(a: cp.ndarray, b: cp.ndarray, c: cp.ndarray, out: cp.ndarray) -> Launch:
    """Three launches with their arguments ready: what is left is the cost of launching itself."""
    _, stream, _ = set_up()
    return enqueuer(stream, a, b, c, out, BLOCK)


@workload.variant("plain", sweep={"block": BLOCKS})
def launches_by_block(a: cp.ndarray, b: cp.ndarray, c: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    """The same launches at full size, over block sizes. A graph fixes the block size, so choose it first."""
    _, stream, _ = set_up()
    return enqueuer(stream, a, b, c, out, block)


@workload.variant("tuned", sweep={"n": SIZES})
def one_graph(a: cp.ndarray, b: cp.ndarray, c: cp.ndarray, out: cp.ndarray) -> Launch:
    """The launches are captured once, with their arguments. From then on one call replays all three."""
    device, stream, _ = set_up()
    builder = device.create_graph_builder()
    enqueue = enqueuer(builder, a, b, c, out, BLOCK)
    builder.begin_building()
    enqueue()
    graph = builder.end_building().complete()
    graph.upload(stream)
    return partial(graph.launch, stream)


if __name__ == "__main__":
    workload.main()
