"""A thread's values do not stay in registers, and go through local memory, which is as slow as global.

@cuda.jit(max_registers=24)        →        @cuda.jit
"""

from collections.abc import Iterator
from typing import ClassVar

from gapline.base.prose import Text, say
from gapline.base.units import byte_size
from gapline.edits.model import Edit
from gapline.kernels.editing.reshape import reshape
from gapline.kernels.editing.uncap import lift_register_cap
from gapline.kernels.mistakes import Mistake
from gapline.patterns.shared.in_kernel import InKernelPattern, written_in
from gapline.patterns.shared.pattern import Advice

_ARRAY = "An array stays in registers only if every index is known when it is compiled. "
_CAPPED = "Let it have the registers that it needs: "


class RegisterSpills(InKernelPattern):
    name = "register_spills"
    title = "Registers spilled to local memory"
    advice = (
        Advice(
            _ARRAY
            + "Give its loops constant bounds, as in `for k in range(8)`, or keep it in `cuda.shared.array`, with a "
            "column for each thread.",
            "array",
            when=written_in("numba"),
        ),
        Advice(
            _ARRAY
            + "Give its loops constant bounds and `#pragma unroll`, or keep it in `__shared__` memory, with a column "
            "for each thread.",
            "array",
        ),
        Advice(
            "Give each thread less of the tile: raise `num_warps`, or lower the block size, as in `kernel[grid](…, "
            "num_warps=16)`. Leave out any `maxnreg`.",
            when=written_in("triton"),
        ),
        Advice(_CAPPED + "`@cuda.jit` with no `max_registers` or `launch_bounds`.", "capped", when=written_in("numba")),
        Advice(
            _CAPPED + "leave out `--maxrregcount`, and ask `__launch_bounds__(256)` for no number of blocks.", "capped"
        ),
        Advice(
            "It holds more values at once than a thread has registers. Give each thread a smaller part of the work, "
            "or unroll less."
        ),
    )
    assumes: ClassVar = {"": "it then fits its registers, and enough warps still fit a multiprocessor"}

    def explain(self, mistake: Mistake) -> Text:
        kernel = mistake.kernel
        if mistake.form == "array":
            return say("Each thread has an array in local memory, which goes through the caches as global memory does.")
        return say(
            "Each thread {} {} registers, and keeps {} more in local memory.",
            "is held to" if mistake.form == "capped" else "has",
            kernel.registers,
            byte_size(kernel.local_bytes),
        )

    def edits_for(self, mistake: Mistake) -> Iterator[Edit]:
        yield from lift_register_cap(mistake) if mistake.form == "capped" else ()
        yield from reshape(mistake)


PATTERN = RegisterSpills()
