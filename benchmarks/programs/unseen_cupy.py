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


gravity = cp.ElementwiseKernel(
    "raw float32 x, int32 len",
    "float32 pull",
    """
    float me = x[i], sum = 0;
    for (int j = 0; j < len; ++j) { float d = x[j] - me, r = rsqrtf(d * d + 0.01f); sum += d * r * r * r; }
    pull = sum / len;
    """,
    "gravity",
)
logistic = cp.ElementwiseKernel(
    "float32 seed, float32 rate, int32 steps",
    "float32 state",
    "float p = seed; for (int s = 0; s < steps; ++s) p = rate * p * (1.0f - p); state = p;",
    "logistic",
)
blend = cp.ElementwiseKernel("float32 x, float32 share", "float32 y", "y += share * (x - y)", "blend")
fir = cp.ElementwiseKernel(
    "raw float32 x, raw float32 taps, int32 width, int32 len",
    "float32 y",
    "float s = 0; for (int j = 0; j < width; ++j) s += taps[j] * x[(i + j) & (len - 1)]; y = s;",
    "fir",
)


@suite.pair("sync_in_loop")
def population_steps() -> Pair:
    state, mean = noise(1 << 21), noise(1 << 21)
    done = cp.cuda.Event(disable_timing=True)

    def step() -> None:
        logistic(state, 3.7, 300, state)
        blend(state, 0.01, mean)

    def slow() -> None:
        for _ in range(350):
            step()
            done.record()
            done.synchronize()  # here: population_steps

    def fixed() -> None:
        for _ in range(350):
            step()

    return Pair(slow, fixed)


@suite.pair("readback_in_loop")
def extinction_watch() -> Pair:
    state = noise(1 << 22)

    def slow() -> int:
        alarms = 0
        for _ in range(160):
            logistic(state, 3.9, 400, state)
            if state.min() < 0.05:  # here: extinction_watch
                alarms += 1
        return alarms

    def fixed() -> int:
        flags = []
        for _ in range(160):
            logistic(state, 3.9, 400, state)
            flags.append(state.min() < 0.05)
        return int(cp.stack(flags).get().sum())

    return Pair(slow, fixed)


@suite.pair("round_trip")
def star_cluster() -> Pair:
    n = 1 << 20
    positions, pull = noise(n), noise(n)
    saved = np.empty(n, np.float32)

    def step() -> None:
        gravity(positions, 2048, pull)
        blend(pull, 0.001, positions)

    def slow() -> None:
        for _ in range(18):
            step()
            positions.get(out=saved)  # here: star_cluster
            positions.set(saved)

    def fixed() -> None:
        for _ in range(18):
            step()

    return Pair(slow, fixed)


@suite.pair("pageable_copy")
def bifurcation_export() -> Pair:
    n = 1 << 21
    seeds, state = noise(n), noise(n)
    rates = np.linspace(3.0, 3.99, 28).tolist()
    table = np.ones((len(rates), n), np.float32)
    locked = pinned(table)
    stream = cp.cuda.Stream(non_blocking=True)

    def slow() -> None:
        with stream:
            for row, rate in enumerate(rates):
                logistic(seeds, rate, 2000, state)
                state.get(out=table[row])  # here: bifurcation_export

    def fixed() -> None:
        with stream:
            for row, rate in enumerate(rates):
                logistic(seeds, rate, 2000, state)
                state.get(stream=stream, out=locked[row], blocking=False)

    return Pair(slow, fixed)


@suite.pair("pageable_copy")
def audio_taps() -> Pair:
    n = 1 << 21
    window = (np.hanning(16) / 7.5).astype(np.float32)
    clips, filtered = [noise(n) for _ in range(4)], noise(n)
    resident = cp.asarray(window)

    def slow() -> None:
        for index in range(400):
            taps = cp.empty(16, cp.float32)
            taps.set(window)  # here: audio_taps
            fir(clips[index % 4], taps, 16, n, filtered)

    def fixed() -> None:
        for index in range(400):
            fir(clips[index % 4], resident, 16, n, filtered)

    return Pair(slow, fixed)


@suite.pair("alloc_in_loop")
def unpooled_scratch() -> Pair:
    n = 1 << 22
    seeds, mean, kept = noise(n), noise(n), noise(n)

    def sample(scratch: cp.ndarray) -> None:
        logistic(seeds, 3.8, 800, scratch)
        blend(scratch, 0.02, mean)

    def slow() -> None:
        with cp.cuda.using_allocator(lambda size: cp.cuda.MemoryPointer(cp.cuda.Memory(size), 0)):
            for _ in range(50):
                sample(cp.empty(n, cp.float32))  # here: unpooled_scratch

    def fixed() -> None:
        for _ in range(50):
            sample(kept)

    return Pair(slow, fixed)


@suite.pair("launch_bound")
def patch_migration() -> Pair:
    patches = [noise(1 << 19) for _ in range(12)]
    stream = cp.cuda.Stream(non_blocking=True)

    def season() -> None:
        for index, patch in enumerate(patches):
            logistic(patch, 3.6, 60, patch)  # here: patch_migration
            blend(patches[index - 1], 0.1, patch)

    graph = capture(season, stream)

    def slow() -> None:
        with stream:
            for _ in range(60):
                season()

    def fixed() -> None:
        for _ in range(60):
            graph.launch(stream)

    return Pair(slow, fixed)


@suite.pair("host_bound")
def survey_rates() -> Pair:
    logs = [",".join(f"{value:.5f}" for value in rng.uniform(3.2, 3.9, 14000)) for _ in range(24)]
    seeds, state = noise(1 << 22), noise(1 << 22)

    def mean_rate(text: str) -> float:
        values = [float(field) for field in text.split(",")]
        return sum(values) / len(values)

    rates = [mean_rate(text) for text in logs]

    def slow() -> None:
        for text in logs:
            rate = mean_rate(text)  # here: survey_rates
            logistic(seeds, rate, 1500, state)

    def fixed() -> None:
        for rate in rates:
            logistic(seeds, rate, 1500, state)

    return Pair(slow, fixed)


@suite.decoy
def progress_marks() -> Body:
    positions, pull = noise(1 << 20), noise(1 << 20)

    def body() -> None:
        for step in range(36):
            gravity(positions, 2048, pull)
            blend(pull, 0.001, positions)
            if step % 12 == 11:
                cp.cuda.get_current_stream().synchronize()

    return body


@suite.decoy
def single_upload() -> Body:
    seeds = rng.random(1 << 21, dtype=np.float32)

    def body() -> cp.ndarray:
        state = cp.empty(seeds.shape, cp.float32)
        state.set(seeds)
        for _ in range(60):
            state = logistic(state, 3.9, 5000)
        return state

    return body


if __name__ == "__main__":
    suite.run()
