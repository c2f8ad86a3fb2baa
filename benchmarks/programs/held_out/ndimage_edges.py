"""Finds the edges in a stack of micrographs with cupyx.scipy.ndimage, and collects them in a NumPy array."""

from collections.abc import Callable

import cupy
import cupyx
import numpy as np
from cupyx.scipy import ndimage

PATTERN = "pageable_copy"
STACK = (6, 2048, 2048)


def build(fixed: bool) -> Callable[[], None]:
    frames = cupy.asarray(np.random.default_rng(0).random(STACK, np.float32))
    edges = cupyx.empty_pinned(STACK, np.float32) if fixed else np.empty(STACK, np.float32)

    def step() -> None:
        for number, frame in enumerate(frames):
            smooth = ndimage.gaussian_filter(frame, sigma=3)
            slope = cupy.hypot(ndimage.sobel(smooth, 0), ndimage.sobel(smooth, 1))
            slope.get(out=edges[number])  # cause

    return step
