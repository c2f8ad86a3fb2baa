"""PyTorch: slow programs, their fixed versions and controls."""

import numpy as np
import torch
import torch.nn.functional as F
from _pairs import Body, Pair, Suite

suite = Suite(torch.cuda.synchronize, torch.cuda.profiler.start, torch.cuda.profiler.stop)
rng = np.random.default_rng(0)
torch.manual_seed(0)
torch.set_grad_enabled(False)
torch.set_num_threads(1)


def noise(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=dtype)


def weight(rows: int, columns: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return noise(rows, columns, dtype=dtype).mul_(rows**-0.5)


def capture(body: Body) -> torch.cuda.CUDAGraph:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            body()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        body()
    return graph


def refill_cache() -> None:
    """Undo empty_cache(), so that the other cases find their memory pooled."""
    blocks = [torch.empty(size, dtype=torch.uint8, device="cuda") for size in [2 << 30] + [1 << 19] * 128]
    blocks.clear()


@suite.pair("sync_in_loop")
def layerwise_wait() -> Pair:
    start = noise(2048, 2048, dtype=torch.float16)
    layers = [weight(2048, 2048, torch.float16) for _ in range(12)]

    def slow() -> None:
        stream = torch.cuda.current_stream()
        for _ in range(25):
            x = start
            for layer in layers:
                x = torch.tanh(x @ layer)
                stream.synchronize()  # here: layerwise_wait

    def fixed() -> None:
        for _ in range(25):
            x = start
            for layer in layers:
                x = torch.tanh(x @ layer)

    return Pair(slow, fixed)


@suite.pair("sync_in_loop")
def logged_ridge() -> Pair:
    gram, solution, target = weight(2048, 2048), noise(2048, 2048), noise(2048, 2048)
    settings = rng.random(300).tolist()

    def step(index: int) -> str:
        line = f"{index}: " + " ".join(f"{value:.4f}" for value in settings)
        solution.add_(target - gram @ solution, alpha=1e-4)
        return line

    def slow() -> list[str]:
        log = []
        for index in range(70):
            log.append(step(index))
            torch.cuda.synchronize()  # here: logged_ridge
        return log

    def fixed() -> list[str]:
        return [step(index) for index in range(70)]

    return Pair(slow, fixed)


@suite.pair("readback_in_loop")
def greedy_decoding() -> Pair:
    table, head = noise(32000, 2048, dtype=torch.float16), weight(2048, 32000, torch.float16)
    mixer = weight(2048, 2048, torch.float16)
    first = torch.zeros(1, dtype=torch.long, device="cuda")

    def next_token(token: torch.Tensor) -> torch.Tensor:
        return (F.silu(F.embedding(token, table) @ mixer) @ head).argmax(dim=1)

    def slow() -> list[int]:
        token, text = first, []
        for _ in range(180):
            token = next_token(token)
            text.append(int(token))  # here: greedy_decoding
        return text

    def fixed() -> list[int]:
        token, text = first, []
        for _ in range(180):
            token = next_token(token)
            text.append(token)
        return torch.cat(text).tolist()

    return Pair(slow, fixed)


@suite.pair("round_trip")
def kmeans_centres() -> Pair:
    points = noise(32768, 128)
    start = points[:256].clone()

    def update(centres: torch.Tensor) -> torch.Tensor:
        nearest = (points @ centres.T).argmax(dim=1)
        return F.normalize(torch.zeros_like(centres).index_add_(0, nearest, points), dim=1)

    def slow() -> torch.Tensor:
        centres = start
        for _ in range(100):
            centres = update(centres).cpu().to("cuda")  # here: kmeans_centres
        return centres

    def fixed() -> torch.Tensor:
        centres = start
        for _ in range(100):
            centres = update(centres)
        return centres

    return Pair(slow, fixed)


@suite.pair("pageable_copy")
def photo_batches() -> Pair:
    batches = [torch.from_numpy(rng.integers(0, 256, (64, 3, 224, 224), dtype=np.uint8)) for _ in range(24)]
    locked = [batch.pin_memory() for batch in batches]
    embedding = weight(768, 768)

    def embed(batch: torch.Tensor) -> torch.Tensor:
        return F.gelu((batch.float() / 255).view(-1, 768) @ embedding)

    def slow() -> None:
        for batch in batches:
            embed(batch.to("cuda"))  # here: photo_batches

    def fixed() -> None:
        for batch in locked:
            embed(batch.to("cuda", non_blocking=True))

    return Pair(slow, fixed)


@suite.pair("launch_bound")
def sinkhorn_scaling() -> Pair:
    kernel = noise(768, 768).abs_()
    rows, columns = torch.ones(768, device="cuda"), torch.ones(768, device="cuda")

    def solve() -> None:
        for _ in range(20):
            torch.reciprocal(kernel @ columns + 1e-6, out=rows)  # here: sinkhorn_scaling
            torch.reciprocal(rows @ kernel + 1e-6, out=columns)

    graph = capture(solve)

    def slow() -> None:
        for _ in range(15):
            solve()

    def fixed() -> None:
        for _ in range(15):
            graph.replay()

    return Pair(slow, fixed)


@suite.pair("host_bound")
def annealed_sampler() -> Pair:
    particles, drift = noise(1 << 22), noise(1 << 22)

    def step_size(index: int) -> float:
        kept = 1.0
        for level in range(2500):
            kept *= 1.0 - 1e-7 * (level + index)
        return 0.01 * kept

    sizes = [step_size(index) for index in range(160)]

    def move(size: float) -> None:
        particles.add_(torch.tanh(drift - particles), alpha=size)

    def slow() -> None:
        for index in range(160):
            size = step_size(index)  # here: annealed_sampler
            move(size)

    def fixed() -> None:
        for size in sizes:
            move(size)

    return Pair(slow, fixed)


@suite.decoy
def prefetched_batches() -> Body:
    source = torch.randn(2048, 1024).pin_memory()
    slots = [noise(2048, 1024) for _ in range(24)]
    layer, copier = weight(1024, 12288), torch.cuda.Stream()
    events = [torch.cuda.Event() for _ in slots]

    def body() -> None:
        for slot, event in zip(slots, events, strict=True):
            with torch.cuda.stream(copier):
                slot.copy_(source, non_blocking=True)
                event.record()
            torch.cuda.current_stream().wait_event(event)
            torch.relu_(slot @ layer)

    return body


@suite.decoy
def subspace_trace() -> Body:
    matrix, start = weight(4096, 4096), noise(4096, 1024)

    def body() -> list[float]:
        basis, history = start, []
        for _ in range(35):
            basis = matrix @ basis
            history.append(basis.norm())
            basis = basis / history[-1]
        return torch.stack(history).tolist()

    return body


# Last, so that no lasting allocation of another case is cut from the refilled cache.
@suite.pair("alloc_in_loop")
def attention_maps() -> Pair:
    queries, keys = noise(8, 4096, 64, dtype=torch.float16), noise(8, 64, 4096, dtype=torch.float16)

    def attend() -> torch.Tensor:
        return torch.softmax(queries @ keys, dim=-1) @ queries

    def slow() -> None:
        for _ in range(10):
            attend()
            torch.cuda.empty_cache()  # here: attention_maps

    def fixed() -> None:
        for _ in range(10):
            attend()

    return Pair(slow, fixed, before=torch.cuda.empty_cache, after=refill_cache)


if __name__ == "__main__":
    suite.run()
