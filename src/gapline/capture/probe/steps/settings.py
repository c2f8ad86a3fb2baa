"""What the program's libraries are set to, so that no advice names what is in use already. It imports none of them."""

import gc
import os
import platform
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_LIBRARIES = "cupy flax jax lightning numba numpy pytorch_lightning timm torch torchmetrics transformers triton"
_MOST_LISTED = 8
_OPTIMIZER_FLAGS = ("fused", "foreach", "capturable")
_BREAKS = ("graph_break", "unimplemented")  # the second is one in a loop, which leaves the function uncompiled


def compilations() -> dict[str, int]:
    """Dynamo's counts so far, if it has compiled anything."""
    with suppress(Exception):
        counters = sys.modules["torch._dynamo.utils"].counters
        if versions := sys.modules["torch._dynamo.convert_frame"].FRAME_COMPILE_COUNTER.values():
            return {
                "graphs": counters.get("stats", {}).get("unique_graphs", 0),
                "graph_breaks": sum(sum(counters.get(kind, {}).values()) for kind in _BREAKS),
                "recompiles": sum(count - 1 for count in versions),
            }
    return {}


def settings(earlier_compilations: dict[str, int]) -> dict[str, Any]:
    """Numbers, flags and the names of library classes only. A fact that cannot be read is left out."""
    modules = sys.modules
    facts: dict[str, Any] = {
        "python": platform.python_version(),
        "cpus": len(os.sched_getaffinity(0)),
        "versions": {
            name: str(getattr(modules[name], "__version__", "")) for name in _LIBRARIES.split() if name in modules
        },
    }
    if now := compilations():
        steady = {f"steady_{name}": count - earlier_compilations.get(name, 0) for name, count in now.items()}
        facts["dynamo"] = now | steady
    for library, readers in (("torch", _TORCH), ("jax", _JAX), ("cupy", _CUPY)):
        for name, read in readers.items() if library in modules else ():
            with suppress(Exception):
                facts[library] = facts.get(library, {}) | {name: read(modules[library])}
    return facts


def _live(kind: type) -> list[Any]:
    objects = gc.get_objects()
    kinds = {each for each in set(map(type, objects)) if kind in each.__mro__}
    return [each for each in objects if type(each) in kinds][:_MOST_LISTED] if kinds else []


def _data_loaders(torch: Any) -> list[dict[str, Any]]:
    names = ("num_workers", "pin_memory", "persistent_workers", "prefetch_factor", "batch_size")
    # One that is being read is known by its iterator, which may have outlived it.
    iterators = _live(torch.utils.data.dataloader._BaseDataLoaderIter)
    active = [
        {name: getattr(each, f"_{name}", None) for name in names[:-1]}
        | {"batch_size": getattr(each._index_sampler, "batch_size", None)}
        for each in iterators
    ]
    return active or [{name: getattr(each, name) for name in names} for each in _live(torch.utils.data.DataLoader)]


def _optimizers(torch: Any) -> list[dict[str, Any]]:
    facts = {  # a wrapper, such as Lightning's, shares the defaults of the optimizer inside it
        id(each.defaults): {"name": type(each).__name__, **{name: each.defaults.get(name) for name in _OPTIMIZER_FLAGS}}
        for each in sorted(_live(torch.optim.Optimizer), key=lambda each: -len(type(each).__mro__))
    }
    return list(facts.values())


def _held_by_optimizers(torch: Any) -> dict[str, int]:
    def size(values: Any) -> int:
        return sum({id(each): each.nbytes for each in values if torch.is_tensor(each) and each.is_cuda}.values())

    every = _live(torch.optim.Optimizer)
    return {
        "parameters": size(each for one in every for group in one.param_groups for each in group["params"]),
        "optimizer_state": size(each for one in every for state in one.state.values() for each in state.values()),
    }


def _on_gpu(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda torch: read(torch) if torch.cuda.is_initialized() else None


_TORCH: dict[str, Callable[[Any], Any]] = {
    "float32_matmul_precision": lambda torch: torch.get_float32_matmul_precision(),
    "matmul_fp32_precision": lambda torch: torch.backends.cuda.matmul.fp32_precision,
    "cudnn_allow_tf32": lambda torch: torch.backends.cudnn.allow_tf32,
    "cudnn_benchmark": lambda torch: torch.backends.cudnn.benchmark,
    "deterministic": lambda torch: torch.are_deterministic_algorithms_enabled(),
    "anomaly_detection": lambda torch: torch.is_anomaly_enabled(),
    "validate_args": lambda torch: torch.distributions.Distribution._validate_args,
    "threads": lambda torch: torch.get_num_threads(),
    "data_loaders": _data_loaders,
    "optimizers": _optimizers,
    "held_bytes": _held_by_optimizers,
    "peak_allocated_bytes": _on_gpu(lambda torch: torch.cuda.max_memory_allocated()),
    "peak_reserved_bytes": _on_gpu(lambda torch: torch.cuda.max_memory_reserved()),
    "allocation_retries": _on_gpu(lambda torch: torch.cuda.memory_stats()["num_alloc_retries"]),
}


def _jax_memory(name: str) -> Callable[[Any], Any]:
    backends = "jax._src.xla_bridge"  # asking JAX for its devices would start it
    return lambda jax: sys.modules[backends]._backends["cuda"].local_devices()[0].memory_stats()[name]


_JAX: dict[str, Callable[[Any], Any]] = {
    "matmul_precision": lambda jax: jax.config.jax_default_matmul_precision,
    "x64": lambda jax: jax.config.jax_enable_x64,
    "peak_allocated_bytes": _jax_memory("peak_bytes_in_use"),
    "peak_reserved_bytes": _jax_memory("peak_pool_bytes"),
}
_CUPY: dict[str, Callable[[Any], Any]] = {
    "memory_pool": lambda cupy: isinstance(getattr(cupy.cuda.get_allocator(), "__self__", None), cupy.cuda.MemoryPool),
    "peak_reserved_bytes": lambda cupy: cupy.cuda.get_allocator().__self__.total_bytes(),  # a pool keeps what it took
}
