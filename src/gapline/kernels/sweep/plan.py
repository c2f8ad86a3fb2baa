"""What the process of a sweep is told, and what it answers."""

import msgspec

from gapline.kernels.ptx.memory import Argument
from gapline.store.kernels import TriedShape


class SweptVersion(msgspec.Struct):
    shape: TriedShape
    cubin: str  # its path
    entry: str
    shared_bytes: int  # dynamic


class SweepPlan(msgspec.Struct):
    device: int
    data: str  # the path of the arrays' memory, one after another
    arrays: list[Argument]
    cleared: dict[int, int]  # the arrays that it writes, each with the byte that a first launch might find there
    parameters: list[bytes]
    versions: list[SweptVersion]  # the user's own first, and then the likeliest
    seconds: float


class SweepResult(msgspec.Struct):
    shapes: list[TriedShape] = []
    failure: str = ""
