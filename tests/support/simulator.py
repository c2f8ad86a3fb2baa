"""Runs variants in Numba's simulator and Triton's interpreter."""

import os
import sys
import threading

import numpy as np

from support.workloads import cases_of, check_on_host

WARP = 32
_warps = {}


def shuffle_down(_module, _mask, value, distance):
    """The simulator has no shuffles. Its threads are real ones, so a warp's can meet at a barrier."""
    warp, lane = divmod(threading.current_thread().thread_id, WARP)
    values, barrier = _warps.setdefault(warp, ([None] * WARP, threading.Barrier(WARP, timeout=60)))
    values[lane] = value
    barrier.wait()
    received = values[lane + distance] if lane + distance < WARP else value
    barrier.wait()
    return received


def shared_array(block, shape, dtype):
    """The simulator's own has a race, in which two threads of a block each get an array to themselves."""
    caller = sys._getframe(1)
    return block._allocations.setdefault((caller.f_code, caller.f_lineno), np.empty(shape, str(dtype)))


def choose():
    """Turns this process into one that simulates. It must not have imported Numba or Triton yet."""
    os.environ.update(NUMBA_ENABLE_CUDASIM="1", TRITON_INTERPRET="1")
    from numba import cuda
    from numba.cuda.simulator.kernelapi import FakeCUDAModule, FakeCUDAShared

    FakeCUDAModule.shfl_down_sync = shuffle_down
    FakeCUDAShared.array = shared_array
    cuda.as_cuda_array = lambda array, sync: array
    sys.setswitchinterval(1e-4)  # The simulator's barrier polls, and would hold up the threads that it waits for.


def check(prefix, name, sizes, block):
    """Checks the variants whose names start with the prefix, and returns those names."""
    cases = {case.variant.name: case for case in cases_of(name, sizes, lambda v: v.name.startswith(prefix))}
    for case in cases.values():
        check_on_host(name, case, block=block)
    return sorted(cases)
