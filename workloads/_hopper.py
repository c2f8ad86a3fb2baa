"""Compiles and launches the kernels that use Hopper's own instructions. Their side of it is in _hopper.cuh."""

import ctypes
import hashlib
from functools import partial

import cupy as cp
import numpy as np
from _cuda import Launch, cached_build, ceil_div, require, require_capability, source
from cuda.bindings import driver

PANEL = 64
WARP_ROWS, GROUP_ROWS = 16, 64
THREADS = 3 * 128  # a producer and two consumers
SHARED_BYTES = 227 * 1024


def require_hopper() -> None:
    """Code for sm_90a runs on no other GPU, not even a later one."""
    require_capability(9.0, 9.0)


def tensor_map(array: cp.ndarray, rows: int) -> np.ndarray:
    """Describes float16 matrices to the TMA, which then moves them in swizzled panels of this many rows."""
    height, width = array.shape[-2:]
    require(width % 8 == 0, "rows whose length is a multiple of 8")
    status, described = driver.cuTensorMapEncodeTiled(
        driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        3,
        array.data.ptr,
        [driver.cuuint64_t(size) for size in (width, height, array.size // (width * height))],
        [driver.cuuint64_t(array.itemsize * stride) for stride in (width, width * height)],
        [driver.cuuint32_t(size) for size in (PANEL, rows, 1)],
        [driver.cuuint32_t(1)] * 3,
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if status != driver.CUresult.CUDA_SUCCESS:
        raise cp.cuda.driver.CUDADriverError(status)
    # CuPy passes a NumPy array of one record by value.
    return np.frombuffer(bytearray(ctypes.string_at(described.getPtr(), 128)), [("opaque", np.uint8, 128)])


def cubin(code: str) -> bytes:
    """CuPy would compile for sm_90, which lacks wgmma."""
    from cuda.core import Program, ProgramOptions

    return Program(code, "c++", ProgramOptions(std="c++17", arch="sm_90a")).compile("cubin").code


def persistent(file: str, name: str, tiles: int, cluster: int, *arguments: object, **constants: object) -> Launch:
    """A launch of at most one block for each multiprocessor: the fewest that need no more rounds of tiles."""
    module, code = cp.cuda.Module(), source(file, CLUSTER=cluster, **constants)
    key = hashlib.sha256(f"{cp.cuda.nvrtc.getVersion()}{code}".encode()).hexdigest()
    cached_build(key, partial(cubin, code), module.load)
    kernel = module.get_function(name)
    cp.cuda.driver.funcSetAttribute(
        kernel.ptr, cp.cuda.driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, SHARED_BYTES
    )
    rounds = ceil_div(tiles, cp.cuda.Device().attributes["MultiProcessorCount"] // cluster * cluster)
    blocks = ceil_div(tiles, rounds * cluster) * cluster
    return partial(kernel, (blocks,), (THREADS,), arguments, SHARED_BYTES)
