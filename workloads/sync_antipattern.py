"""Ways to leave a GPU idle, each beside its fix, and controls that only look slow.

A launch returns at once: the host queues work and runs ahead while the GPU catches up. Each anti-pattern here
breaks that, so that the two take turns. Most variants add an array to a running total, over and over.
"""

import math
import warnings
from collections.abc import Callable
from typing import Any

import _optional  # noqa: F401
import cupy as cp
import cupyx
import numpy as np
from numba import cuda

from gapline import Workload

Array = Any
Run = Callable[[], Any]

STEPS = 120
SMALL = 1024
SHARES = [1 / 16384] * 16384

warnings.filterwarnings("ignore", ".*(Host array used|Grid size)")

add_repeatedly = cp.ElementwiseKernel(
    "float32 x, int32 times",
    "float32 total",
    "float sum = total; for (int k = 0; k < times; k++) sum += x; total = sum",
    "add_repeatedly",
)


@cuda.jit
def numba_add(x: Array, times: int, total: Array) -> None:
    i = cuda.grid(1)
    if i < total.size:
        value, term = total[i], x[i]
        for _ in range(times):
            value += term
        total[i] = value


@cuda.jit
def numba_double(values: Array) -> None:
    i = cuda.grid(1)
    if i < values.size:
        values[i] += values[i]


def inputs(rng: np.random.Generator, n: int = 1 << 23) -> dict[str, Array]:
    x = rng.integers(0, 128, n).astype(np.float32) / 128  # every total is then exact in float32
    return {"x": x, "out": np.empty_like(x)}


def times(count: int) -> Callable[[Array], Array]:
    return lambda x: count * x


def blocks(values: Array) -> int:
    return -(-values.size // 256)


def pinned_copy(x: Array) -> Array:
    return x.get(out=cupyx.empty_pinned(x.shape, x.dtype))


workload = Workload(inputs, times(STEPS))


@workload.variant("antipattern")
def sync_each(x: Array, out: Array) -> None:
    """Waits after every launch, so the GPU has nothing queued while the host prepares the next one."""
    out.fill(0)
    for _ in range(STEPS):
        out += x
        cp.cuda.Device().synchronize()


@workload.variant("fixed", fixes=sync_each)
def sync_once(x: Array, out: Array) -> None:
    """A stream runs its work in order, so the loop needs no wait."""
    out.fill(0)
    for _ in range(STEPS):
        out += x


@workload.variant("antipattern", reference=times(60 * 256))
def host_work_sync_each(x: Array, out: Array) -> None:
    """The host has work of its own in each step. The wait stops it from doing that work while the kernel runs."""
    out.fill(0)
    for _ in range(60):
        repeats = round(256 * math.fsum(SHARES))
        add_repeatedly(x, repeats, out)
        cp.cuda.Device().synchronize()


@workload.variant("fixed", fixes=host_work_sync_each)
def host_work_sync_once(x: Array, out: Array) -> None:
    """Host and GPU work side by side, and a step takes as long as the slower of them."""
    out.fill(0)
    for _ in range(60):
        repeats = round(256 * math.fsum(SHARES))
        add_repeatedly(x, repeats, out)


@workload.variant("antipattern", reference=lambda x: x.sum() * sum(range(1, 61)))
def readback_each(x: Array, out: Array) -> float:
    """`float()` looks free, but it copies a number to the host, and so waits for everything queued before it."""
    out.fill(0)
    logged = 0.0
    for _ in range(60):
        out += x
        logged += float(out.sum())
    return logged


@workload.variant("fixed", fixes=readback_each)
def readback_once(x: Array, out: Array) -> float:
    """Keeps the number on the GPU, and reads it after the loop."""
    out.fill(0)
    logged = cp.zeros((), cp.float32)
    for _ in range(60):
        out += x
        logged += out.sum()
    return float(logged)


@workload.variant("antipattern", reference=lambda x: sum(x[x > step / 256].sum() for step in range(24)))
def boolean_mask(x: Array) -> Array:
    """The size of `x[mask]` depends on the data, so CuPy counts the mask and waits for the count."""
    total = cp.zeros((), cp.float32)
    for step in range(24):
        chosen = x[x > step / 256]
        total += chosen.sum()
    return total


@workload.variant("fixed", fixes=boolean_mask)
def where_mask(x: Array) -> Array:
    """`where` keeps the shape, so nothing is counted and nothing waits."""
    total = cp.zeros((), cp.float32)
    for step in range(24):
        chosen = cp.where(x > step / 256, x, 0)
        total += chosen.sum()
    return total


def upload_and_add(source: Array, out: Array) -> Run:
    batch = cp.empty_like(out)

    def run() -> None:
        out.fill(0)
        for _ in range(5):
            batch.set(source, stream=cp.cuda.get_current_stream())
            cp.add(out, batch, out=out)

    return run


@workload.variant("antipattern", reference=times(5))
def pageable_upload(x: Array, out: Array) -> Run:
    """The GPU cannot read ordinary host memory. The driver copies it through a staging buffer while the host waits."""
    return upload_and_add(x.get(), out)


@workload.variant("fixed", fixes=pageable_upload)
def pinned_upload(x: Array, out: Array) -> Run:
    """From pinned memory the copy runs at the speed of the bus, and the call returns at once."""
    return upload_and_add(pinned_copy(x), out)


@workload.variant("antipattern", reference=times(2 * 30))
def malloc_each(x: Array, out: Array) -> None:
    """With no memory pool, each temporary array is a `cudaMalloc` and a `cudaFree`, which waits for the whole GPU."""
    out.fill(0)
    with cp.cuda.using_allocator(None):
        for _ in range(30):
            out += 2 * x


@workload.variant("fixed", fixes=malloc_each)
def memory_pool(x: Array, out: Array) -> None:
    """CuPy's pool hands the same block out again, with no call to the driver."""
    out.fill(0)
    for _ in range(30):
        out += 2 * x


@workload.variant("antipattern", reference=lambda x: 2**20 * x[: 1 << 19])
def numba_host_array(x: Array) -> Run:
    """Given a NumPy array, Numba copies it to the GPU and back on every launch."""
    start = x[: 1 << 19].get()
    values = np.empty_like(start)

    def run() -> Array:
        values[:] = start
        for _ in range(20):
            numba_double[blocks(values), 256](values)
        return values

    return run


@workload.variant("fixed", fixes=numba_host_array)
def numba_device_array(x: Array) -> Run:
    """A device array stays on the GPU between launches."""
    start = cuda.as_cuda_array(x[: 1 << 19])
    values = cuda.device_array_like(start)

    def run() -> Array:
        values.copy_to_device(start)
        for _ in range(20):
            numba_double[blocks(values), 256](values)
        return values

    return run


@workload.variant("antipattern", reference=times(30 * 96))
def numba_cupy_argument(x: Array, out: Array) -> None:
    """When Numba wraps a CuPy array it waits for that array's stream, to be safe."""
    out.fill(0)
    for _ in range(30):
        numba_add[blocks(out), 256](cuda.as_cuda_array(x), 96, cuda.as_cuda_array(out))


@workload.variant("fixed", fixes=numba_cupy_argument)
def numba_cupy_no_sync(x: Array, out: Array) -> None:
    """Both libraries use the default stream here, which keeps the order without a wait."""
    out.fill(0)
    for _ in range(30):
        numba_add[blocks(out), 256](cuda.as_cuda_array(x, sync=False), 96, cuda.as_cuda_array(out, sync=False))


def pipeline(x: Array, out: Array, wait: bool) -> Run:
    source, batches = pinned_copy(x), [cp.empty_like(x), cp.empty_like(x)]
    copying, computing = cp.cuda.Stream(), cp.cuda.Stream()
    filled, used = ([cp.cuda.Event(disable_timing=True) for _ in batches] for _ in range(2))

    def run() -> None:
        out.fill(0)
        with computing:
            for step in range(12):
                slot = step % 2
                copying.wait_event(used[slot])
                batches[slot].set(source, stream=copying)
                copying.record(filled[slot])
                computing.wait_event(filled[slot])
                add_repeatedly(batches[slot], 2048, out)
                computing.record(used[slot])
                if wait:
                    computing.synchronize()

    return run


@workload.variant("antipattern", reference=times(12 * 2048))
def pipeline_sync_each(x: Array, out: Array) -> Run:
    """One stream uploads, another computes. The GPU is nearly always busy, yet the wait stops them overlapping."""
    return pipeline(x, out, wait=True)


@workload.variant("fixed", fixes=pipeline_sync_each)
def pipeline_overlapped(x: Array, out: Array) -> Run:
    """Events alone keep the order, so the next batch arrives while this one is in use."""
    return pipeline(x, out, wait=False)


def add_small(x: Array, total: Array) -> Array:
    total.fill(0)
    for _ in range(300):
        total += x
    return total


@workload.variant("antipattern", reference=lambda x: 300 * x[:SMALL])
def tiny_launches(x: Array, out: Array) -> Array:
    """Each kernel is over long before the host has launched the next."""
    return add_small(x[:SMALL], out[:SMALL])


@workload.variant("fixed", fixes=tiny_launches)
def tiny_graph(x: Array, out: Array) -> Run:
    """A CUDA graph records the launches once, and runs them all with one call."""
    total = add_small(x[:SMALL], out[:SMALL])
    with cp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        add_small(x[:SMALL], total)
        graph = stream.end_capture()

    def run() -> Array:
        graph.launch()
        return total

    return run


def slow_schedule() -> int:
    return round(64 * math.fsum(SHARES * 8))


@workload.variant("antipattern", reference=times(8 * 512))
def slow_host(x: Array, out: Array) -> None:
    """Nothing waits, but the host takes far longer to choose each step than the GPU takes to run it."""
    out.fill(0)
    for _ in range(8):
        add_repeatedly(x, slow_schedule(), out)


@workload.variant("fixed", fixes=slow_host)
def host_prepared(x: Array, out: Array) -> Run:
    """The host's work is done once, beforehand."""
    repeats = slow_schedule()

    def run() -> None:
        out.fill(0)
        for _ in range(8):
            add_repeatedly(x, repeats, out)

    return run


@workload.variant("fixed", reference=times(4 * 8192))
def one_long_wait(x: Array, out: Array) -> None:
    """The host spends nearly all of its time in one wait. The GPU is busy throughout, so nothing is lost."""
    out.fill(0)
    for _ in range(4):
        add_repeatedly(x, 8192, out)
    cp.cuda.Device().synchronize()


@workload.variant("fixed", reference=times(4 * 16384))
def sync_long_kernels(x: Array, out: Array) -> None:
    """A wait after every launch, but the kernels are so long that the pauses between them hardly count."""
    out.fill(0)
    for _ in range(4):
        add_repeatedly(x, 16384, out)
        cp.cuda.Device().synchronize()


@workload.variant("fixed", reference=lambda x: (30 * x, np.full(SMALL, 2.0**22)))
def sync_hidden(x: Array, out: Array) -> Run:
    """One stream waits after every launch, but a long kernel on another stream sets the time."""
    long_job, short_jobs = cp.cuda.Stream(), cp.cuda.Stream()
    ones, counted = cp.ones(SMALL, cp.float32), cp.empty(SMALL, cp.float32)

    def run() -> tuple[Array, Array]:
        out.fill(0)
        counted.fill(0)
        with long_job:
            add_repeatedly(ones, 1 << 22, counted)
        with short_jobs:
            for _ in range(30):
                cp.add(out, x, out=out)
                short_jobs.synchronize()
        return out, counted

    return run


@workload.variant("fixed", reference=lambda x: (100_000 + 1200) * x[: x.size // 4])
def queue_full(x: Array, out: Array) -> Array:
    """The host gets so far ahead that the launch queue fills, and launches turn slow. The GPU never stops."""
    out.fill(0)
    add_repeatedly(x, 100_000, out)
    terms, total = x[: x.size // 4], out[: x.size // 4]
    for _ in range(1200):
        total += terms
    return total


if __name__ == "__main__":
    workload.main()
