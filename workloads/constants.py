"""Three ways to give a `RawModule` kernel its constants: as arguments, in constant memory, or in its source.

The kernel maps a polynomial over a vector. The later a coefficient becomes known, the more instructions it takes to
fetch it. Since NVRTC compiles while the program runs, even values that come from the data can be part of the source.
"""

from functools import partial

import _optional  # noqa: F401
import cupy as cp
import numpy as np
from _cuda import BLOCKS, Launch, aligned, ceil_div, compile_file
from _host import SIDE, in_strips, on_all_cores, uniform

from gapline import Workload


def inputs(rng: np.random.Generator, n: int = SIDE**2, terms: int = 32) -> dict[str, np.ndarray]:
    return {"x": uniform(rng, n), "coefficients": uniform(rng, terms), "out": np.empty(n, np.float32)}


def horner(coefficients: np.ndarray, x: np.ndarray) -> np.ndarray:
    result = np.zeros_like(x)
    for coefficient in coefficients:
        result *= x
        result += coefficient
    return result


workload = Workload(
    inputs,
    lambda x, coefficients: in_strips(partial(horner, coefficients), x, walk=on_all_cores),
    bytes=lambda n: 8 * n,
    flops=lambda n, terms: 2 * (terms - 1) * n,
)


@workload.variant("cpu")
def numpy(x: np.ndarray, coefficients: np.ndarray, out: np.ndarray) -> None:
    """Horner's rule, on strips that stay in the CPU's cache."""
    in_strips(partial(horner, coefficients), x, out=out)


def module_for(coefficients: cp.ndarray, n: int) -> cp.RawModule:
    literals = ", ".join(f"{value.hex()}f" for value in coefficients.tolist())
    return compile_file("constants.cu", COEFFICIENTS=literals, TERMS=coefficients.size, ALIGNED=aligned(n))


def launcher(kernel: cp.RawKernel, x: cp.ndarray, out: cp.ndarray, block: int, *more: object) -> Launch:
    return partial(kernel, (ceil_div(x.size, 4 * block),), (block,), (x, out, np.int64(x.size), *more))


@workload.variant("plain", sweep={"block": BLOCKS})
def run_time_arguments(x: cp.ndarray, coefficients: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    """A pointer and a count. One kernel serves every polynomial, but each term costs a load and a turn of a loop."""
    kernel = module_for(coefficients, x.size).get_function("map_arguments")
    return launcher(kernel, x, out, block, coefficients, np.int32(coefficients.size))


@workload.variant("tuned", sweep={"block": BLOCKS})
def constant_memory(x: cp.ndarray, coefficients: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    """A `__constant__` array of known length, which the host fills. Its cache gives one value to a whole warp at once.

    The loop unrolls, and the values can still change without a new compile.
    """
    module = module_for(coefficients, x.size)
    cp.ndarray(coefficients.shape, cp.float32, module.get_global("stored_coefficients"))[...] = coefficients
    return launcher(module.get_function("map_constant_memory"), x, out, block)


@workload.variant("tuned", sweep={"block": BLOCKS})
def compile_time(x: cp.ndarray, coefficients: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    """The values are written into the source, and end up inside the instructions. Each new polynomial is a compile."""
    return launcher(module_for(coefficients, x.size).get_function("map_compile_time"), x, out, block)


if __name__ == "__main__":
    workload.main()
