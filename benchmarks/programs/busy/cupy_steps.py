"""What the CuPy programs share."""

import os

import cupy as cp
from cupy._core import _routines_linalg as linalg
from record import Step


def random(*shape: int, dtype: str = "float32") -> cp.ndarray:
    return cp.random.rand(*shape, dtype=dtype) + 0.5


def fused(function, fixed, *arrays):
    function = cp.fuse(function) if fixed else function
    return lambda: function(*arrays)


def with_tf32(step: Step, fixed: bool) -> Step:
    """CuPy reads the variable once, so it is made to forget what it read."""

    def stepped() -> None:
        os.environ["CUPY_TF32"] = str(int(fixed))
        linalg.set_compute_type(cp.float32, 0)
        step()

    return stepped
