"""Anti-patterns in PyTorch, each beside its fix. Their ranges are named PATTERN/CASE and fixed/CASE."""

import nvtx
import torch

net = torch.nn.Sequential(torch.nn.Linear(2048, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 16)).cuda()
optimizer = torch.optim.SGD(net.parameters(), 1e-4)
pageable = torch.randn(2048, 2048)
pinned, batch = pageable.pin_memory(), pageable.cuda()
large = batch.repeat(6, 1)
small = torch.ones(256, device="cuda")


def step(x: torch.Tensor) -> torch.Tensor:
    loss = net(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach()


def logged_loss(slow: bool) -> None:
    losses = []
    for _ in range(15):
        loss = step(large)
        losses.append(loss.item() if slow else loss)


def timed_steps(slow: bool) -> None:
    for _ in range(15):
        step(large)
        if slow:
            torch.cuda.synchronize()


def loading(slow: bool) -> None:
    for _ in range(10):
        x = pageable.cuda() if slow else pinned.cuda(non_blocking=True)
        step(x)


def masking(slow: bool) -> None:
    for _ in range(30):
        y = batch @ batch
        chosen = y[y > 0] if slow else torch.where(y > 0, y, 0)
        chosen.sum()


def through_the_host(slow: bool) -> None:
    x = batch[:512]
    for _ in range(15):
        x = torch.tanh(x @ batch)
        if slow:
            x = x.cpu().cuda()


def emptied_cache(slow: bool) -> None:
    for _ in range(15):
        (batch @ batch).sum()
        if slow:
            torch.cuda.empty_cache()


def constants(slow: bool) -> None:
    for _ in range(40):
        scale = torch.tensor([2.0] * 256, device="cuda") if slow else small
        (batch[:256] @ batch).T.mul(scale)


def short_kernels(slow: bool) -> None:
    if not slow:
        graph.replay()
    for _ in range(500 * slow):
        small.mul_(1.0)


short_kernels(True)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    short_kernels(True)

PAIRS = [
    ("readback_in_loop", logged_loss),
    ("sync_in_loop", timed_steps),
    ("pageable_copy", loading),
    ("readback_in_loop", masking),
    ("round_trip", through_the_host),
    ("alloc_in_loop", emptied_cache),
    ("pageable_copy", constants),
    ("launch_bound", short_kernels),
]
for turn in range(3):
    if turn == 2:
        torch.cuda.profiler.start()
    for pattern, run in PAIRS:
        for slow in (True, False):
            with nvtx.annotate(f"{pattern if slow else 'fixed'}/{run.__name__}"):
                run(slow)
                torch.cuda.synchronize()
torch.cuda.profiler.stop()
