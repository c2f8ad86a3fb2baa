"""How many of a workload's processes fit side by side, and how much GPU memory one of them takes.

Only the whole GPU's free memory is known under WSL2 and in containers, so no process can ask for its own.
"""

from typing import NamedTuple

import psutil

_HOST_GROWTH = 3  # of a process that has made its inputs, by its outputs and the float64 reference
_GPU_GROWTH = 4  # of the inputs, by the reference and temporaries. The suite's largest workloads reach this
_CEILINGS_BYTES = 1 << 30  # the buffers with which a process measures the ceilings, and some to spare


class MemoryUse(NamedTuple):
    """What one process sees of the GPU's memory. Both are 0 if it does not use the GPU."""

    free_bytes: int = 0
    pooled_bytes: int = 0  # in its own pool, which keeps whatever CuPy has taken


def room_for(input_bytes: int, use: MemoryUse) -> int:
    """How many processes like this one, which has just made its inputs, can get ready at once."""
    room = psutil.virtual_memory().available // (_HOST_GROWTH * psutil.Process().memory_info().rss)
    if use.free_bytes:
        room = min(room, use.free_bytes // (_GPU_GROWTH * input_bytes + _CEILINGS_BYTES))
    return max(room, 1)


def is_crowded(use: MemoryUse) -> bool:
    """Under WSL2 an allocation then goes to the host's memory, with no error, and the times would be wrong."""
    return 0 < use.free_bytes < _CEILINGS_BYTES


def peak_of_first(before: MemoryUse, first: MemoryUse, *others: MemoryUse) -> int:
    """Its own pool, and an equal share of what the processes took outside their pools."""
    pooled = first.pooled_bytes + sum(other.pooled_bytes for other in others)
    return first.pooled_bytes + max(before.free_bytes - first.free_bytes - pooled, 0) // (1 + len(others))
