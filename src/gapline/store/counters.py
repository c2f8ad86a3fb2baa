"""counters.json, which lies beside a trace: what Nsight Compute counted in some of its kernels."""

import os
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from gapline.base.errors import GaplineError

COUNTERS = "counters.json"

_Amount = Annotated[float, msgspec.Meta(ge=0)]


class Launch(msgspec.Struct, frozen=True):
    full_name: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    duration_ns: _Amount
    arithmetic: _Amount  # the share of its peak that the multiprocessors' busiest unit reached
    memory: _Amount  # the same for the busiest of the caches and device memory
    dram: _Amount  # and for device memory alone
    occupancy: _Amount  # achieved, not theoretical
    waves: _Amount  # how many times over the grid fills the GPU
    instructions: _Amount  # of warps
    l2_sectors: _Amount
    case: str = ""  # of a workload


class _File(msgspec.Struct):
    format: Literal[1]
    launches: list[Launch]


def encode(launches: list[Launch]) -> bytes:
    """A line for each launch, which keeps diffs readable."""
    return msgspec.json.encode(_File(1, launches)).replace(b'{"full_name"', b'\n{"full_name"') + b"\n"


def load(folder: Path) -> list[Launch]:
    if not os.path.isfile(folder / COUNTERS):  # noqa: PTH113
        return []
    try:
        return msgspec.json.decode((folder / COUNTERS).read_bytes(), type=_File).launches
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise GaplineError(f"{folder / COUNTERS} is damaged, or from a newer gapline: {error}. Delete it.") from None
