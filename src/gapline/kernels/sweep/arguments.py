"""A launch's arrays, in the memory of the sweep's own process."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gapline.kernels.ptx.memory import Argument
from gapline.kernels.sweep.device import Device
from gapline.kernels.sweep.plan import SweepPlan

_MARGIN = 1 << 16  # around each, since a view's neighbours were not saved. A multiple of every alignment
# The same sum in another order, as a share of the largest value.
_ROUNDING = {"float16": 1e-2, "float32": 1e-3, "complex64": 1e-3, "float64": 1e-9, "complex128": 1e-9}


@dataclass
class _SharedBuffer:
    """Memory that arrays share, as views of one another do."""

    start: int  # in the program
    size: int
    live: int = 0  # what the kernel is given
    saved: int = 0
    expected: int = 0  # what the user's own shape leaves


class Arguments:
    def __init__(self, device: Device, plan: SweepPlan) -> None:
        self._device, self._plan, self._spans = device, plan, list(_spans_of(plan.arrays))
        for span in self._spans:
            span.live, span.saved, span.expected = (device.allocate(span.size) for _ in range(3))
        data, at = np.memmap(plan.data, np.uint8, "r"), 0
        for array in (array for array in plan.arrays if array.bytes):
            device.upload(self._moved(array.start, "saved"), data[at : at + array.bytes])
            at += array.bytes

    def _moved(self, address: int, copy: str = "live") -> int:
        inside = (span for span in self._spans if span.start <= address < span.start + span.size)
        return next((getattr(span, copy) + address - span.start for span in inside), address)

    def parameters(self) -> list[bytes]:
        """With each address of an array, in a structure too, turned into that of its copy."""
        addresses = {array.address for array in self._plan.arrays}

        def moved(word: bytes) -> bytes:
            address = int.from_bytes(word, "little")
            return self._moved(address).to_bytes(8, "little") if len(word) == 8 and address in addresses else word

        return [b"".join(moved(each[at : at + 8]) for at in range(0, len(each), 8)) for each in self._plan.parameters]

    def restore(self, *, cleared: bool = False) -> None:
        """After many steps an output may already hold the answer, so `cleared` gives what a first launch would find."""
        for span in self._spans:
            self._device.copy(span.live, span.saved, span.size)
        for at, byte in self._plan.cleared.items() if cleared else ():
            self._device.fill(self._moved(self._plan.arrays[at].start), self._plan.arrays[at].bytes, byte)

    def expect(self) -> None:
        for span in self._spans:
            self._device.copy(span.expected, span.live, span.size)

    def are_identical(self) -> bool:
        return not any(self._device.differ(span.live, span.expected, span.size) for span in self._spans)

    def agree(self) -> bool:
        """With what is expected, but for rounding."""
        differing = [span for span in self._spans if self._device.differ(span.live, span.expected, span.size)]
        for span in differing:
            arrays = [array for array in self._plan.arrays if span.start <= array.start < span.start + span.size]
            own, expected = (self._device.download(address, span.size) for address in (span.live, span.expected))
            for array in arrays:
                part = slice(array.start - span.start, array.start - span.start + array.bytes)
                if _is_close(own[part], expected[part], array.dtype):
                    own[part] = expected[part]
            if not np.array_equal(own, expected):
                return False
        return True


def _is_close(own: np.ndarray, expected: np.ndarray, dtype: str) -> bool:
    if dtype == "bfloat16":  # the upper half of a float32
        own, expected = (each.view(np.uint16).astype(np.uint32) << 16 for each in (own, expected))
        dtype, tolerance = "float32", 2 * _ROUNDING["float16"]
    elif not (tolerance := _ROUNDING.get(dtype, 0)):
        return False
    own, expected = own.view(dtype), expected.view(dtype)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return bool(np.allclose(own, expected, rtol=0, atol=tolerance * float(largest), equal_nan=True))


def _spans_of(arrays: list[Argument]) -> Iterator[_SharedBuffer]:
    """Each starts as far from a round address as it did in the program."""
    spans: list[_SharedBuffer] = []
    for array in sorted((array for array in arrays if array.bytes), key=lambda array: array.start):
        start, end = (array.start // _MARGIN - 1) * _MARGIN, ((array.start + array.bytes) // _MARGIN + 2) * _MARGIN
        if spans and start < spans[-1].start + spans[-1].size:
            spans[-1].size = max(spans[-1].size, end - spans[-1].start)
        else:
            spans.append(_SharedBuffer(start, end - start))
    yield from spans
