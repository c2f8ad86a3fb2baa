"""What to do about each pattern, in PyTorch's terms."""

from gapline.libraries import Advice, lightning, torch
from gapline.libraries.cudnn import planning
from gapline.libraries.torch import models, operators
from gapline.simulate.calls import SMALL_BYTES, CallKind
from gapline.steps.match import Match
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import NONE, among

_USE_CSR = (
    "PyTorch sorts a sparse COO tensor again for a product and for its backward pass, and waits for that. Convert it "
    "where it is built, with `x.coalesce().to_sparse_csr()`, so that its products share one sort."
)
_RECOMPILING = (
    "`torch.compile` compiles for each new size or Python number. Pass `dynamic=True`, and numbers that vary as "
    "tensors. `TORCH_LOGS=recompiles` says what is new."
)
_OVERWRITES = "Each replay overwrites the last one's outputs, so `clone()` any that you keep."
_CAPTURE = (
    "with `torch.cuda.graph`, after running it three times. Then `copy_` each batch into the captured inputs, and call "
    "`replay()`. {outside}Python numbers and branches are frozen at capture"
)
_NO_VIEWS = (
    "`.view()` then raises on their weights and outputs, as `parameters_to_vector` does, so use `.reshape()` there."
)
_FUSE = (
    "Pass `fused=True` to `torch.optim.Adam` or `AdamW`, in place of any `foreach=`. No parameter may be complex, and "
    "loading an older checkpoint turns it off again."
)


def _assigns(step: StepProfile, match: Match) -> bool:
    return any("index_put" in name for name in step.origins.operators_of(step.calls.flags(match.calls)))


def _has_volumes(step: StepProfile, match: Match) -> bool:
    names = step.trace.operators["name"]
    return bool(among(names, "aten::conv3d").any() and not among(names, "aten::conv2d").any())


def _may_be_a_loader(step: StepProfile, match: Match) -> bool:
    """In a trace with no frames to tell."""
    uploads = step.per_step(match.calls, step.calls.lead_to(CallKind.UPLOAD))
    return bool((step.origins.cpu_frame == NONE).all() and uploads > 0.5)


def _has_a_loader(step: StepProfile, match: Match) -> bool:
    return bool(step.origins.inside(torch.DATA_LOADER)[1].any())


def _in_backward(step: StepProfile, match: Match) -> bool:
    """DistributedDataParallel reduces its buckets on the thread of the backward pass."""
    calls = step.calls
    return bool((calls.column("tid") != calls.column("pid"))[match.calls].mean() > 0.5)


def _was_made_fused(step: StepProfile, match: Match) -> bool:
    noted = torch.optimisers(step.settings)
    return bool(noted) and all(each.get("fused") for each in noted)


def _is_partly_compiled(step: StepProfile, match: Match) -> bool:
    return bool(step.kernels.named(torch.INDUCTOR_KERNELS).any())


ADVICE = {
    "round_trip": (
        Advice("Keep the tensor on the GPU between steps, in place of `.cpu()` or `.numpy()` and `.cuda()`."),
    ),
    "download_to_reduce": (Advice("Reduce the tensor on the GPU, and read only the result, as in `x.max().item()`."),),
    "readback_in_loop": (
        Advice(
            "`torch.distributions` checks its arguments on the host. Call "
            "`torch.distributions.Distribution.set_default_validate_args(False)` once.",
            frames=torch.CHECKING_A_DISTRIBUTION,
        ),
        Advice(
            "`torch.linalg` reads its error flag back. Call the variant that ends in `_ex`, such as "
            "`torch.linalg.solve_ex`, `inv_ex` or `cholesky_ex`, and look at its `info` later.",
            "checked_later",
        ),
        Advice(
            "`torch.linalg` reads its error flag back, and this function has no variant that does not. One call on a "
            "batch of matrices waits only once.",
            "checked",
        ),
        Advice(
            "`GradScaler` asks on the host whether the gradients overflowed, unless the optimiser is fused. Make it "
            "with `fused=True`.",
            "scaler",
        ),
        Advice("{mask} Assign with `x.masked_fill_(mask, value)`.", "mask", when=_assigns),
        Advice(
            "{mask} Keep the shape fixed with `torch.where(mask, x, 0)`, where a mask of rows is `rows[:, "
            "None].expand_as(x)`. Do that to the inputs as well as the result, or a NaN that is masked out still gets "
            "into the gradient. {rows}",
            "mask",
        ),
        Advice(
            "An `if` or `.item()` on a tensor breaks the compiled graph here, and waits for the GPU. Compute both "
            "sides and choose with `torch.where`. Both must be finite for every input, or a NaN on the side not "
            "chosen gets into the gradient. `torch.compile(fullgraph=True)` then proves that no break is left.",
            "graph_break",
        ),
        Advice(
            "`.item()`, `float()`, `if`, `print` and `.cpu()` all wait for the GPU. Keep `value.detach()` on the GPU "
            "{later}"
        ),
    ),
    "pageable_copy": (
        Advice("{straight} `torch.as_tensor(frames[i]).copy_(x.detach())`. {first_use}", "stored"),
        Advice(
            "`torch.tensor(..., device=...)` and `.to(device)` wait for the stream, however small the data. Make "
            "these tensors once, before the loop.",
            "small",
        ),
        Advice(
            "`torch.tensor(..., device=...)` and `.to(device)` wait for the stream, however small the data. Make it on "
            "the host, and upload with `.to(device, non_blocking=True)`, which is safe from memory that is not pinned.",
            when=lambda step, match: bool(step.calls.bytes[match.calls].max() < SMALL_BYTES),
        ),
        Advice(
            "Allocate the host tensor once with `pin_memory=True`, and copy with `host.copy_(x, non_blocking=True)`. "
            "Wait with `torch.cuda.synchronize()` {before_reading}",
            "download",
        ),
        Advice(
            "Make the `DataLoader` with `pin_memory=True`, and upload with `non_blocking=True`. {capturing}",
            when=_has_a_loader,
        ),
        Advice(
            "Keep the data in pinned memory, with `host = host.pin_memory()` once or from a `DataLoader` with "
            "`pin_memory=True`, and upload with `non_blocking=True`. {before_writing}"
        ),
    ),
    "alloc_in_loop": (
        Advice(
            "PyTorch ran out of memory, and emptied its cache to go on. Set "
            "`PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`, with which it wastes less.",
            when=lambda step, _: bool(step.setting("torch", "allocation_retries")),
        ),
        Advice(
            "Let the caching allocator keep its blocks: no `torch.cuda.empty_cache()` in the loop. With no such call, "
            "memory is nearly full."
        ),
    ),
    "sync_in_loop": (
        Advice(
            _USE_CSR,
            "operator",
            when=operators.coalesces,
        ),
        Advice("PyTorch waits inside this operator. One call on a batch waits only once.", "operator"),
        Advice("The memory is pinned already, so pass `non_blocking=True`. {reuse}", "copy"),
        Advice(
            "Call `torch.cuda.synchronize()` once, after the loop. Time steps with `torch.cuda.Event`, and order "
            "streams with `stream.wait_stream(other)`."
        ),
    ),
    "late_rank": (
        Advice(
            "The `DataLoader` is slower here than on the other ranks. Raise `num_workers` and `prefetch_factor`, and "
            "see whether this rank's samples are larger or further away.",
            frames=torch.DATA_LOADER,
        ),
        Advice(
            "Save in the background with `torch.distributed.checkpoint.async_save`. That needs a CPU backend in the "
            'process group, so make that with `"cpu:gloo,cuda:nccl"`.',
            frames=torch.SAVING,
        ),
    ),
    "exposed_communication": (
        Advice(
            "If this is `DistributedDataParallel`, lower its `bucket_cap_mb`, so that the first gradients go while "
            "the backward pass still runs.",
            when=_in_backward,
        ),
        Advice(
            "Pass `async_op=True`, queue work that does not need the result, and only then call `wait()`. "
            "`DistributedDataParallel` does that for gradients."
        ),
    ),
    "host_bound": (
        Advice(
            "Make the `DataLoader` with `num_workers={workers}`. Each worker gets a copy of the dataset: seed any "
            "generator that it holds in a `worker_init_fn`, and let an `IterableDataset` share out its samples by "
            "`get_worker_info()`. Workers start anew in each epoch, so this pays only if one takes over a second.",
            "loader",
        ),
        Advice(
            "The dataset uses the GPU, which a worker cannot. Let it give a whole batch at once, and not each sample.",
            "loads_on_the_gpu",
        ),
        Advice(
            "An epoch is too short to pay for starting workers. If the batches stay the same, make them only once.",
            "short_epochs",
        ),
        Advice("Raise the `DataLoader`'s `num_workers` to {workers}, if that many cores are free.", "workers"),
        Advice("Raise the `DataLoader`'s `num_workers`, up to the number of free cores.", "unknown_workers"),
        Advice(
            "The workers have all the cores, so only cheaper samples help, as by augmenting on the GPU.", "all_cores"
        ),
        Advice(
            _RECOMPILING,
            "compiling",
            frames=torch.COMPILING,
        ),
        Advice(
            "cuDNN times its algorithms for each new shape. Set `torch.backends.cudnn.benchmark = False`.",
            "compiling",
            when=planning.searches,
        ),
        Advice(
            "cuDNN builds an attention kernel for each new length. Call `torch.backends.cuda.enable_cudnn_sdp(False)` "
            "once, and PyTorch takes one that serves all lengths.",
            "compiling",
            when=planning.plans_attention,
        ),
        Advice(
            _RECOMPILING,
            "compiling",
            when=lambda step, match: _is_partly_compiled(step, match) and not planning.plans(step, match),
        ),
        Advice(
            "Do this work beforehand, in another process or on the GPU. If it loads data, give the `DataLoader` more "
            "workers.",
            when=_may_be_a_loader,
        ),
    ),
    "launch_bound": (
        Advice(
            f"No CUDA graph can hold this step. {_USE_CSR}",
            "steered",
            when=operators.coalesces,
        ),
        Advice(
            "No one CUDA graph can hold the whole step. But the model that {model} calls makes most of the launches, "
            "the same in each step, and never waits. `model = torch.cuda.make_graphed_callables(model, (batch,))` runs "
            "its forward and backward passes as graphs. It must take only tensors, of fixed shapes, have no hooks, and "
            f"be called once for each backward pass. {_OVERWRITES}",
            "varies|steered",
            when=lambda step, match: bool(models.graphable_call(step, match)),
        ),
        Advice(
            f'Pass `mode="reduce-overhead"` to `torch.compile`, which runs the compiled code as graphs. {_OVERWRITES}',
            "compiled",
        ),
        Advice(
            "{only}Capture them with `torch.cuda.graph`, after running them three times. Then `copy_` each new input "
            "into the captured one, call `replay()`, and read the captured outputs. Python numbers and branches are "
            f"frozen at capture. {_OVERWRITES}",
            "piece",
        ),
        Advice(
            "Move these launches into the CUDA graph that the step has already.", when=lambda step, _: step.has_a_graph
        ),
        Advice(
            f"Capture the step, from the forward pass to `optimizer.step()`, {_CAPTURE}, so make a learning rate that "
            "changes a tensor on the GPU. Adam needs `capturable=True`, and SGD with such a rate `fused=True`. "
            f"{_OVERWRITES} {{changes}}",
            when=lambda step, _: step.trains,
        ),
        Advice(f"Capture the step {_CAPTURE}, so make any number that changes a tensor. {_OVERWRITES} {{changes}}"),
    ),
    "unfused_attention": (
        Advice(
            "`scaled_dot_product_attention` fell back on its plain version. Run it under "
            "`torch.nn.attention.sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION)`, which says what is in the way.",
            operator="scaled_dot_product",
        ),
        Advice("Pass `need_weights=False` to `nn.MultiheadAttention`.", frames=r":multi_head_attention_forward$"),
        Advice(
            "Call `torch.nn.functional.scaled_dot_product_attention`. In its mask True means attend, the reverse of "
            "`masked_fill`, and it applies `dropout_p` in evaluation too, so pass 0 there."
        ),
    ),
    "layout_conversion": (
        Advice(
            "Call `torch.nn.utils.convert_conv3d_weight_memory_format(model, torch.channels_last_3d)`, and "
            f"`.to(memory_format=torch.channels_last_3d)` on each batch of volumes. {_NO_VIEWS}",
            when=_has_volumes,
        ),
        Advice(
            "Call `torch.nn.utils.convert_conv2d_weight_memory_format(model, torch.channels_last)`, and "
            f"`.to(memory_format=torch.channels_last)` on each batch of images. {_NO_VIEWS}"
        ),
    ),
    "unfused_optimizer": (
        Advice(
            "The optimiser was made with `fused=True`, but `load_state_dict` put back a checkpoint's setting. Before "
            'you load that, call `group.update(fused=True, foreach=None)` on each of its `["param_groups"]`.',
            when=_was_made_fused,
        ),
        Advice(
            f"{_FUSE} Lightning refuses that beside mixed precision and `gradient_clip_val`.",
            when=lambda step, _: lightning.may_refuse_to_fuse(step) and not len(step.trace.frames),
        ),
        Advice(_FUSE),
    ),
    "unfused_elementwise": (
        Advice(
            "These run outside the compiled code. Bring them into the function that `torch.compile` is given, and "
            "look for graph breaks with `TORCH_LOGS=graph_breaks`.",
            when=_is_partly_compiled,
        ),
        Advice("Pass the model, or the function that holds these lines, to `torch.compile`."),
    ),
    "double_precision": (
        Advice("Call `.float()` on the model and its data. Arrays from NumPy come in float64. {accuracy}"),
    ),
    "full_precision": (
        Advice(
            'Run the forward pass under `torch.autocast("cuda", torch.float16)`, with a `GradScaler` if you train. '
            "This card has no TF32. Float16 is right to about three digits, and overflows beyond 65,504.",
            when=lambda step, _: not step.has_tf32,
        ),
        Advice('Call `torch.set_float32_matmul_precision("high")` once. {tf32}'),
    ),
}
