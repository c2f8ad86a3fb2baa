"""What an address points into, and what is taken to be there.

No argument's data is read. A load gives an ordinary number of its type, marked as made up. That keeps threads out of
the paths that libraries have for infinities and huge angles, as real data does.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from gapline.kernels.ptx.arithmetic import Words, as_words
from gapline.kernels.ptx.code import Variable

# Shared and local variables lie where no argument does, at addresses that 32 bits hold.
_STARTS = {"shared": 1 << 24, "local": 2 << 24, "const": 3 << 24, "global": 4 << 24, "param": 5 << 24}
_SPACES = {start >> 24: space for space, start in _STARTS.items()}
_ROOM = 1 << 18  # for each variable, since the size of dynamic shared memory is not in the code
_INTEGERS_BELOW = 8  # as an index, so small a number stays inside its array


class Argument(msgspec.Struct, frozen=True):
    """An array that a launch is given."""

    name: str
    address: int  # of its first element
    start: int  # of the memory that it lies in
    bytes: int
    dtype: str


class MemoryRegion(NamedTuple):
    space: str
    name: str = ""  # of the argument or the variable
    array: int | None = None  # which of the launch's arrays
    size: int = 0


class Memory:
    def __init__(self, arrays: Sequence[Argument], variables: Mapping[str, Variable]) -> None:
        self._arrays, self._variables = arrays, variables
        self.addresses: dict[str, int] = {}
        self._stored: dict[MemoryRegion, Words] = {}
        ends = dict(_STARTS)
        for name, variable in variables.items():
            self.addresses[name] = ends[variable.space]
            ends[variable.space] += _ROOM

    def region(self, address: int) -> MemoryRegion:
        for at, array in enumerate(self._arrays):
            if array.start <= address < array.start + array.bytes:
                return MemoryRegion("global", array.name, at, array.bytes)
        for name, start in self.addresses.items():
            if start <= address < start + _ROOM:
                variable = self._variables[name]
                return MemoryRegion(
                    "const" if variable.space == "global" else variable.space, name, None, variable.size
                )
        return MemoryRegion(_SPACES.get(address >> 24, "global"))

    def store(self, words: Words, region: MemoryRegion) -> None:
        """Shared and local memory have no type, so a load there gives one of the values that were last stored."""
        if region.space in ("shared", "local") and len(words):
            self._stored[region] = words

    def load(self, addresses: Words, kind: str, region: MemoryRegion) -> Words:
        """The same for the same address."""
        mixed = addresses * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(40)
        if (stored := self._stored.get(region)) is not None:
            return stored[mixed % np.uint64(len(stored))]
        dtype = "" if region.array is None else self._arrays[region.array].dtype
        is_float = kind[0] == "f" or (kind[0] == "b" and "int" not in dtype) or dtype.startswith(("float", "complex"))
        if not is_float or kind[1:] not in ("32", "64"):
            return mixed % np.uint64(_INTEGERS_BELOW)
        return as_words(((mixed + 1) / (1 << 24)).astype(f"float{kind[1:]}"))
