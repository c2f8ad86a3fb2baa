"""The most that a card can do in a second: measured where a recording has that, or from its generation and size."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple


class Rates(NamedTuple):
    """Bytes, and then operations on each type. `tf32` and `fp16` are the tensor cores', and 0 with none."""

    bytes_per_s: float
    fp64: float
    fp32: float
    tf32: float
    fp16: float

    @property
    def slow_at_float64(self) -> bool:
        return 8 * self.fp64 < self.fp32


class _Generation(NamedTuple):
    per_clock: tuple[int, int, int, int]  # a multiprocessor's operations, in the order of Rates
    clock_hz: float  # this and the next are typical, for torch.profiler's traces, which lack them
    bytes_per_s: float  # for each multiprocessor
    halved_on_geforce: bool = False  # the tensor cores' rate, when they add up in float32


# By the first compute capability that has them, from the vendor's peak rates.
_GENERATIONS = {
    (6, 0): _Generation((64, 128, 0, 0), 1.45e9, 13e9),
    (6, 1): _Generation((8, 256, 0, 0), 1.65e9, 17e9),
    (7, 0): _Generation((64, 128, 0, 1024), 1.53e9, 11e9),
    (7, 5): _Generation((4, 128, 0, 1024), 1.6e9, 9e9, True),
    (8, 0): _Generation((128, 128, 1024, 2048), 1.41e9, 17e9),
    (8, 6): _Generation((4, 256, 512, 1024), 1.72e9, 10e9, True),
    (8, 9): _Generation((4, 256, 512, 1024), 2.5e9, 8e9, True),
    (9, 0): _Generation((256, 256, 2048, 4096), 1.98e9, 25e9),
    (10, 0): _Generation((128, 256, 4096, 8192), 1.96e9, 52e9),
    (10, 3): _Generation((4, 256, 4096, 8192), 1.96e9, 52e9),
    (12, 0): _Generation((4, 256, 512, 1024), 2.5e9, 10e9, True),
}
# The share of a peak that the best kernels reach. Tensor cores at their full rate draw more power than a card has.
_REACHED, _REACHED_AT_FULL_POWER, _FULL_POWER_PER_CLOCK = 0.9, 0.75, 2048
_WARP = 32


def rates_of(device: Mapping[Any, Any], measured: Mapping[str, float]) -> Rates | None:
    """For a row of `trace.devices`, or None if that is no NVIDIA card that is known. `measured` has fields of Rates."""
    known = [first for first in _GENERATIONS if first <= (device["compute_major"], device["compute_minor"])]
    if not known or device["sm_count"] <= 0 or device["warp_size"] != _WARP:
        return None
    generation, size, name = _GENERATIONS[known[-1]], device["sm_count"], device["name"]
    clocks = size * (device["clock_hz"] if device["clock_hz"] > 0 else generation.clock_hz)
    memory = device["memory_bytes_per_s"] if device["memory_bytes_per_s"] > 0 else size * generation.bytes_per_s
    fp64, fp32, tf32, fp16 = generation.per_clock
    tensor = _REACHED_AT_FULL_POWER if fp16 >= _FULL_POWER_PER_CLOCK else _REACHED
    tensor *= (
        0
        if re.search(r"GTX|MX\d|\bT\d{3,4}\b", name)
        else 0.5
        if generation.halved_on_geforce and "GeForce" in name
        else 1
    )
    rates = Rates(
        _REACHED * memory,
        *(
            share * rate * clocks
            for share, rate in ((_REACHED, fp64), (_REACHED, fp32), (tensor, tf32), (tensor, fp16))
        ),
    )
    return rates._replace(**measured)
