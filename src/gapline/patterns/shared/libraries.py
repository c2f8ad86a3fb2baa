"""Which library made some calls, so that advice can be in its terms."""

from collections import Counter

import numpy as np
import pandas as pd

from gapline.libraries import library_of_kernel
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import NONE, Array, codes

CUDA = "cuda"  # C++, and any library that is not known


def library_of(step: StepProfile, calls: Array) -> str:
    """That of most kernels next to the calls. Those of cuBLAS, or the user's own, say nothing of who launched them,
    so then the rest of the step tells, or else the rest of its process."""
    kernel, table = step.calls.kernel, step.trace.kernels
    launches = np.flatnonzero(kernel != NONE)
    after = np.searchsorted(launches, calls, "right")
    beside = launches[np.append(after[after > 0] - 1, after[after < len(launches)])]
    names = table["full_name"].cat.categories
    return (
        _commonest(kernel[beside], names)
        or _commonest(kernel[launches], names)
        or _commonest(codes(table["full_name"])[np.isin(table["pid"].to_numpy(), step.sample.pids)], names)
        or CUDA
    )


def _commonest(kernels: Array, names: pd.Index) -> str:
    launches = Counter[str]()
    counts = np.bincount(kernels)
    used = np.flatnonzero(counts)
    for name, count in zip(names[used].tolist(), counts[used].tolist(), strict=True):
        if library := library_of_kernel(name):
            launches[library] += count
    return max(launches, key=launches.__getitem__, default="")
