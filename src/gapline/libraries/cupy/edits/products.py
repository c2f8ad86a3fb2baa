"""The part of the added file that lets a graph hold CuPy's matrix products."""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from gapline.libraries.cupy.edits.cuda_graph import CupyGraphs

with contextlib.suppress(ImportError):
    import cupy

# CuPy's name for each, cuBLAS's, and what it takes after the handle: an int, a long long or a pointer.
PRODUCTS = {
    "gemmEx": ("cublasGemmEx", "iiiii p pii pii p pii ii"),
    "gemmStridedBatchedEx": ("cublasGemmStridedBatchedEx", "iiiii p piil piil p piil iii"),
    **{f"{kind}gemmBatched": (f"cublas{kind.upper()}gemmBatched", "iiiii p pi pi p pi i") for kind in "sdcz"},
    **{f"{kind}gemm": (f"cublas{kind.upper()}gemm_v2", "iiiii p pi pi p pi") for kind in "sdcz"},
    **{f"{kind}gemv": (f"cublas{kind.upper()}gemv_v2", "iii p pi pi p pi") for kind in "sdcz"},
}
C_TYPES = {"i": ctypes.c_int, "l": ctypes.c_longlong, "p": ctypes.c_size_t}
COMPUTE_TYPES = {0: 68, 4: 68, 1: 70, 5: 70}  # for the real and complex cudaDataType of 32 and of 64 bits
WORKSPACE_BYTES = 32 << 20  # as much as cuBLAS takes by itself on any GPU


def cuda_graph_with_products(function: Any) -> Callable[..., Any]:
    """As `cuda_graph`. cuBLAS can be recorded, but CuPy refuses to call it meanwhile, so it is called directly."""
    if "cupy" not in sys.modules:
        return function  # type: ignore[no-any-return]
    return functools.partial(GraphsWithProducts.of(function.__code__).call, function)


class GraphsWithProducts(CupyGraphs):
    def graph_of(self, function: Any, arguments: Any) -> Any:
        handle = cupy.cuda.get_cublas_handle()

        def with_products(*given: Any) -> Any:
            with products_allowed(handle):
                return function(*given)

        try:
            return super().graph_of(with_products, arguments)
        finally:
            cupy.cuda.cublas.setStream(handle, cupy.cuda.get_current_stream().ptr)  # and so its own workspace again


@contextlib.contextmanager
def products_allowed(own_handle: int) -> Iterator[None]:
    """During a recording, so the workspace is of the graph's own memory."""
    cublas, workspace = cupy.cuda.cublas, cupy.cuda.alloc(WORKSPACE_BYTES)
    library = ctypes.CDLL(cublas.__file__)  # which leads to the very libcublas that CuPy uses

    def call(name: str, types: str, *values: int) -> None:
        typed = [C_TYPES[letter](value) for letter, value in zip(types.replace(" ", ""), values, strict=True)]
        cublas.check_status(getattr(library, name)(ctypes.c_size_t(own_handle), *typed))

    def product(name: str, types: str, handle: int, *values: int) -> None:
        if handle != own_handle:
            raise RuntimeError("that handle may have a workspace of its own")
        if name.endswith("Ex") and values[-2] in COMPUTE_TYPES:  # as cuBLAS's header converts it for C++
            is_pedantic = cublas.getMathMode(handle) & 3 == 2
            values = (*values[:-2], COMPUTE_TYPES[values[-2]] + is_pedantic, values[-1])
        call("cublasSetStream_v2", "p", cupy.cuda.get_current_stream().ptr)
        call("cublasSetWorkspace_v2", "pp", workspace.ptr, WORKSPACE_BYTES)
        call(name, types, *values)

    with contextlib.ExitStack() as undoing:
        for wrapper, signature in PRODUCTS.items():
            undoing.callback(setattr, cublas, wrapper, getattr(cublas, wrapper))
            setattr(cublas, wrapper, functools.partial(product, *signature))
        yield
