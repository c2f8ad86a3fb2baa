"""Launches of small kernels, each with one mistake or none. They are model-written and model-labelled.

A case whose name ends in `_mended` is the one before it with its mistake mended. In a kernel's source, a comment that
names a pattern marks a line at which that may be reported.
"""

import math
from dataclasses import dataclass, field

import numpy as np

M = 1 << 20
i32, f32 = np.int32, np.float32


@dataclass
class Array:
    shape: tuple
    dtype: str = "float32"
    below: int = 0  # integers are drawn from 0 up to this. Floats lie between 0 and 1
    order: str = "C"
    rising: bool = False  # integers are summed up, as the starts of a sparse matrix's rows are

    @property
    def size(self):
        return math.prod(self.shape)


def floats(*shape, dtype="float32", order="C"):
    return Array(shape, dtype, order=order)


def ints(*shape, below=1, dtype="int32", rising=False):
    return Array(shape, dtype, below, rising=rising)


@dataclass
class Case:
    name: str
    kernel: object
    grid: tuple
    block: tuple
    arguments: list
    pattern: str = ""  # none for a good kernel
    trap: bool = False  # its meaning depends on its shape
    options: dict = field(default_factory=dict)


def over(block, *lengths):
    """The grid and the block that cover these lengths."""
    block = block if isinstance(block, tuple) else (block,)
    return tuple(-(-length // side) for length, side in zip(lengths, block, strict=True)), block


def on_gpu(value):
    import cupy as cp

    if not isinstance(value, Array):
        return value
    random = cp.random.default_rng(0)
    if value.below:
        array = random.integers(0, value.below, value.shape)
        array = array.cumsum() if value.rising else array
    else:
        array = random.random(value.shape, dtype=cp.float32)
    return array.astype(value.dtype, order=value.order)
