"""The most that a card can do in a second: measured where a recording has that, or from its generation and size."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

WARP = 32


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
# Peaks from the makers' sheets, for cards whose name tells more than their generation and size. The first that fits.
_CUT_DOWN = {
    r"\bA10G\b": {"tf32": 35e12, "fp16": 70e12},
    r"\bL40\b": {"tf32": 90.5e12, "fp16": 181e12},
    r"\bL20\b": {"tf32": 59.8e12, "fp16": 119.5e12},
    r"\bH20\b": {"fp64": 1e12, "tf32": 74e12, "fp16": 148e12},
    r"\bH800\b": {"fp64": 1e12},
    r"GTX|MX\d|\bT\d{3,4}\b": {"tf32": 0, "fp16": 0},
}
_BYTES_PER_S = {
    r"\bH200\b": 4.8e12,
    r"\b(?:H20|GH200)\b": 4.0e12,
    r"\bH100 NVL": 3.9e12,
    r"\bH[18]00 PCIe": 2.0e12,
    r"\bA[18]00\b.*80GB": 2.0e12,
    r"\bA[18]00\b": 1.555e12,
    r"RTX 5090\b(?! Laptop)": 1.792e12,
    r"RTX 4090\b(?! Laptop)": 1.008e12,
    r"\bL[24]0S?\b": 0.864e12,
    r"\bA10G?\b": 0.6e12,
    r"\bL4\b": 0.3e12,
}
# The share of a peak that the best kernels reach. Tensor cores at their full rate draw more power than a card has.
_REACHED, _REACHED_AT_FULL_POWER, _FULL_POWER_PER_CLOCK = 0.9, 0.75, 2048


def rates_of(device: Mapping[Any, Any], measured: Mapping[str, float]) -> Rates | None:
    """For a row of `trace.devices`, or None if that is no NVIDIA card that is known. `measured` has fields of Rates."""
    known = [first for first in _GENERATIONS if first <= (device["compute_major"], device["compute_minor"])]
    if not known or device["sm_count"] <= 0 or device["warp_size"] != WARP:
        return None
    generation, size, name = _GENERATIONS[known[-1]], device["sm_count"], device["name"]
    clocks = size * (device["clock_hz"] if device["clock_hz"] > 0 else generation.clock_hz)
    memory = device["memory_bytes_per_s"]
    memory = memory if memory > 0 else _by_name(_BYTES_PER_S, name, size * generation.bytes_per_s)
    peaks = Rates(memory, *(rate * clocks for rate in generation.per_clock))
    if generation.halved_on_geforce and "GeForce" in name:
        peaks = peaks._replace(tf32=peaks.tf32 / 2, fp16=peaks.fp16 / 2)
    peaks = peaks._replace(**_by_name(_CUT_DOWN, name, {}))
    tensor = _REACHED_AT_FULL_POWER if peaks.fp16 >= _FULL_POWER_PER_CLOCK * clocks else _REACHED
    reached = (_REACHED, _REACHED, _REACHED, tensor, tensor)
    return Rates(*(share * peak for share, peak in zip(reached, peaks, strict=True)))._replace(**measured)


def _by_name(facts: Mapping[str, Any], name: str, otherwise: Any) -> Any:
    return next((fact for card, fact in facts.items() if re.search(card, name)), otherwise)
