"""CuPy: slow programs, their fixed versions and controls."""

import cupy as cp
import cupyx
import numpy as np
from _pairs import Body, Pair, Suite

suite = Suite(cp.cuda.runtime.deviceSynchronize, cp.cuda.profiler.start, cp.cuda.profiler.stop)
rng = np.random.default_rng(0)


def noise(*shape: int) -> cp.ndarray:
    return cp.asarray(rng.random(shape, dtype=np.float32))


def pinned(source: np.ndarray) -> np.ndarray:
    buffer = cupyx.empty_pinned(source.shape, source.dtype)
    buffer[...] = source
    return buffer


def capture(body: Body, stream: cp.cuda.Stream) -> cp.cuda.Graph:
    body()
    cp.cuda.runtime.deviceSynchronize()
    with stream:
        stream.begin_capture()
        try:
            body()
        finally:
            graph = stream.end_capture()
    return graph


diffuse = cp.ElementwiseKernel(
    "raw float32 u, int32 len",
    "float32 v",
    """
    int k = i, r = k / len, c = k % len;
    bool edge = r == 0 || c == 0 || r == len - 1 || c == len - 1;
    v = edge ? u[k] : 0.25f * (u[k - 1] + u[k + 1] + u[k - len] + u[k + len]);
    """,
    "diffuse",
)
pendulum = cp.ElementwiseKernel(
    "float32 start, int32 steps",
    "float32 angle",
    "float a = start, w = 0; for (int s = 0; s < steps; ++s) { w -= 0.01f * __sinf(a); a += 0.01f * w; } angle = a;",
    "pendulum",
)
axpy = cp.ElementwiseKernel("float32 a, float32 x", "float32 y", "y += a * x", "axpy")


@suite.pair("sync_in_loop")
def heat_plate() -> Pair:
    n = 3072
    fields = [noise(n, n), noise(n, n)]

    def slow() -> None:
        for step in range(300):
            diffuse(fields[step % 2], n, fields[1 - step % 2])
            cp.cuda.Device().synchronize()  # here: heat_plate

    def fixed() -> None:
        for step in range(300):
            diffuse(fields[step % 2], n, fields[1 - step % 2])

    return Pair(slow, fixed)


@suite.pair("sync_in_loop")
def twin_ensembles() -> Pair:
    lanes = [(cp.cuda.Stream(non_blocking=True), noise(8192)) for _ in range(2)]

    def slow() -> None:
        for _ in range(20):
            for stream, angles in lanes:
                with stream:
                    pendulum(angles, 25000, angles)
                stream.synchronize()  # here: twin_ensembles

    def fixed() -> None:
        for _ in range(20):
            for stream, angles in lanes:
                with stream:
                    pendulum(angles, 25000, angles)

    return Pair(slow, fixed)


@suite.pair("readback_in_loop")
def power_method() -> Pair:
    matrix, start = noise(6144, 6144), noise(6144)

    def slow() -> cp.ndarray:
        v = start
        for _ in range(200):
            w = matrix @ v
            scale = float(w.sum())  # here: power_method
            v = w / scale
        return v

    def fixed() -> cp.ndarray:
        v = start
        for _ in range(200):
            w = matrix @ v
            v = w / w.sum()
        return v

    return Pair(slow, fixed)


@suite.pair("round_trip")
def spectral_smoothing() -> Pair:
    image, response = noise(1024, 1024), noise(1024, 513)

    def smooth(x: cp.ndarray) -> cp.ndarray:
        return cp.fft.irfft2(cp.fft.rfft2(x) * response)

    def slow() -> cp.ndarray:
        x = image
        for _ in range(30):
            result = cp.asnumpy(smooth(x))  # here: spectral_smoothing
            x = cp.asarray(result)
        return x

    def fixed() -> cp.ndarray:
        x = image
        for _ in range(30):
            x = smooth(x)
        return x

    return Pair(slow, fixed)


@suite.pair("pageable_copy")
def detector_frames() -> Pair:
    frames = [rng.random((2048, 2048), dtype=np.float32) for _ in range(16)]
    locked = [pinned(frame) for frame in frames]
    frame, smooth, stack = noise(2048, 2048), noise(2048, 2048), noise(2048, 2048)
    stream = cp.cuda.Stream(non_blocking=True)

    def accumulate() -> None:
        diffuse(frame, 2048, smooth)
        axpy(0.0625, smooth, stack)

    def slow() -> None:
        with stream:
            for source in frames:
                frame.set(source)  # here: detector_frames
                accumulate()

    def fixed() -> None:
        with stream:
            for source in locked:
                frame.set(source, stream=stream)
                accumulate()

    return Pair(slow, fixed)


@suite.pair("alloc_in_loop")
def tidy_sweep() -> Pair:
    angles, mean = noise(1 << 23), noise(1 << 23)
    pool, kept = cp.cuda.MemoryPool(), cp.cuda.MemoryPool()

    def trial(index: int) -> None:
        final = pendulum(angles, 100 + index)
        axpy(0.025, final, mean)

    def slow() -> None:
        with cp.cuda.using_allocator(pool.malloc):
            for index in range(40):
                trial(index)
                pool.free_all_blocks()  # here: tidy_sweep

    def fixed() -> None:
        with cp.cuda.using_allocator(kept.malloc):
            for index in range(40):
                trial(index)

    return Pair(slow, fixed)


@suite.pair("launch_bound")
def spring_leapfrog() -> Pair:
    x, v, force = noise(20000), noise(20000), noise(20000)
    stream = cp.cuda.Stream(non_blocking=True)

    def step() -> None:
        for target, rate, source in ((x, 0.005, v), (v, -0.01, force), (x, 0.005, v)):
            pendulum(x, 1, force)  # here: spring_leapfrog
            axpy(rate, source, target)

    graph = capture(step, stream)

    def slow() -> None:
        with stream:
            for _ in range(400):
                step()

    def fixed() -> None:
        for _ in range(400):
            graph.launch(stream)

    return Pair(slow, fixed)


@suite.pair("host_bound")
def calibrated_gain() -> Pair:
    samples = rng.random((50, 60000))
    signal, total = noise(1 << 23), noise(1 << 23)
    response = cp.empty_like(signal)

    def gain(index: int) -> float:
        return float(np.median(np.log1p(samples[index])))

    gains = [gain(index) for index in range(50)]

    def apply(value: float) -> None:
        pendulum(signal, 80, response)
        axpy(value, response, total)

    def slow() -> None:
        for index in range(50):
            value = gain(index)  # here: calibrated_gain
            apply(value)

    def fixed() -> None:
        for value in gains:
            apply(value)

    return Pair(slow, fixed)


@suite.decoy
def final_energy() -> Body:
    angles = noise(1 << 22)

    def body() -> float:
        x = angles
        for _ in range(40):
            x = pendulum(x, 500)
        return float(x.sum())

    return body


@suite.decoy
def staged_streams() -> Body:
    first, second = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)
    start, results = noise(1 << 21), [noise(1 << 21) for _ in range(20)]
    events = [cp.cuda.Event(disable_timing=True) for _ in results]

    def body() -> None:
        for result, event in zip(results, events, strict=True):
            with first:
                pendulum(start, 1200, result)
            event.record(first)
            second.wait_event(event)
            with second:
                pendulum(result, 600, result)

    return body


if __name__ == "__main__":
    suite.run()
