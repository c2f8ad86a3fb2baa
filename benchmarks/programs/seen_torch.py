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
def served_batches() -> Pair:
    batches, first, second = noise(8, 512, 1024), weight(1024, 1024), weight(1024, 256)

    def slow() -> None:
        for index in range(250):
            torch.relu(batches[index % 8] @ first) @ second
            torch.cuda.synchronize()  # here: served_batches

    def fixed() -> None:
        for index in range(250):
            torch.relu(batches[index % 8] @ first) @ second

    return Pair(slow, fixed)


@suite.pair("readback_in_loop")
def validation_loss() -> Pair:
    batches, head = list(noise(8, 1024, 1024)), weight(1024, 1000)
    labels = torch.randint(1000, (1024,), device="cuda")

    def slow() -> float:
        total = 0.0
        for index in range(200):
            total += F.cross_entropy(batches[index % 8] @ head, labels).item()  # here: validation_loss
        return total

    def fixed() -> float:
        total = torch.zeros((), device="cuda")
        for index in range(200):
            total += F.cross_entropy(batches[index % 8] @ head, labels)
        return total.item()

    return Pair(slow, fixed)


@suite.pair("readback_in_loop")
def masked_error() -> Pair:
    features, model, depth = noise(1024, 1024), weight(1024, 1024), noise(1024, 1024)
    valid = depth > 0
    indices = valid.flatten().nonzero().flatten()

    def slow() -> torch.Tensor:
        errors = []
        for _ in range(120):
            error = (features @ model - depth).abs()
            errors.append(error[valid].mean())  # here: masked_error
        return torch.stack(errors)

    def fixed() -> torch.Tensor:
        errors = []
        for _ in range(120):
            error = (features @ model - depth).abs()
            errors.append(error.take(indices).mean())
        return torch.stack(errors)

    return Pair(slow, fixed)


@suite.pair("round_trip")
def reservoir_state() -> Pair:
    start, recurrent = noise(256, 2048), weight(2048, 2048)

    def slow() -> torch.Tensor:
        state = start
        for _ in range(60):
            saved = torch.tanh(state @ recurrent).cpu().numpy()  # here: reservoir_state
            state = torch.from_numpy(saved).cuda()
        return state

    def fixed() -> torch.Tensor:
        state = start
        for _ in range(60):
            state = torch.tanh(state @ recurrent)
        return state

    return Pair(slow, fixed)


@suite.pair("pageable_copy")
def colour_constants() -> Pair:
    images = noise(16, 3, 224, 224)
    mean, spread = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    resident = torch.tensor([mean, spread], device="cuda")

    def prepare(stats: torch.Tensor) -> torch.Tensor:
        return F.avg_pool2d((images - stats[0].view(3, 1, 1)) / stats[1].view(3, 1, 1), 2)

    def slow() -> None:
        for _ in range(250):
            prepare(torch.tensor([mean, spread], device="cuda"))  # here: colour_constants

    def fixed() -> None:
        for _ in range(250):
            prepare(resident)

    return Pair(slow, fixed)


@suite.pair("launch_bound")
def gated_cell() -> Pair:
    hidden, inputs = noise(16, 256), noise(16, 256)
    gate_weight, state_weight = weight(256, 256), weight(256, 256)

    def step() -> None:
        gate = torch.sigmoid(hidden @ gate_weight + inputs)  # here: gated_cell
        hidden.lerp_(torch.tanh(hidden @ state_weight + inputs), gate)

    graph = capture(step)

    def slow() -> None:
        for _ in range(300):
            step()

    def fixed() -> None:
        for _ in range(300):
            graph.replay()

    return Pair(slow, fixed)


@suite.pair("host_bound")
def bucketed_requests() -> Pair:
    words = [f"Word{index}" for index in rng.integers(0, 900, 20000)]
    documents = [" ".join(words[start : start + 9000]) for start in range(0, 8000, 200)]
    tokens, layer = noise(1024, 2048), weight(2048, 2048)

    def length(text: str) -> int:
        return min(1024, len({word.lower() for word in text.split()}))

    lengths = [length(text) for text in documents]

    def slow() -> None:
        for text in documents:
            rows = length(text)  # here: bucketed_requests
            F.gelu(tokens[:rows] @ layer)

    def fixed() -> None:
        for rows in lengths:
            F.gelu(tokens[:rows] @ layer)

    return Pair(slow, fixed)


@suite.decoy
def deep_temporaries() -> Body:
    start, layer = noise(2048, 2048), weight(2048, 2048)

    def body() -> float:
        x = start
        for _ in range(60):
            x = F.layer_norm(x + F.gelu(x @ layer), (2048,))
        return x.mean().item()

    return body


@suite.decoy
def epoch_waits() -> Body:
    data, layer = noise(3072, 3072), weight(3072, 3072)

    def body() -> None:
        for _ in range(3):
            for _ in range(10):
                torch.tanh(data @ layer)
            torch.cuda.synchronize()

    return body


# Last, so that no lasting allocation of another case is cut from the refilled cache.
@suite.pair("alloc_in_loop")
def nearest_neighbours() -> Pair:
    queries, library = noise(8192, 64), noise(64, 8192)

    def slow() -> None:
        for _ in range(16):
            (queries @ library).argmax(dim=1)
            torch.cuda.empty_cache()  # here: nearest_neighbours

    def fixed() -> None:
        for _ in range(16):
            (queries @ library).argmax(dim=1)

    return Pair(slow, fixed, before=torch.cuda.empty_cache, after=refill_cache)


if __name__ == "__main__":
    suite.run()
