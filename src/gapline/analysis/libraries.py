"""Which library a stretch of a program used, told by its kernels' names, so that advice can be in its terms."""

import numpy as np

from gapline.analysis.replay.steps import Kind, Steps
from gapline.trace.arrays import NONE, Array, matches, pick

_SIGNS = {
    "PyTorch": r"at::|at_cuda_detail|c10::|^triton_(?:poi|red|per)_",
    "CuPy": r"cupy",
    "Numba": r"cudapy|\[abi:(?:v\d|cw)|B\d+(?:v\d|cw)",
}


class Libraries:
    def __init__(self, steps: Steps) -> None:
        kernels = steps.trace.kernels
        self._launches = np.flatnonzero(steps.kind == Kind.KERNEL)
        self._library = np.full(len(self._launches), NONE, np.int8)
        for number, pattern in enumerate(_SIGNS.values()):
            self._library[matches(kernels["full_name"], pattern)[steps.row[self._launches]]] = number
        self.main = _commonest(self._library) or "CUDA"

    def around(self, rows: Array) -> str:
        """The library of most kernels next to the steps, or else in the process; CUDA if there is no telling."""
        after = np.searchsorted(self._launches, rows, "right")
        beside = np.append(after - 1, after[after < len(self._launches)])
        return _commonest(pick(self._library, beside, NONE)) or self.main


def _commonest(libraries: Array) -> str | None:
    known = libraries[libraries != NONE]
    return list(_SIGNS)[np.bincount(known).argmax()] if len(known) else None
