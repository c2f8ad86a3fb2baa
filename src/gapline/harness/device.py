"""The few things that the harness itself does on the GPU. CuPy is loaded only when a variant needs one."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from gapline.base.errors import GaplineError
from gapline.capture import driver

_SHARED_MODE = 0
_CONTEXT_AND_CEILINGS_BYTES = 3 << 29


@cache
def cupy() -> Any:
    """CuPy, proved to compile and run a kernel, so that a broken set-up is not blamed on a workload."""
    if driver.first_gpu() is None:
        raise GaplineError("This workload needs a GPU, and there is none. To use the recordings, set mode=replay.")
    try:
        import cupy

        cupy.arange(2).get()
    except Exception as error:
        cause = next(iter(str(error).strip().splitlines()), "")
        raise GaplineError(
            f"CuPy does not work here ({type(error).__name__}: {cause}). {driver.cupy_hint()}"
        ) from error
    return cupy


def is_in_use() -> bool:
    """Whether this process has a context, and so may hold memory or, in exclusive mode, the whole GPU."""
    flags, active = ctypes.c_uint(), ctypes.c_int()
    if cuda := driver.library("libcuda.so.1"):
        cuda.cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(active))
    return bool(active.value)


class MemoryWatch:
    """The GPU memory that this process has taken. The libraries' pools keep what they took, so that is its peak."""

    def __init__(self, uses_gpu: bool) -> None:
        self._uses_gpu = uses_gpu
        self.taken_bytes = 0

    def _free_bytes(self) -> int:
        return cupy().cuda.runtime.memGetInfo()[0] if self._uses_gpu else 0

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Only the whole GPU's free memory is known under WSL2, so the other processes must be idle meanwhile."""
        before = self._free_bytes()
        yield
        self.taken_bytes += max(0, before - self._free_bytes())

    def room_for_others(self) -> int:
        """How many more such processes the GPU can hold, if this one is still to have room for the ceilings."""
        if not self._uses_gpu or cupy().cuda.Device().attributes["ComputeMode"] != _SHARED_MODE:
            return 0
        return max(0, self._free_bytes() // (self.taken_bytes + _CONTEXT_AND_CEILINGS_BYTES) - 1)


def upload(array: np.ndarray, *, content: bool) -> Any:
    return cupy().asarray(array) if content else cupy().empty(array.shape, array.dtype)


def synchronize() -> None:
    cupy().cuda.runtime.deviceSynchronize()


@contextmanager
def capture_range() -> Iterator[None]:
    cupy().cuda.profiler.start()
    # The profiler finishes starting up inside the first calls, which must not be a variant's.
    for _ in range(3):
        cupy().arange(2).get()
        synchronize()
    yield
    cupy().cuda.profiler.stop()
