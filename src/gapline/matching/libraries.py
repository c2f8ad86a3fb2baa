"""Which library made some calls, so that advice can be in its terms."""

import numpy as np

from gapline.simulate.calls import Calls, Kind
from gapline.trace.arrays import NONE, Array, matches, pick

CUDA = "CUDA"  # C++, and any library that is not known

# Whole names only: `heat::step` is not in PyTorch's namespace, nor is `occupy` CuPy's.
_KERNELS = {
    "PyTorch": r"(?<![\w:])(?:at|at_cuda_detail|c10)::|^triton_(?:poi|red|per|tem)_",
    "CuPy": r"(?<![A-Za-z\d])cupyx?(?:_|::)",
    "Numba": r"\bcudapy::|\[abi:(?:v\d|cw)|B\d+(?:v\d|cw)",
    "JAX": r"^(?:loop|input|gemm)_\w*fusion\w*$|^(?:fusion|wrapped_[a-z_]+)(?:_\d+)?$|\bxla::",
}


class Libraries:
    def __init__(self, calls: Calls) -> None:
        self._launches = np.flatnonzero(calls.are(Kind.KERNEL, Kind.GRAPH) & (calls.kernel != NONE))
        self._library = np.full(len(self._launches), NONE, np.int8)
        for number, pattern in enumerate(_KERNELS.values()):
            self._library[calls.kernel_named(pattern)[self._launches]] = number
        self._main = _commonest(self._library) or _in_trace(calls)

    def around(self, rows: Array) -> str:
        """The library of most kernels next to the calls, or else of most in the loop."""
        after = np.searchsorted(self._launches, rows, "right")
        beside = np.append(after - 1, after[after < len(self._launches)])
        return _commonest(pick(self._library, beside, NONE)) or self._main


def _commonest(libraries: Array) -> str | None:
    known = libraries[libraries != NONE]
    return list(_KERNELS)[np.bincount(known).argmax()] if len(known) else None


def _in_trace(calls: Calls) -> str:
    """A loop of cuBLAS's or the user's own kernels says nothing of who launched them, but the rest of its process
    may."""
    kernels = calls.trace.kernels
    names = kernels["full_name"][np.isin(kernels["pid"].to_numpy(), np.unique(calls.column("pid")))]
    counts = {library: matches(names, pattern).sum() for library, pattern in _KERNELS.items()}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else CUDA
