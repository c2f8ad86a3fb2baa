"""The same data goes to the GPU and comes back in every iteration, with the host waiting for it.

for _ in range(n):                          x = cp.asarray(x)
    x = f(cp.asarray(x)).get()      →       for _ in range(n):
                                                x = f(x)
"""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from gapline.base.prose import Text, say
from gapline.base.units import byte_size, duration
from gapline.matching import copies
from gapline.matching.loop import Loop
from gapline.matching.pattern import Advice, Match, Pattern, Unclaimed
from gapline.simulate.calls import Kind
from gapline.simulate.graph import Graph
from gapline.trace.arrays import Array, distinct, groups

_SMALLEST_BYTES = 256  # a flag that is read and reset is a readback


class RoundTrip(Pattern):
    name = "round_trip"
    title = "A round trip through the host"
    priority = 20
    gate_count = "downloads"
    advice = (
        Advice("Keep the data in a CuPy array between steps, in place of `.get()` and `cp.asarray()`.", library="CuPy"),
        Advice(
            "Numba copies a NumPy argument to the GPU and back on every launch. Call `cuda.to_device()` once "
            "before the loop, and `copy_to_host()` once after it.",
            library="Numba",
        ),
        Advice(
            "Keep the tensor on the GPU between steps, in place of `.cpu()` or `.numpy()` and `.cuda()`.",
            library="PyTorch",
        ),
        Advice("Keep the data in a JAX array between steps, and use `jax.numpy` on it, not NumPy.", library="JAX"),
        Advice("Upload once before the loop and download once after it, and do any step in between in a kernel."),
    )
    assumes: ClassVar = {
        "": "the same data goes back and forth, and can stay on the GPU. If each copy is of new data, pin the buffers "
        "and copy asynchronously instead, which saves less"
    }

    def find(self, loop: Loop, left: Unclaimed) -> Iterator[Match]:
        calls, download = loop.calls, copies.blocking_downloads(loop)
        both_ways = ((calls.kind == Kind.UPLOAD) | download) & left.calls & (calls.bytes >= _SMALLEST_BYTES)
        sizes = groups(np.flatnonzero(both_ways), calls.bytes)
        if trips := [rows for rows in sizes if _go_back_and_forth(loop, rows, download[rows])]:
            rows = distinct(*trips)
            downs = rows[download[rows]]
            returns = downs[np.append(True, np.diff(np.cumsum(loop.computes)[downs]) > 0)]
            every = distinct(rows, copies.own_waits(loop, rows, left.calls), _buffers(loop, rows, left))
            yield Match(returns, "", np.setdiff1d(every, returns), copies.library_time(loop, every))

    def fix(self, graph: Graph, match: Match, loop: Loop) -> None:
        copies.remove(graph, match.every)

    def describe(self, match: Match, loop: Loop) -> Text:
        spent = loop.mean(match.every, loop.spent + match.cpu * loop.graph.cpu)
        size = byte_size(loop.mean(match.every, loop.calls.bytes))
        return say("Data goes to the GPU and back {}: {} in {}.", loop.times(match.calls), size, duration(spent))


def _go_back_and_forth(loop: Loop, rows: Array, down: Array) -> bool:
    ups, downs = rows[~down], rows[down]
    if np.count_nonzero(np.diff(down)) < 2 * loop.fewest - 1 or not loop.repeats(downs):
        return False
    # New inputs show as more going up than coming down: far more, or with time in between for the host to make them.
    staging = copies.staging(loop)
    making = (loop.graph.cpu - staging)[downs[0] : ups[-1] + 1].sum()
    made = making > (loop.calls.end - loop.calls.start + staging)[ups].sum() + len(downs) * copies.SAME_CALL_NS
    return len(ups) <= (1.5 if made else 4) * len(downs)


def _buffers(loop: Loop, transfers: Array, left: Unclaimed) -> Array:
    """The allocations, frees and waits that lie among the copies, with no kernel in between."""
    calls, line = loop.calls, loop.origins.line
    since = np.cumsum(loop.computes)
    theirs = calls.are(Kind.ALLOC, Kind.FREE) | ((calls.kind == Kind.WAIT) & np.isin(line, line[transfers]))
    return np.flatnonzero(theirs & left.calls & np.isin(since, since[transfers]))


PATTERN = RoundTrip()
