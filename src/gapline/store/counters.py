"""counters.json, which lies beside a trace: what Nsight Compute counted in some of its kernels."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from gapline.store import beside

COUNTERS = "counters.json"

_Amount = Annotated[float, msgspec.Meta(ge=0)]


class CountedLine(msgspec.Struct, frozen=True):
    """Sectors of global memory and passes through shared memory, each with the fewest that the bytes need."""

    location: str
    sectors: _Amount
    fewest_sectors: _Amount
    passes: _Amount
    fewest_passes: _Amount


class Launch(msgspec.Struct, frozen=True, omit_defaults=True):
    full_name: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    duration_ns: _Amount
    arithmetic: _Amount  # the share of its peak that the multiprocessors' busiest unit reached, whichever that is
    memory: _Amount  # the same for the busiest of the caches and device memory
    dram: _Amount | None  # and for device memory alone, which a card that shares the host's does not count
    occupancy: _Amount  # achieved, not theoretical
    waves: _Amount  # how many times over the grid fills the GPU
    instructions: _Amount  # of warps
    l2_sectors: _Amount
    case: str = ""  # of a workload
    unit: str = ""  # the one that `arithmetic` is of: a key of `capture.ncu.UNITS`. Format 1 does not say
    lines: tuple[CountedLine, ...] = ()  # of the user's own kernels


class _CountersFile(msgspec.Struct):
    format: Literal[1, 2]
    launches: list[Launch]


def encode(launches: list[Launch]) -> bytes:
    return beside.encode(_CountersFile(2, launches), "full_name")


def load(folder: Path) -> list[Launch]:
    return stored.launches if (stored := beside.load(folder / COUNTERS, _CountersFile)) else []
