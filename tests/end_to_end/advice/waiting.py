"""Tells whether code waits for the GPU, for the cases that use CuPy."""

import cupy as cp
import numpy as np

SPIN = """extern "C" __global__ void spin(long long cycles) {
    for (long long began = clock64(); clock64() - began < cycles;) {}
}"""


def keep_busy():
    """For about half a second. The event tells when that is over."""
    cp.RawKernel(SPIN, "spin")((1,), (1,), (np.int64(10**9),))
    return cp.cuda.get_current_stream().record()


def waits(code):
    code()  # a first run compiles and allocates
    cp.cuda.Device().synchronize()
    event = keep_busy()
    code()
    return event.done
