"""A finding in words: what happened, the fix in its library's terms, and what the saving assumes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gapline.analysis.fixes import Bandwidth
from gapline.base.prose import Text, say, sentences
from gapline.base.units import byte_size, duration, number, plural

TITLES = {
    "sync_in_loop": "A wait in a loop",
    "readback_in_loop": "A readback in a loop",
    "round_trip": "A round trip through the host",
    "pageable_copy": "Copies through pageable memory",
    "alloc_in_loop": "Allocation in a loop",
    "launch_bound": "Launch-bound",
    "host_bound": "The GPU waits for host code",
}

# By pattern or pattern/form, then by library. CUDA stands for C++ and for any library that is not known.
_FIXES = {
    "sync_in_loop": {
        "CUDA": "Wait once, after the loop. A stream keeps its own order; `cudaStreamWaitEvent` orders two streams "
        "without stopping the host.",
        "CuPy": "Call `synchronize()` once, after the loop. A stream keeps its own order; `stream.wait_event(event)` "
        "orders two streams without stopping the host.",
        "Numba": "Call `cuda.synchronize()` once, after the loop. If the line has no such call, Numba is waiting for "
        "another library's array: wrap it with `cuda.as_cuda_array(x, sync=False)`, or set "
        "`NUMBA_CUDA_ARRAY_INTERFACE_SYNC=0`, and keep both libraries on one stream.",
        "PyTorch": "Call `torch.cuda.synchronize()` once, after the loop. Time steps with `torch.cuda.Event`, order "
        "streams with `stream.wait_stream(other)`, and pass `non_blocking=True` to uploads from pinned memory.",
    },
    "sync_in_loop/copy": {
        "CUDA": "The memory is pinned already, so use `cudaMemcpyAsync`, and leave the buffer alone until it is done.",
        "Numba": "The memory is pinned already, so give the copy a stream: `copy_to_device(host, stream=stream)`. "
        "Wait for the copy before you use the host array again.",
    },
    "readback_in_loop": {
        "CUDA": "Keep the value on the GPU and copy it after the loop, or only every so many steps. If the host needs "
        "each one, copy it to pinned memory with `cudaMemcpyAsync`, and a step later wait for it and use it.",
        "CuPy": "`float()`, `int()`, `if`, `print` and `.get()` all wait for the GPU. Keep the value in a CuPy array "
        "and read it after the loop, or only every so many steps. If the host needs each one, use "
        "`x.get(out=pinned, blocking=False)` with an event, and a step later wait for that and use it.",
        "Numba": "Indexing a device array and `copy_to_host()` wait for the GPU. Collect the values in a device array "
        "and copy that after the loop, or only every so many steps.",
        "PyTorch": "`.item()`, `float()`, `if`, `print` and `.cpu()` all wait for the GPU. Keep `value.detach()` on "
        "the GPU and read it after the loop, or only every so many steps.",
    },
    "readback_in_loop/mask": {
        "CUDA": "Keep the shape fixed, so that the host need not learn how many elements were selected.",
        "CuPy": "A boolean mask, `nonzero` and `unique` wait to learn the size of their result. Keep the shape "
        "fixed: `cp.where(mask, x, 0)` to select, `cp.copyto(x, value, where=mask)` to assign.",
        "PyTorch": "A boolean mask, `nonzero` and `unique` wait to learn the size of their result. Keep the shape "
        "fixed: `torch.where(mask, x, 0)` to select, `x.masked_fill_(mask, value)` to assign.",
    },
    "round_trip": {
        "CUDA": "Upload once before the loop and download once after it, and do any step in between in a kernel.",
        "CuPy": "Keep the data in a CuPy array between steps, in place of `.get()` and `cp.asarray()`.",
        "Numba": "Numba copies a NumPy argument to the GPU and back on every launch. Call `cuda.to_device()` once "
        "before the loop, and `copy_to_host()` once after it.",
        "PyTorch": "Keep the tensor on the GPU between steps, in place of `.cpu()` or `.numpy()` and `.cuda()`.",
    },
    "pageable_copy": {
        "CUDA": "Allocate the host buffer once with `cudaMallocHost`, and copy with `cudaMemcpyAsync`. Wait for the "
        "copy before you write to the buffer again.",
        "CuPy": "Allocate the host array once with `cupyx.empty_pinned`, and copy with `x.set(host, stream)`. Wait "
        "for the copy before you write to the array again.",
        "Numba": "Allocate the host array once with `cuda.pinned_array`, and give the copy a `stream=`. Wait for the "
        "copy before you write to the array again.",
        "PyTorch": "Pin the host tensor (`DataLoader(pin_memory=True)`, or `.pin_memory()` once) and copy with "
        "`non_blocking=True`. Wait for the copy before you write to that tensor again.",
    },
    "pageable_copy/download": {
        "CUDA": "Allocate the host buffer once with `cudaMallocHost`, and copy with `cudaMemcpyAsync`. Wait for an "
        "event recorded after the copy before you read the buffer.",
        "CuPy": "Allocate the host array once with `cupyx.empty_pinned`, and copy with "
        "`x.get(out=host, blocking=False)`. Wait with `stream.synchronize()` before you read the array.",
        "Numba": "Allocate the host array once with `cuda.pinned_array`, and give the copy a `stream=`. Wait with "
        "`stream.synchronize()` before you read the array.",
        "PyTorch": "Allocate the host tensor once with `pin_memory=True`, and copy with "
        "`host.copy_(x, non_blocking=True)`. Wait with `torch.cuda.synchronize()` before you read the tensor.",
    },
    "pageable_copy/staged": {
        "CUDA": "`cp.asarray` first copies a plain NumPy array into a pinned buffer, on the host. Make the data in an "
        "array from `cupyx.empty_pinned`, which is uploaded as it is.",
    },
    "pageable_copy/small": {
        "CUDA": "Upload these values once, or pass them as kernel arguments. If they change, use `cudaMemcpyAsync` "
        "from pinned memory.",
        "CuPy": "Make these small arrays once, before the loop, or pass plain numbers in their place.",
        "Numba": "Call `cuda.to_device()` on these small arrays once, or pass plain numbers in their place.",
        "PyTorch": "`torch.tensor(..., device=...)` and `.to(device)` wait for the stream, however small the data. "
        "Make the tensor once, use `torch.full` or a plain number, or copy with `non_blocking=True`.",
    },
    "alloc_in_loop": {
        "CUDA": "Allocate once and reuse the buffer, or use `cudaMallocAsync` and `cudaFreeAsync`, which do not wait.",
        "CuPy": "Let CuPy's memory pool serve these arrays (no `set_allocator(None)`, `runtime.malloc` or "
        "`free_all_blocks()` in the loop), or allocate once and pass `out=`.",
        "Numba": "Call `cuda.device_array()` once, before the loop, and reuse the array.",
        "PyTorch": "Let the caching allocator keep its blocks: no `torch.cuda.empty_cache()` in the loop. If memory is "
        "nearly full, try `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`.",
    },
    "alloc_in_loop/pinned": {"CUDA": "Pinning is slow. Pin one host buffer before the loop, and reuse it."},
    "launch_bound": {
        "CUDA": "Capture the launches once between `cudaStreamBeginCapture` and `cudaStreamEndCapture` and run them "
        "with `cudaGraphLaunch`, or give each kernel more work.",
        "CuPy": "Capture the launches once between `stream.begin_capture()` and `end_capture()` and run them with "
        "`graph.launch()`, or join them with `cupy.fuse`, or work on larger arrays.",
        "Numba": "Move the loop into the kernel, or give each launch more work, or capture the launches in a CUDA "
        "graph.",
        "PyTorch": 'Use `torch.compile(mode="reduce-overhead")` or `torch.cuda.graph`, or a larger batch.',
    },
    "host_bound": {
        "CUDA": "Do this work beforehand, in another thread or on the GPU. If it waits for a file or another "
        "process, queue GPU work before it.",
        "PyTorch": "Do this work beforehand, in another process or on the GPU. If it loads data, raise the "
        "`DataLoader`'s `num_workers` and set `persistent_workers=True`.",
    },
}

_ASSUMED = {
    "sync_in_loop": "the host does not need the results before the loop ends, and streams do not rely on the wait",
    "readback_in_loop": "the host does not need the value at once",
    "readback_in_loop/mask": "the code can do without the count, and its other kernels take as long as now",
    "round_trip": "the same data goes back and forth, and can stay on the GPU. If each copy is of new data, pin the "
    "buffers and copy asynchronously instead, which saves less",
    "pageable_copy/staged": "the data can be made in pinned memory, and is left alone until its upload is done",
    "pageable_copy/small": "these values need not be made and uploaded each time",
    "alloc_in_loop": "the buffers can be reused, and nothing relies on the wait inside a free",
    "launch_bound": "the same launches repeat, so that one graph serves. The profiler slows launches, so expect less "
    "without it",
    "host_bound": "all of this host work can go, so it is an upper bound",
    "host_bound/slowed": "all of this host work can go. **It may be far too high:** line marks slowed a hot loop of "
    "pure Python here many times over, as they do on Python 3.11 or while another thread is on a line of yours",
}
_BANDWIDTH_SOURCES = {
    "given": "as given",
    "trace": "as this trace's own pinned copies do",
    "assumed": "a guess from the GPU's generation; `--pinned-gbps` sets it",
}


class Advice(NamedTuple):
    title: str
    what: Text
    fix: Text
    assumes: Text


def advice(finding: Mapping[Any, Any], pinned: Bandwidth) -> Advice:
    """`finding` is a row of a diagnosis's findings, and `pinned` is that diagnosis's."""
    pattern, form = finding["pattern"], f"{finding['pattern']}/{finding['form']}"
    fixes = _FIXES.get(form, _FIXES[pattern])
    rate = pinned.download if finding["form"] == "download" else pinned.upload
    at_full_speed = f"pinned memory moves {number(rate / 1e9)} GB/s ({_BANDWIDTH_SOURCES[pinned.source]})"
    assumed = _ASSUMED.get(form) or _ASSUMED.get(pattern) or f"{at_full_speed}, and the host need not wait for a copy"
    fix = fixes.get(finding["library"], fixes["CUDA"])
    across = f"That is over {finding['processes']} processes." if finding["processes"] > 1 else ""
    return Advice(
        TITLES[pattern], sentences(_what(finding), across), say(fix), say(f"The saving assumes that {assumed}.")
    )


def _what(finding: Mapping[Any, Any]) -> Text | str:
    count, call, spent = finding["count"], finding["call"], duration(finding["spent_ns"])
    each, size = duration(finding["spent_ns"] / count), byte_size(finding["bytes"] / count)
    match finding["pattern"]:
        case "sync_in_loop":
            said = "The host waits {} in `{}`, for {} in all, and queues nothing meanwhile."
            return say(said, plural(count, "time"), call, spent)
        case "readback_in_loop":
            return f"The host reads {size} back {plural(count, 'time')}, and waits {spent} in all for it."
        case "round_trip":
            return f"Data goes to the GPU and back {plural(count, 'time')}: {byte_size(finding['bytes'])} in {spent}."
        case "pageable_copy":
            kind = "download" if finding["form"] == "download" else "upload"
            rate = number(finding["bytes"] / max(finding["spent_ns"], 1))
            speed = "" if finding["form"] == "small" else f", which is {rate} GB/s"
            return f"{plural(count, kind)} of {byte_size(finding['bytes'])} in all block the host for {spent}{speed}."
        case "alloc_in_loop":
            return say("{} of `{}` and their frees hold the host for {}.", plural(count, "call"), call, spent)
        case "launch_bound":
            return f"{plural(count, 'launch', 'launches')} take the host {each} each, and the GPU runs out of work."
    return f"The host runs its own code {plural(count, 'time')}, for {each} on average, with too little work queued."
