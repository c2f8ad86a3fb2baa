"""The few things that the harness itself does on the GPU. CuPy is loaded only when a variant needs one."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from gapline.base.errors import GaplineError
from gapline.capture import driver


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
            f"CuPy does not work here ({type(error).__name__}: {cause}). {driver.cupy_cure()}"
        ) from error
    return cupy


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
