import copy
import gc
import logging
import subprocess
import time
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


def _trains_as_a_graph(make_optimizer):
    """With a learning rate that changes, and beside a loader that pins."""

    def losses(captured):
        torch.manual_seed(0)
        model, lr = torch.nn.Linear(64, 1).cuda(), torch.tensor(0.01, device=device)
        optimizer = make_optimizer(model.parameters(), lr)
        schedule, inputs, kept = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5), torch.empty(8, 64).cuda(), []

        def step():
            optimizer.zero_grad()
            (loss := model(inputs).square().mean()).backward()
            optimizer.step()
            return loss.detach()

        for number, batch in enumerate(DataLoader(DATA[:5120].view(-1, 64), 8, num_workers=1, pin_memory=True)):
            inputs.copy_(batch)
            if captured and number == 3:
                with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
                    loss = step()
            if captured and number >= 3:
                graph.replay()
            else:
                loss = step()
            kept.append(loss.clone())
            schedule.step()
        return kept

    assert_close(losses(captured=True), losses(captured=False))


def graph_with_adam():
    _trains_as_a_graph(lambda parameters, lr: torch.optim.Adam(parameters, lr, capturable=True))


def graph_with_sgd():
    _trains_as_a_graph(lambda parameters, lr: torch.optim.SGD(parameters, lr, fused=True))


def graphs_of_the_model_beside_a_loss_that_waits():
    class Reader(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.recurrent, self.dense = torch.nn.LSTM(16, 16), torch.nn.Linear(16, 8)

        def forward(self, x):
            return self.dense(self.recurrent(x)[0])

    def losses(graphed):
        torch.manual_seed(0)
        model, batches, kept = Reader().cuda(), DATA[:5120].view(-1, 16, 4, 16).cuda(), []
        optimizer, batch = torch.optim.SGD(model.parameters(), 0.01), batches[0].clone()
        if graphed:
            model = torch.cuda.make_graphed_callables(model, (batch,))
        for length, batch in enumerate(batches, 1):
            targets, lengths = torch.randint(1, 8, (4, length)).cuda(), torch.full((4,), length).cuda()
            loss = torch.nn.functional.ctc_loss(model(batch).log_softmax(2), targets, torch.full((4,), 16), lengths)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            kept.append(loss.item())
        return kept

    assert_close(losses(True), losses(False), rtol=1e-3, atol=1e-4)


def graph_beside_occasional_work():
    def average(captured):
        torch.manual_seed(0)
        model, inputs = torch.nn.Linear(64, 1).cuda(), DATA[:512].view(8, 64).cuda()
        optimizer, averaged = torch.optim.SGD(model.parameters(), 0.01), torch.optim.swa_utils.AveragedModel(model)

        def step():
            optimizer.zero_grad()
            model(inputs).square().mean().backward()
            optimizer.step()

        for number in range(12):
            if captured and number == 3:
                with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                    step()
            (graph.replay if captured and number >= 3 else step)()
            if number % 5 == 0:
                averaged.update_parameters(model)
        return averaged.module.weight

    assert_close(average(True), average(False))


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


def scaler_with_a_fused_optimizer():
    def training(**options):
        weight, scaler = DATA.cuda().requires_grad_(), torch.amp.GradScaler()
        optimizer = torch.optim.Adam([weight], **options)
        return lambda: (scaler.scale(weight.sum()).backward(), scaler.step(optimizer), scaler.update())

    assert _waits(training()) and not _waits(training(fused=True))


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
    batches = list(DataLoader(DATA[:64], 4, num_workers=8, pin_memory=True))
    assert all(batch.is_pinned() for batch in batches)
    assert_close([batch.cuda(non_blocking=True) for batch in batches], plain)


def generator_in_each_worker():
    class Noise:
        generator = torch.Generator().manual_seed(0)

        def __len__(self):
            return 4

        def __getitem__(self, index):
            return torch.rand((), generator=self.generator)

    def seed(_):
        get_worker_info().dataset.generator.manual_seed(get_worker_info().seed)

    assert len(set(map(float, DataLoader(Noise(), num_workers=2)))) == 2
    assert len(set(map(float, DataLoader(Noise(), num_workers=2, worker_init_fn=seed)))) == 4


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


def mask_of_rows_with_missing_labels():
    x, weight = DATA[:12].view(4, 3).to(device).clone(), torch.ones((), device=device, requires_grad=True)
    rows = torch.tensor([True, False, True, True], device=device)
    x[1] = torch.nan
    mask = rows[:, None].expand_as(x)
    losses = (
        (x[rows] * weight).square().mean(),
        torch.where(mask, (torch.where(mask, x, 0) * weight).square(), 0).sum() / mask.sum(),
    )
    assert_close(*losses)
    assert_close(*(torch.autograd.grad(loss, weight) for loss in losses))


def reduced_on_the_gpu():
    x = DATA.to(device)
    assert x.max().item() == x.cpu().numpy().max()


def _seconds_for_new_shapes(run, sizes):
    run(sizes[0])
    torch.cuda.synchronize()
    began = time.perf_counter()
    results = [run(size) for size in sizes[1:]]
    torch.cuda.synchronize()
    return time.perf_counter() - began, results


def attention_for_any_length():
    def attend(length):
        x = DATA[: 4 * 64 * length].view(1, 4, length, 64).cuda().bfloat16()
        return torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)

    with torch.nn.attention.sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        slow, expected = _seconds_for_new_shapes(attend, range(20, 26))
    torch.backends.cuda.enable_cudnn_sdp(False)
    quick, results = _seconds_for_new_shapes(attend, range(20, 26))
    assert quick < slow / 2
    assert_close(results, expected, atol=2e-2, rtol=2e-2)


def no_search_for_each_shape():
    model = torch.nn.Conv2d(16, 16, 3).cuda()
    torch.backends.cudnn.benchmark = True
    slow, _ = _seconds_for_new_shapes(lambda size: model(torch.ones(8, 16, 32, size, device=device)), range(40, 46))
    torch.backends.cudnn.benchmark = False
    quick, _ = _seconds_for_new_shapes(lambda size: model(torch.ones(8, 16, 32, size, device=device)), range(50, 56))
    assert quick < slow / 2


def attention_with_a_mask():
    x, hidden = DATA[:512].view(1, 2, 8, 32).to(device), torch.ones(8, 8, dtype=torch.bool, device=device).triu(1)
    expected = (x @ x.mT / 32**0.5).masked_fill(hidden, -torch.inf).softmax(-1) @ x
    assert_close(torch.nn.functional.scaled_dot_product_attention(x, x, x, ~hidden, dropout_p=0), expected)


def fused_after_a_checkpoint():
    weights = [torch.ones(4, device=device, requires_grad=True) for _ in range(2)]
    plain, fused = torch.optim.Adam(weights[:1], foreach=True), torch.optim.Adam(weights[1:], fused=True)
    weights[0].grad, weights[1].grad = torch.ones(2, 4, device=device)
    plain.step()
    state, weights[1].data = copy.deepcopy(plain.state_dict()), weights[0].detach().clone()
    for group in state["param_groups"]:
        group.update(fused=True, foreach=None)
    fused.load_state_dict(state)
    plain.step(), fused.step()
    assert fused.param_groups[0]["fused"]
    assert_close(*weights)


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


def images_and_volumes_with_channels_last():
    model = torch.nn.ModuleList([torch.nn.Conv2d(8, 8, 3), torch.nn.Conv3d(8, 8, 3)]).to(device)
    inputs = DATA[:8192].view(4, 8, 16, 16).to(device), DATA[:16384].view(4, 8, 8, 8, 8).to(device)
    expected = [layer(x) for layer, x in zip(model, inputs, strict=True)]
    torch.nn.utils.convert_conv2d_weight_memory_format(model, torch.channels_last)
    torch.nn.utils.convert_conv3d_weight_memory_format(model, torch.channels_last_3d)
    results = [
        model[0](inputs[0].to(memory_format=torch.channels_last)),
        model[1](inputs[1].to(memory_format=torch.channels_last_3d)),
    ]
    assert_close(results, expected, atol=1e-2, rtol=1e-2)
    assert results[0].is_contiguous(memory_format=torch.channels_last)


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


def download_into_its_place():
    x, frames, i = DATA.to(device).requires_grad_(), torch.zeros(2, len(DATA)).numpy(), 1
    torch.as_tensor(frames[i]).copy_(x.detach())
    assert_close(torch.from_numpy(frames), torch.stack([0 * DATA, DATA]))


def slices_for_lists():
    x = DATA.to(device).view(-1, 4)
    assert_close(x[:, 0:1], x[:, [0]])
    assert _waits(lambda: x[:, [0]]) and not _waits(lambda: x[:, 0:1])


def sparse_rows_built_in_each_step():
    for size in (48, 64):
        x = torch.sparse_coo_tensor(torch.randint(size, (2, 512)), DATA[:512], (size, size)).to(device)
        dense = DATA[: 4 * size].view(size, 4).to(device)
        rows = x.coalesce().to_sparse_csr()
        assert_close(torch.spmm(rows, torch.spmm(rows, dense)), torch.spmm(x, torch.spmm(x, dense)))


def sparse_rows():
    x = torch.sparse_coo_tensor(torch.randint(64, (2, 512)), DATA[:512], (64, 64)).to(device)
    dense = DATA[:256].view(64, 4).to(device).requires_grad_()
    before, after = (torch.sparse.mm(each, dense) for each in (x, x.coalesce().to_sparse_csr()))
    assert_close(after, before)
    # Autograd's own thread may still want the interpreter as that ends, which aborts the process.
    with torch.autograd.set_multithreading_enabled(False):
        assert_close(*(torch.autograd.grad(each.sum(), dense) for each in (after, before)))
