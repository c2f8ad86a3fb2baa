"""kernels.json, which lies beside a trace: what the compiled code of the user's own kernels does, line by line.

Amounts are for one whole launch. The file holds no code but the user's own lines, no scalar and no data.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from gapline.store import beside

KERNELS = "kernels.json"
DIFFERS = "its results differ"  # a shape's reason

_Amount = Annotated[float, msgspec.Meta(ge=0)]
_Length = Annotated[int, msgspec.Meta(ge=1)]
Shape = tuple[_Length, _Length, _Length]
Language = Literal["numba", "cuda", "elementwise", "triton"]


class _Stored(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    pass


class KernelLine(_Stored, frozen=True):
    """Instructions are counted once for each warp that runs them."""

    location: str  # as `file:line`, and empty for code that is on no line of the user's
    text: str = ""
    instructions: _Amount = 0  # an estimate of the machine's, from the PTX
    float64: _Amount = 0  # arithmetic among them
    conversions: _Amount = 0  # to and from float64
    special: _Amount = 0  # reciprocals, roots, exponentials and the like, which few units can do
    spills: _Amount = 0  # loads and stores of registers that did not fit


class Access(_Stored, frozen=True):
    """The like accesses of one line to one array. A request is one warp's."""

    location: str
    op: Literal["load", "store", "atomic"]
    space: Literal["global", "shared", "local"]
    array: str = ""  # its name, or `#N` for the Nth argument
    array_bytes: int = 0  # 0 if that is not known
    width: int = 4  # bytes for each thread
    requests: _Amount = 0
    bytes: _Amount = 0  # that the threads ask for. Those that several of a warp ask for count once
    sectors: _Amount = 0  # of 32 bytes, which that takes
    passes: _Amount = 0  # through the L1 cache or shared memory: one for each 128-byte line, or for each conflict
    steps: tuple[int | None, int | None, int | None] = (None, None, None)  # bytes to the next thread's, in x, y and z
    by_data: bool = False  # its addresses follow from loaded values, so sectors and passes are the fewest possible
    guessed: bool = False  # how often it runs follows from loaded values
    repeated: bool = False  # each thread comes back to one address again and again
    in_every_block: bool = False  # all blocks have the same addresses
    operation: str = ""  # of an atomic, such as `add.f32`
    updates: _Amount = 0  # of an atomic: by single threads
    targets: _Amount = 0  # and the most addresses among which those are shared


class TriedShape(_Stored, frozen=True):
    tuning: dict[str, str]  # `block`, or Triton's constants and `num_warps`
    grid: Shape
    block: Shape
    samples_ns: tuple[_Amount, ...] = ()
    registers: int = -1
    shared_bytes: int = -1
    reason: str = ""  # why it has no samples


class Kernel(_Stored, frozen=True):
    full_name: str  # as the trace has it
    language: Language
    grid: Shape
    block: Shape
    registers: int
    shared_bytes: int
    case: str = ""  # of a workload
    defined: str = ""  # the location of its first line
    launched: tuple[str, ...] = ()  # the user's lines that led to the launch, innermost first
    arguments: dict[str, str] = {}  # of a Numba kernel with one signature: each one's type, with [] for an array
    local_bytes: int = 0  # for each thread: spilled registers, and arrays that are not in registers
    register_cap: str = ""  # the location of what limits its registers
    has_float64_data: bool = False
    has_tensor_work: bool = False
    knows_its_warp: bool = False  # it matters which threads are in one
    lines: tuple[KernelLine, ...] = ()
    accesses: tuple[Access, ...] = ()
    guessed: bool = False  # its path depends on loaded values, so the amounts are for ordinary ones
    unknown: str = ""  # why there are no amounts, or not all
    free_axes: str = ""  # of "xyz", those along which its meaning does not depend on the block's length
    guarded_axes: str = ""  # of those, the ones along which threads past the grid's end would do nothing
    tile: dict[str, int] = {}  # of a Triton kernel: the elements that a program takes along each free axis
    constants: dict[str, int] = {}  # and those of its constants that have such a value
    shape_matters: str = ""  # why its meaning depends on its shape, if it does
    shape_matters_at: str = ""
    sweep: tuple[TriedShape, ...] = ()  # its own shape first
    is_tuned: bool = False  # its shape is the best of its workload's own sweep
    not_swept: str = ""  # why not


def relocated(kernel: Kernel, move: Callable[[str], str]) -> Kernel:
    """With each of its locations put through a function."""

    def moved(location: str) -> str:
        return location and move(location)

    return replace(
        kernel,
        **{name: moved(getattr(kernel, name)) for name in ("defined", "register_cap", "shape_matters_at")},  # type: ignore[arg-type]
        launched=tuple(map(moved, kernel.launched)),
        lines=tuple(replace(each, location=moved(each.location)) for each in kernel.lines),
        accesses=tuple(replace(each, location=moved(each.location)) for each in kernel.accesses),
    )


class _KernelsFile(msgspec.Struct):
    format: Literal[1]
    kernels: list[Kernel]


def encode(kernels: list[Kernel]) -> bytes:
    return beside.encode(_KernelsFile(1, kernels), "full_name", "location", "tuning")


def load(folder: Path) -> list[Kernel]:
    return stored.kernels if (stored := beside.load(folder / KERNELS, _KernelsFile)) else []
