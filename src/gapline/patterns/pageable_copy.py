"""Copies from or to ordinary host memory in a loop. They are slow, and the host waits for all work up to them.

One such copy is no finding: pinning its memory would cost about as much as it saved.

    batch.to("cuda")     →      pinned_batch.to("cuda", non_blocking=True)
"""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from gapline.base.prose import Text, say
from gapline.base.units import byte_size, duration, number
from gapline.matching import copies
from gapline.matching.loop import Loop
from gapline.matching.pattern import Advice, Match, Pattern, Switch, Unclaimed
from gapline.simulate.calls import Kind
from gapline.simulate.graph import Graph
from gapline.trace.arrays import Array, distinct, pick

_SHORTEST_COPY_NS = 1000
_BEFORE_WRITING = "Wait for the copy before you write to that memory again."
_BEFORE_READING = "before you read it."
_SAME_STREAM = ", where the stream is the one that the kernels run on."
_BANDWIDTHS = {
    "given": "as given",
    "trace": "as this trace's own pinned copies do",
    "assumed": "a guess from the GPU's generation, which `--pinned-gbps` sets",
}
PINNED_BATCHES = Switch(
    "`pin_memory=True`",
    "Make the `DataLoader` with `pin_memory=True`, and upload its batches with `non_blocking=True`.",
    """
force(torch.utils.data.DataLoader, "__init__", pin_memory=True)

def without_waiting(move):
    def moved(tensor, *arguments, **named):
        # In a forked worker CUDA does not count as initialized, and must not be asked.
        if tensor.is_cpu and torch.cuda.is_initialized() and tensor.is_pinned() and bool not in map(type, arguments):
            named["non_blocking"] = True
        return move(tensor, *arguments, **named)
    return moved

torch.Tensor.to, torch.Tensor.cuda = map(without_waiting, (torch.Tensor.to, torch.Tensor.cuda))
""",
)


def _has_a_loader(loop: Loop, match: Match) -> bool:
    return bool(loop.inside(r"torch/utils/data/dataloader\.py:")[1].any())


class PageableCopy(Pattern):
    name = "pageable_copy"
    title = "Copies through pageable memory"
    priority = 40
    gate_count = "pageable_copies"
    advice = (
        Advice(
            "Lightning moves each batch to the GPU. Make the `DataLoader` with `pin_memory=True`, and it no longer "
            "waits.",
            frames=r"lightning\w*/.*:(?:\w+\.)?move_data_to_device$",
            switch=PINNED_BATCHES,
        ),
        Advice(
            "JAX copies a NumPy argument to the GPU on every call, by way of a buffer of its own. Call "
            "`jax.device_put` once on data that does not change, and prepare new batches with it on another thread.",
            library="JAX",
        ),
        Advice(
            "`cp.asarray` first copies a plain NumPy array into a pinned buffer, on the host. Make the data in an "
            f"array from `cupyx.empty_pinned`, which is uploaded as it is. {_BEFORE_WRITING}",
            "staged",
        ),
        Advice("Make these small arrays once, before the loop, or pass plain numbers in their place.", "small", "CuPy"),
        Advice("Call `cuda.to_device()` on these small arrays once, or pass plain numbers instead.", "small", "Numba"),
        Advice(
            "`torch.tensor(..., device=...)` and `.to(device)` wait for the stream, however small the data. "
            "Make the tensor once, use `torch.full` or a plain number, or upload with `non_blocking=True`.",
            "small",
            "PyTorch",
        ),
        Advice(
            "Upload these values once, or pass them as kernel arguments. If they change, use `cudaMemcpyAsync` from "
            f"pinned memory. {_BEFORE_WRITING}",
            "small",
        ),
        Advice(
            "Allocate the host array once with `cupyx.empty_pinned`, and copy with `x.get(out=host, blocking=False)`. "
            f"Wait with `cp.cuda.get_current_stream().synchronize()` {_BEFORE_READING}",
            "download",
            "CuPy",
        ),
        Advice(
            "Allocate the host array once with `cuda.pinned_array`, and copy with `x.copy_to_host(host, "
            "stream=stream)`"
            f"{_SAME_STREAM} Wait with `stream.synchronize()` {_BEFORE_READING}",
            "download",
            "Numba",
        ),
        Advice(
            "Allocate the host tensor once with `pin_memory=True`, and copy with `host.copy_(x, non_blocking=True)`. "
            f"Wait with `torch.cuda.synchronize()` {_BEFORE_READING}",
            "download",
            "PyTorch",
        ),
        Advice(
            "Allocate the host buffer once with `cudaMallocHost`, and copy with `cudaMemcpyAsync`. Wait for an event "
            f"recorded after the copy {_BEFORE_READING}",
            "download",
        ),
        Advice(
            "Allocate the host array once with `cupyx.empty_pinned`, and copy with `x.set(host, stream)`"
            f"{_SAME_STREAM} {_BEFORE_WRITING}",
            library="CuPy",
        ),
        Advice(
            "Allocate the host array once with `cuda.pinned_array`, and give the copy a `stream=`"
            f"{_SAME_STREAM} {_BEFORE_WRITING}",
            library="Numba",
        ),
        Advice(
            "Make the `DataLoader` with `pin_memory=True`, and upload with `non_blocking=True`.",
            library="PyTorch",
            when=_has_a_loader,
            switch=PINNED_BATCHES,
        ),
        Advice(
            "Pin the host tensor, with `host = host.pin_memory()` once or a `DataLoader`'s `pin_memory=True`, and "
            f"upload with `non_blocking=True`. {_BEFORE_WRITING}",
            library="PyTorch",
        ),
        Advice(
            f"Allocate the host buffer once with `cudaMallocHost`, and copy with `cudaMemcpyAsync`. {_BEFORE_WRITING}"
        ),
    )
    assumes: ClassVar = {
        "": "pinned memory moves {} GB/s ({}), and the host need not wait for a copy",
        "staged": "the data need not be copied on the host before each upload",
        "small": "these values need not be made and uploaded each time",
    }

    def find(self, loop: Loop, left: Unclaimed) -> Iterator[Match]:
        calls, staging = loop.calls, copies.staging(loop)
        large, down = calls.bytes >= copies.SMALL_BYTES, calls.kind == Kind.DOWNLOAD
        # Copies in a row are a loop too, once there are more of one size than a program has arrays.
        in_a_row = large & (calls.bytes == pick(calls.bytes, calls.previous, 0))
        progress = loop.computes | (in_a_row & (np.cumsum(in_a_row) % 3 == 0))
        for rows in loop.sites(left.calls & calls.pageable & (large | ~down), down):
            if loop.repeats(rows, progress):
                waits = copies.own_waits(loop, rows, left.calls)
                if large[rows].any():
                    yield Match(rows, "download" if down[rows[0]] else "", waits)
                else:
                    yield Match(rows, "small", waits, copies.library_time(loop, distinct(rows, waits)))
        for rows in loop.sites(left.calls & (staging > 0)):
            if loop.repeats(rows, progress):
                own = np.isin(np.arange(len(calls)), rows)
                yield Match(
                    rows, "staged", cpu=np.maximum(loop.cpu_share(staging * own), copies.waiting_time(loop, rows))
                )

    def fix(self, graph: Graph, match: Match, loop: Loop) -> None:
        calls, rows = loop.calls, match.calls[loop.calls.pageable[match.calls]]
        if match.form == "small":
            copies.remove(graph, match.every)
            return
        rate = np.where(calls.kind[rows] == Kind.UPLOAD, loop.pinned.upload, loop.pinned.download)
        graph.duration[rows] = np.minimum(graph.duration[rows], _SHORTEST_COPY_NS + calls.bytes[rows] / rate * 1e9)
        graph.unblock(rows)
        copies.remove(graph, match.extras)

    def blame(self, match: Match, loop: Loop) -> tuple[Array, Array]:
        return copies.blame(loop, match.calls, match.every)

    def describe(self, match: Match, loop: Loop) -> Text:
        size = loop.mean(match.calls, loop.calls.bytes)
        spent = loop.mean(match.every, loop.spent) + loop.mean(slice(None), match.cpu * loop.graph.cpu)
        way = "downloads" if match.form == "download" else "uploads"
        return say(
            "The host {} {}, {} in all, and is held for {}.",
            way,
            loop.times(match.calls),
            byte_size(size),
            duration(spent),
        )

    def assumption(self, match: Match, loop: Loop) -> Text:
        rate = loop.pinned.download if match.form == "download" else loop.pinned.upload
        assumed = self.assumes.get(match.form, self.assumes[""])
        return say(f"The saving assumes that {assumed}.", number(rate / 1e9), say(_BANDWIDTHS[loop.pinned.source]))


PATTERN = PageableCopy()
