"""Theoretical occupancy: the share of a multiprocessor's warps that a launch can keep resident."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gapline.trace.rates import WARP
from trace_tables.schema import GRID

_REGISTER_UNIT = 256


class Limits(NamedTuple):
    """What one multiprocessor holds."""

    capability: tuple[int, int]
    warps: int
    blocks: int
    registers: int
    shared_bytes: int


class Occupancy(NamedTuple):
    share: float
    bound_by: str  # empty at full occupancy


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def occupancy(limits: Limits, threads: int, registers: int, shared_bytes: int) -> Occupancy:
    warps = math.ceil(threads / WARP)
    # Each of a multiprocessor's schedulers has its own registers, and hands them out by whole warps.
    schedulers = 2 if limits.capability == (6, 0) else 4
    warps_by_registers = (
        limits.registers // schedulers // _round_up(max(registers, 1) * WARP, _REGISTER_UNIT) * schedulers
    )
    # From Ampere on, the driver takes 1 KiB of every block's shared memory.
    shared = _round_up(shared_bytes + 1024, 128) if limits.capability >= (8, 0) else _round_up(shared_bytes, 256)
    blocks = {
        "whole blocks": limits.warps // warps,
        "the limit on blocks": limits.blocks,
        "registers": warps_by_registers // warps,
        "shared memory": limits.shared_bytes // shared if shared else limits.blocks,
    }
    bound_by = min(blocks, key=blocks.__getitem__)
    share = blocks[bound_by] * warps / limits.warps
    return Occupancy(share, bound_by if share < 1 else "")


def limits_of(device: Mapping[Any, Any]) -> Limits | None:
    """From a row of the table `devices`, if that has them."""
    sizes = [
        device[name] for name in ("max_warps_per_sm", "max_blocks_per_sm", "registers_per_sm", "shared_bytes_per_sm")
    ]
    return Limits((device["compute_major"], device["compute_minor"]), *sizes) if min(sizes) > 0 else None


def of_launches(launches: pd.DataFrame, devices: pd.DataFrame) -> pd.DataFrame:
    """Adds `threads`, `width`, `clocks_per_block`, `occupancy` and `bound_by` to kernel rows, or NaN where unknown."""
    limits = {row["device"]: limits_of(row) for row in devices.to_dict("records")}
    threads = launches["block_x"] * launches["block_y"] * launches["block_z"]
    found = [
        occupancy(own, count, registers, shared)
        if (own := limits.get(device)) and min(count, registers + 1, shared + 1) > 0
        else Occupancy(math.nan, "")
        for device, count, registers, shared in zip(
            launches["device"], threads, launches["registers"], launches["shared_bytes"], strict=True
        )
    ]
    clock_hz = launches["device"].map(devices.set_index("device")["clock_hz"]).astype(float)
    blocks = launches[GRID].astype(float).prod(axis="columns")
    return launches.assign(
        clocks_per_block=launches["duration_ns"] * clock_hz.where(clock_hz > 0) / 1e9 / blocks,
        threads=threads,
        width=launches["block_x"],
        occupancy=np.array([one.share for one in found], dtype=float),
        bound_by=[one.bound_by for one in found],
    )
