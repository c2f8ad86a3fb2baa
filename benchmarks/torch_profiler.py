"""Measures what torch.profiler takes to record one operator, its shapes, and entering or leaving one Python frame.

    python benchmarks/torch_profiler.py

The models are so small that they take only the host's time, so this needs PyTorch and no GPU.
"""

import json
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from statistics import median

import torch
from torch import nn
from torch.distributions import Normal, kl_divergence
from torch.profiler import profile

STEPS, REPEATS = 8, 7
DATA = torch.randn(2, 4, 8)


def training(model: nn.Module, loss: Callable[[nn.Module], torch.Tensor] = lambda model: model(DATA)) -> Callable:
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)

    def step() -> None:
        optimizer.zero_grad()
        loss(model).sum().backward()
        optimizer.step()

    return step


def unrolled(cell: nn.Module) -> torch.Tensor:
    state = cell(DATA[:, 0])
    for _ in range(19):
        state = cell(DATA[:, 0], state)
    return state[0]


def sampled(layer: nn.Module) -> torch.Tensor:
    posterior = Normal(layer(DATA), layer(DATA).exp())
    return posterior.rsample() + kl_divergence(posterior, Normal(0.0, 1.0))


def costs_ns(step: Callable) -> tuple[float, float, float]:
    """From the least CPU time of several runs with each setting."""
    settings = (nullcontext, profile, lambda: profile(record_shapes=True), lambda: profile(with_stack=True))
    least = [float("inf")] * len(settings)
    for _ in range(REPEATS):
        for index, setting in enumerate(settings):
            with setting() as session:
                began = time.thread_time_ns()
                for _ in range(STEPS):
                    step()
                least[index] = min(least[index], time.thread_time_ns() - began)
    assert session
    with tempfile.TemporaryDirectory() as folder:
        session.export_chrome_trace(str(path := Path(folder, "trace.json")))
        events = Counter(event.get("cat") for event in json.loads(path.read_text())["traceEvents"])
    plain, operators, shapes, frames = least
    count = events["cpu_op"]
    return (
        (operators - plain) / count,
        (shapes - operators) / count,
        (frames - operators) / events["python_function"] / 2,
    )


def main() -> None:
    torch.set_num_threads(1)
    mlp = nn.Sequential(*(layer for _ in range(16) for layer in (nn.Linear(8, 8), nn.ReLU())))
    steps = {
        "inference": torch.no_grad()(lambda: mlp(DATA)),
        "MLP": training(mlp),
        "LSTM": training(nn.LSTMCell(8, 8), unrolled),
        "VAE": training(nn.Linear(8, 8), sampled),
        "transformer": training(nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 3)),
    }
    costs = {name: costs_ns(step) for name, step in steps.items()}
    costs["median"] = tuple(map(median, zip(*costs.values(), strict=True)))
    for name, (operator, shapes, frame) in costs.items():
        print(f"{name:12} an operator {operator:5.0f} ns, its shapes {shapes:5.0f} ns, a frame {frame:5.0f} ns")


if __name__ == "__main__":
    main()
