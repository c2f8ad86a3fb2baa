"""Leaves an NVTX mark as each of the user's lines starts, so that a CUDA call can be traced to its line."""

import sys
from collections.abc import Callable
from pathlib import Path

from .marker import Marker


def install(root: Path, named_from: Path | None = None) -> Callable[[], None]:
    """Marks the lines of the files under `root` from now on, in this thread and those that start later.
    Gives the function that ends this. Paths start at `named_from`, or else at `root`.

    Does nothing if marks are on already, or if on Python 3.11 a debugger or coverage holds the trace hook.
    """
    if sys.version_info >= (3, 12):
        from .monitoring import attach
    else:
        from .tracing import attach
    return attach(Marker(Path(root), named_from))
