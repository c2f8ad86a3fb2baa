import gc
import logging
import subprocess
from logging.handlers import BufferingHandler
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook
from torch.nn.attention import SDPBackend
from torch.testing import assert_close
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

device = "cuda"
DATA = torch.rand(2**20, generator=torch.Generator().manual_seed(0))


def _waits(code):
    code()  # a first run compiles and allocates
    torch.cuda.synchronize()
    torch.cuda._sleep(10**9)
    (event := torch.cuda.Event()).record()
    code()
    return event.query()


def _step(x):
    return x.sin() * 2 + x


def reduce_overhead():
    x, step = DATA.cuda(), torch.compile(mode="reduce-overhead")(_step)
    kept = [step(x + number).clone() for number in range(5)]
    assert_close(kept, [_step(x + number) for number in range(5)])


def graph():
    x = DATA.cuda()
    expected, kept = [_step(x + number) for number in range(3)], []
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = _step(x)
    for number in range(3):
        x.copy_(DATA + number)
        graph.replay()
        kept.append(y.clone())
    assert_close(kept, expected)


def no_graph_break():
    def branch(x):
        return x + 1 if x.sum().item() > 0 else x - 1

    def choose(x):
        return torch.where(x.sum() > 0, x + 1, x - 1)

    x, whole = DATA.cuda(), torch.compile(fullgraph=True)
    with pytest.raises(torch._dynamo.exc.TorchDynamoException):
        whole(branch)(x)
    assert_close([whole(choose)(x), whole(choose)(-x)], [branch(x), branch(-x)])


def no_recompiling():
    torch.compiler.reset()  # importing Dynamo sets its log up
    logging.getLogger("torch._dynamo").addHandler(log := BufferingHandler(1000))
    inputs = [(torch.rand(size, device=device), torch.full((), size, device=device)) for size in (5, 6, 7)]
    plain = torch.compile(lambda x, factor: x * factor, backend="eager")
    fixed = torch.compile(lambda x, factor: x * factor, backend="eager", dynamic=True)
    for scale, recompiles in [(plain, True), (fixed, False)]:
        log.flush()
        assert_close([scale(*each) for each in inputs], [x * len(x) for x, _ in inputs])
        assert any("Recompiling" in record.getMessage() for record in log.buffer) == recompiles


def expandable_segments():
    x = DATA.cuda()
    assert all(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
    assert_close(_step(x).cpu(), _step(DATA))


def cache_is_kept():
    def allocations(after_step):
        before = torch.cuda.memory_stats()["num_device_alloc"]
        for _ in range(5):
            assert torch.ones(2**24, device=device).sum() == 2**24
            after_step()
        return torch.cuda.memory_stats()["num_device_alloc"] - before

    torch.cuda.init()
    assert allocations(lambda: torch.cuda.empty_cache()) >= 5
    assert allocations(lambda: None) <= 2


def small_uploads():
    small = torch.tensor([3.0])
    assert _waits(lambda: torch.tensor([3.0], device=device)) and _waits(lambda: small.to(device))
    for fixed in [lambda: torch.full((1,), 3.0, device=device), lambda: small.to(device, non_blocking=True)]:
        assert not _waits(fixed)
        assert_close(fixed(), small.to(device))


def pinned_copies():
    x, host = DATA.cuda(), torch.empty(DATA.shape, pin_memory=True)
    assert not _waits(lambda: host.copy_(x, non_blocking=True))
    torch.cuda.synchronize()
    assert_close(host.numpy(), x.cpu().numpy())
    host = DATA
    host = host.pin_memory()
    assert _waits(lambda: host.cuda()) and not _waits(lambda: host.cuda(non_blocking=True))
    assert_close(host.cuda(non_blocking=True), x)


def loader():
    plain = [batch.cuda() for batch in DataLoader(DATA[:64], 4)]
    batches = list(DataLoader(DATA[:64], 4, num_workers=8, persistent_workers=True, pin_memory=True))
    assert all(batch.is_pinned() for batch in batches)
    assert_close([batch.cuda(non_blocking=True) for batch in batches], plain)


def iterable_dataset():
    class Numbers(IterableDataset):
        shares = False

        def __iter__(self):
            worker = get_worker_info()
            return iter(range(worker.id, 9, worker.num_workers) if self.shares else range(9))

    assert len(list(DataLoader(Numbers(), num_workers=2))) == 18
    Numbers.shares = True
    assert sorted(map(int, DataLoader(Numbers(), num_workers=2))) == list(range(9))


def distributions():
    x = DATA.cuda()

    def likelihood(**options):
        return torch.distributions.Normal(x, x + 1, **options).log_prob(x)

    expected = likelihood()
    assert _waits(likelihood) and not _waits(lambda: likelihood(validate_args=False))
    torch.distributions.Distribution.set_default_validate_args(False)
    assert not _waits(likelihood)
    assert_close(likelihood(), expected)


def _keeps_its_flag(plain, fixed, *others):
    matrix = torch.eye(64, device=device) + 1
    assert_close(fixed(matrix, *others)[0], plain(matrix, *others))
    assert fixed(matrix, *others).info == 0 and fixed(matrix * 0, *others).info != 0
    assert _waits(lambda: plain(matrix, *others))
    assert not _waits(lambda: fixed(matrix, *others))


def solve():
    _keeps_its_flag(torch.linalg.solve, torch.linalg.solve_ex, DATA[:64].cuda())


def inverse():
    _keeps_its_flag(torch.linalg.inv, torch.linalg.inv_ex)


def cholesky():
    _keeps_its_flag(torch.linalg.cholesky, torch.linalg.cholesky_ex)


def masks():
    x, value = DATA.cuda(), 7
    mask, expected = x > 0.5, x.clone()
    assert _waits(lambda: x[mask]) and _waits(lambda: mask.nonzero()) and _waits(lambda: x.unique())
    assert not _waits(lambda: torch.where(mask, x, 0).sum() / mask.sum())
    assert_close(torch.where(mask, x, 0).sum() / mask.sum(), x[mask].mean())
    expected[mask] = value
    assert not _waits(lambda: x.masked_fill_(mask, value))
    assert_close(x, expected)


def readbacks():
    value, total = DATA.cuda().requires_grad_().mean(), torch.zeros((), device=device)
    assert _waits(lambda: value.item()) and _waits(lambda: float(value)) and _waits(lambda: 1 if value else 0)
    assert _waits(lambda: print(value)) and _waits(lambda: value.cpu())
    assert not _waits(lambda: total.add_(value.detach()))
    assert total.item() == 2 * value.item() and not total.requires_grad


def two_streams_and_events():
    x, other, stream = DATA.cuda(), torch.cuda.current_stream(), torch.cuda.Stream()
    began, ended = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)

    def step():
        began.record()
        x.add_(1)
        stream.wait_stream(other)
        with torch.cuda.stream(stream):
            x.mul_(2)
            ended.record()

    assert not _waits(step)
    torch.cuda.synchronize()
    assert_close(x.cpu(), ((DATA + 1) * 2 + 1) * 2)
    assert began.elapsed_time(ended) > 0


def whole_array():
    x = DATA[:64].cuda()
    assert x.tolist() == [each.item() for each in x]
    assert x.sum().item() == pytest.approx(sum(x.tolist()), rel=1e-5)


def reason_for_plain_attention():
    x = DATA.view(2, 8, 1024, 64).cuda()
    with torch.nn.attention.sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        torch.nn.functional.scaled_dot_product_attention(x, x, x)
        with pytest.warns(UserWarning, match="dtype"), pytest.raises(RuntimeError):
            torch.nn.functional.scaled_dot_product_attention(*[x.double()] * 3)


def graph_breaks_are_logged():
    torch.compiler.reset()
    logging.getLogger("torch._dynamo").addHandler(log := BufferingHandler(1000))
    torch.compile(lambda x: x + 1 if x.sum() > 0 else x, backend="eager")(DATA.cuda())
    assert any("Graph break" in record.getMessage() for record in log.buffer)


def volumes_with_channels_last():
    model, x = torch.nn.Conv3d(8, 8, 3).cuda(), DATA.view(4, 8, 32, 32, 32).cuda()
    expected, layout = model(x), torch.channels_last_3d
    assert_close(model.to(memory_format=layout)(x.to(memory_format=layout)), expected, atol=1e-2, rtol=1e-2)


def narrower_types():
    model, x = torch.nn.Linear(256, 256).cuda().double(), DATA.view(-1, 256).cuda().double()
    expected = model(x).float()
    model, x = model.float(), x.float()
    assert_close(model(x), expected)
    scaler, optimizer, before = torch.amp.GradScaler(), torch.optim.SGD(model.parameters(), 1), model.bias.clone()
    with torch.autocast("cuda", torch.float16):
        result = model(x)
    assert_close(result.float(), expected, atol=5e-3, rtol=5e-3)
    scaler.scale(result.float().mean()).backward()
    scaler.step(optimizer)
    assert_close(before - model.bias, torch.full_like(before, 1 / 256), atol=1e-4, rtol=0)


def collectives():
    """One rank shows that each call is right as worded, and says nothing of what it gains."""
    torch.distributed.init_process_group(
        "cpu:gloo,cuda:nccl", f"file://{Path('store').resolve()}", world_size=1, rank=0
    )
    x, total = DATA.view(-1, 256).cuda(), DATA.cuda()
    work = torch.distributed.all_reduce(total, async_op=True)
    other = _step(x)
    work.wait()
    assert_close([total, other], [DATA.cuda(), _step(x)])

    layer = torch.nn.Linear(256, 256).cuda()
    (expected,) = torch.autograd.grad(layer(x).mean(), layer.weight)
    model = torch.nn.parallel.DistributedDataParallel(layer, bucket_cap_mb=1)
    model.register_comm_hook(None, bf16_compress_hook)
    with model.no_sync():
        model(x).mean().backward()
    model(x).mean().backward()
    assert_close(layer.weight.grad, 2 * expected, atol=0, rtol=1e-2)

    loaded = {"weight": torch.empty_like(layer.weight)}
    torch.distributed.checkpoint.async_save({"weight": layer.weight.detach()}, checkpoint_id="saved").result()
    torch.distributed.checkpoint.load(loaded, checkpoint_id="saved")
    assert_close(loaded["weight"], layer.weight)
    torch.distributed.destroy_process_group()


def late_ranks():
    assert len(list(DataLoader(DATA[:64], 4, num_workers=2, prefetch_factor=4))) == 16
    gc.disable()
    cycle = [DATA.cuda()]
    cycle.append(cycle)
    held = torch.cuda.memory_allocated()
    del cycle
    gc.collect()
    assert torch.cuda.memory_allocated() < held
    assert "Clocks" in subprocess.getoutput("nvidia-smi -q -d CLOCK,PERFORMANCE")
