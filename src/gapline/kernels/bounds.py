"""The least time that each part of a card needs for a launch, and so what bounds it."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from gapline.kernels.accesses import LINE, SECTOR, WORD
from gapline.kernels.ptx.threads import WARP
from gapline.store.kernels import Access, Kernel
from gapline.trace.rates import Rates

# What one multiprocessor does in a tick of its clock, from NVIDIA's table of instruction throughput.
_INSTRUCTIONS, _SPECIAL_FUNCTIONS, _MOST_CONVERSIONS = 4, 16, 16
# These were measured on an H200, with benchmarks/kernels.py.
_SECTORS_STORED, _PARTS_STORED = 0.55, 0.24  # every store goes through to the L2 cache. Part of a sector costs more
TICKS_TO_START_A_BLOCK = 1.2  # however little it does
_TICKS_OF_AN_ATOMIC = {"float": 3.5, "integer": 1.5}  # before the next on the same address
_TICKS_AMONG_BINS, _LINES_OF_BINS = 0.55, 8  # of each scattered one, while they fall on no more cache lines than this
_SHORTEST_NS = 2000  # of a kernel that does nothing
_INCREDIBLE = 8  # times the whole launch. Atomics that data lets through cannot be as many as that
_SHARPNESS = 3  # parts of a card overlap, but not wholly: two that are equally busy take 1.26 times as long as one
_NEAR_ITS_LIMIT = 0.6  # below this, Nsight Compute too looks for latency


class Card(NamedTuple):
    multiprocessors: int
    ticks_per_ns: float
    bytes_per_ns: float  # that the best kernels reach
    float64_per_tick: float  # multiply-adds of one multiprocessor
    resident_threads: int
    l2_bytes: int


def card_of(device: Mapping[Any, Any], rates: Rates | None) -> Card | None:
    """For a row of `trace.devices`."""
    if not rates or min(device["clock_hz"], device["max_warps_per_sm"]) <= 0:
        return None
    count, hertz = int(device["sm_count"]), device["clock_hz"]
    float64 = 2 ** round(math.log2(rates.fp64 / 2 / count / hertz))
    threads = count * int(device["max_warps_per_sm"]) * WARP
    return Card(count, hertz / 1e9, rates.bytes_per_s / 1e9, float64, threads, max(int(device["l2_bytes"]), 0))


def bytes_to_move(kernel: Kernel, *, as_sectors: bool = False) -> float:
    """Between the card's memory and its caches, at the least: what it asks of each array, up to the array's size, once
    for reading and once for writing. `as_sectors` counts what comes along, which is in pairs of sectors."""
    asked: dict[tuple[str, int, str], float] = defaultdict(float)
    for access in (access for access in kernel.accesses if access.space == "global"):
        amount = access.bytes + 2 * (access.sectors * SECTOR - access.bytes) * as_sectors
        asked[access.array, access.array_bytes, access.op] += amount / math.prod(kernel.grid) ** access.in_every_block
    return sum(min(amount, size or amount) for (_, size, _), amount in asked.items())


def least_ns(kernel: Kernel, card: Card) -> dict[str, float]:
    def total(name: str) -> float:
        return sum(getattr(line, name) for line in kernel.lines)

    blocks = math.prod(kernel.grid)
    stores = [access for access in kernel.accesses if access.op == "store" and access.space != "shared"]
    whole = sum(access.bytes for access in stores) / SECTOR
    parts = max(sum(access.sectors for access in stores) - whole, 0)
    whole += total("spills") / 2 * WARP * WORD / SECTOR
    ticks = {
        "cache": sum(access.passes for access in kernel.accesses) + total("spills"),
        "stores": whole / _SECTORS_STORED + parts / _PARTS_STORED,
        "instructions": (total("instructions") + total("spills")) / _INSTRUCTIONS,
        "float64": WARP * total("float64") / card.float64_per_tick
        + WARP * total("conversions") / min(card.float64_per_tick, _MOST_CONVERSIONS),
        "special": WARP * total("special") / _SPECIAL_FUNCTIONS,
    }
    ticks = {part: count / min(card.multiprocessors, blocks) for part, count in ticks.items()}
    ticks["atomics"] = sum(atomic_ticks(access, kernel, card) for access in kernel.accesses)
    ticks["starts"] = blocks * TICKS_TO_START_A_BLOCK
    memory_ns = bytes_to_move(kernel, as_sectors=True) / card.bytes_per_ns
    return {"memory": memory_ns} | {part: count / card.ticks_per_ns for part, count in ticks.items()}


def atomic_ticks(access: Access, kernel: Kernel, card: Card) -> float:
    """Updates of one cache line take turns. Different lines go side by side, if threads are at them at one time."""
    if access.op != "atomic" or access.space != "global" or not access.bytes:
        return 0
    targets = access.targets
    if not (access.by_data or access.in_every_block):
        targets *= min(card.resident_threads / math.prod((*kernel.grid, *kernel.block)), 1)
    lines = min(max(targets * access.width / LINE, 1), card.multiprocessors * 2)
    if access.by_data:
        return _TICKS_AMONG_BINS * access.updates / max(lines / _LINES_OF_BINS, 1)
    if is_of_floats(access) or not is_one_address(access):
        on_one_address = access.updates * access.width / access.bytes
        return _TICKS_OF_AN_ATOMIC["float"] * access.passes * on_one_address / lines
    return _TICKS_OF_AN_ATOMIC["integer"] * access.requests / lines  # the assembler has a warp combine its own first


def is_of_floats(atomic: Access) -> bool:
    return ".f" in atomic.operation


def is_one_address(access: Access) -> bool:
    """For each warp."""
    return not access.by_data and access.bytes <= access.requests * access.width + 1


def credible(kernel: Kernel, card: Card, ns: float) -> Kernel:
    """Less the atomics that made-up data reached, and that real data plainly does not."""
    most = _INCREDIBLE * ns * card.ticks_per_ns
    kept = (access for access in kernel.accesses if not access.guessed or atomic_ticks(access, kernel, card) <= most)
    return replace(kernel, accesses=tuple(kept))


def expected_ns(kernel: Kernel, card: Card) -> float:
    return _SHORTEST_NS + sum(ns**_SHARPNESS for ns in least_ns(kernel, card).values()) ** (1 / _SHARPNESS)


def bound_of(kernel: Kernel, card: Card, ns: float) -> tuple[str, float] | None:
    """The part of the card that is near its limit in a launch that took `ns`, and how near. None if none is."""
    sure = replace(
        kernel, accesses=tuple(each for each in kernel.accesses if not (each.guessed and each.op == "atomic"))
    )
    for counted in (sure, credible(kernel, card, ns)):
        part, least = max(least_ns(counted, card).items(), key=lambda each: each[1])
        if least >= _NEAR_ITS_LIMIT * ns > 0:
            return part, min(least / ns, 1)
    return None
