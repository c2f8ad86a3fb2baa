"""The few blocks of a launch that are run on the host, and the registers of their threads."""

import math
import struct
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gapline.kernels.ptx.arithmetic import Words
from gapline.trace.rates import WARP

AXES = "xyz"
Shape = tuple[int, int, int]
Mask = np.ndarray[Any, np.dtype[np.bool_]]

_MOST_BLOCKS, _MOST_THREADS = 8, 2048  # NumPy takes little longer for this many than for one warp
_SPREADS = (0.618034, 0.754878, 0.569840)  # irrational steps, which cover each axis evenly and never in step


class Value(NamedTuple):
    words: Words
    made_up: Any = False  # for all threads or for each: whether it follows from what was loaded


class Threads:
    """A lane for each thread of some blocks. Each block is filled up to whole warps with lanes that never run."""

    def __init__(self, grid: Shape, block: Shape, blocks: Sequence[Shape] = ()) -> None:
        self.grid, self.block = grid, block
        self.blocks = list(blocks) or _spread(grid, block)
        self.per_block = -(-math.prod(block) // WARP) * WARP
        self.count = self.per_block * len(self.blocks)
        self.lane = np.arange(self.count)
        in_block = self.lane % self.per_block
        self.exists: Mask = in_block < math.prod(block)
        self.index = np.array([in_block % block[0], in_block // block[0] % block[1], in_block // (block[0] * block[1])])
        self.block_index = np.repeat(np.array(self.blocks).T, self.per_block, axis=1)

    @property
    def scale(self) -> float:
        """How many blocks of the launch each of these stands for."""
        return math.prod(self.grid) / len(self.blocks)

    def special_registers(self) -> dict[str, Value]:
        values = {"%laneid": self.lane % WARP, "%warpid": self.lane % self.per_block // WARP, "WARP_SZ": [WARP]}
        for at, axis in enumerate(AXES):
            values |= {f"%tid.{axis}": self.index[at], f"%ctaid.{axis}": self.block_index[at]}
            values |= {f"%ntid.{axis}": [self.block[at]], f"%nctaid.{axis}": [self.grid[at]]}
        return {name: Value(np.array(value, np.uint64)) for name, value in values.items()}

    @cached_property
    def neighbours(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each axis, the lanes whose next thread along it in the whole grid is here too, and theirs."""
        places = (self.block_index * np.array(self.block)[:, None] + self.index).T
        lanes = {tuple(place): lane for lane, place in enumerate(places.tolist()) if self.exists[lane]}
        found = []
        for x, y, z in np.eye(3, dtype=int).tolist():
            pairs = [(lane, lanes.get((at[0] + x, at[1] + y, at[2] + z), -1)) for at, lane in lanes.items()]
            own, following = np.array(pairs).T
            found.append((own[following >= 0], following[following >= 0]))
        return found


def _spread(grid: Shape, block: Shape) -> list[Shape]:
    """Blocks from all over the grid. Where a block is one thread deep, the first has its neighbour among them."""
    wanted = min(math.prod(grid), _MOST_BLOCKS, max(2, _MOST_THREADS // math.prod(block)))
    if wanted == math.prod(grid):
        return list(np.ndindex(*grid))  # type: ignore[arg-type]
    found = [
        [int((0.5 + turn * step) % 1 * (length - 0.001)) for step, length in zip(_SPREADS, grid, strict=True)]
        for turn in range(wanted)
    ]
    for axis in range(3):
        if block[axis] == 1 and grid[axis] > 1:
            found.append(list(found[0]))
            found[-1][axis] += 1 if found[0][axis] + 1 < grid[axis] else -1
    return list(dict.fromkeys((x, y, z) for x, y, z in found))


def literal(text: str) -> Value | None:
    if text[:2] in ("0f", "0F", "0d", "0D"):
        number = int(text[2:], 16)
    elif text.lstrip("-")[:1].isdigit():
        number = struct.unpack("<Q", struct.pack("<d", float(text)))[0] if "." in text else int(text.rstrip("U"), 0)
    else:
        return None
    return Value(np.array([number % (1 << 64)], np.uint64))
