"""Many threads update a few addresses atomically, and so take turns.

atomicAdd(total, x)        →        x is summed over the warp with shuffles, and one thread adds that
"""

from collections.abc import Iterator
from typing import ClassVar

from gapline.base.prose import Text, say
from gapline.base.units import number, plural
from gapline.edits.model import Edit
from gapline.kernels.editing.reduce import reduce_first
from gapline.kernels.mistakes import Mistake
from gapline.patterns.shared.in_kernel import InKernelPattern, array_name, written_in
from gapline.patterns.shared.pattern import Advice

_BINS = "Let each block take many elements and keep bins of its own, and add those to the array once: "
_WARPS = "Let each thread take many elements, so that there are fewer warps and each adds once: "
_THREADS = "Combine a warp's values first, and let its first thread update the array: "


class AtomicContention(InKernelPattern):
    name = "atomic_contention"
    title = "Atomics that contend for an address"
    advice = (
        Advice(
            "Count each tile first, as with `tl.histogram(values, BINS)`, and add that to the array.",
            "bins",
            when=written_in("triton"),
        ),
        Advice(
            "Combine the tile first, and update the array once: `tl.atomic_add(total, tl.sum(x, 0))`.",
            when=written_in("triton"),
        ),
        Advice(
            "Leave it to CuPy's own reductions, such as `cp.sum`, `cp.bincount` or a `cp.ReductionKernel`.",
            when=written_in("elementwise"),
        ),
        Advice(
            _BINS
            + "`own = cuda.shared.array(BINS, int32)`, with `cuda.atomic.add(own, at, 1)` in a loop over the grid.",
            "bins",
            when=written_in("numba"),
        ),
        Advice(_BINS + "`__shared__ int own[BINS]`, with `atomicAdd(&own[at], 1)` in a loop over the grid.", "bins"),
        Advice(
            _WARPS + "`for i in range(cuda.grid(1), n, cuda.gridsize(1))`, with a few blocks for each multiprocessor.",
            "warps",
            when=written_in("numba"),
        ),
        Advice(
            _WARPS
            + "`for (int i = first; i < n; i += gridDim.x * blockDim.x)`, with a few blocks for each multiprocessor.",
            "warps",
        ),
        Advice(
            _THREADS
            + "`for offset in (16, 8, 4, 2, 1): x += cuda.shfl_down_sync(0xFFFFFFFF, x, offset)`. Threads past the "
            "end must take part, with 0.",
            when=written_in("numba"),
        ),
        Advice(
            _THREADS
            + "`for (int offset = 16; offset; offset /= 2) x += __shfl_down_sync(~0u, x, offset);`. Threads past the "
            "end must take part, with 0."
        ),
    )
    assumes: ClassVar = {
        "": "the order of the updates does not matter, and nothing uses the old value that each returns"
    }

    def explain(self, mistake: Mistake) -> Text:
        access = mistake.accesses[0]
        return say(
            "Its threads make {} atomic updates of {}{} in {}.",
            f"perhaps {number(access.updates)}" if access.guessed else f"{round(access.updates):,}",
            "at most " * access.by_data,
            plural(round(access.targets), "address", "addresses"),
            array_name(access),
        )

    def edits_for(self, mistake: Mistake) -> Iterator[Edit]:
        return reduce_first(mistake)


PATTERN = AtomicContention()
