"""Runs cuda.compute's algorithms with their compiling and allocation done beforehand."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any

import cupy as cp
from _cuda import Launch, cached_build
from cuda.compute import OpKind, deserialize, serialize


def prepare_sum(make: Callable[..., Any], x: cp.ndarray, out: cp.ndarray, **initial: Any) -> Launch:
    """Binds an algorithm that adds to its arrays and its scratch memory."""
    arguments = {"d_in": x, "d_out": out, "op": OpKind.PLUS, **initial}
    algorithm = _load_or_build(f"{make.__name__}-{x.dtype}", partial(make, **arguments))
    run = partial(algorithm, num_items=x.size, **arguments)
    scratch = cp.empty(run(temp_storage=None), cp.uint8)

    def launch() -> None:
        run(temp_storage=scratch)

    return launch


def _load_or_build(name: str, build: Callable[[], Any]) -> Any:
    """A build takes seconds, and cuda.compute keeps it only for the life of the process."""
    target = f"cuda{cp.cuda.runtime.runtimeGetVersion()}-sm{cp.cuda.Device().compute_capability}"
    return cached_build(f"{name}-{version('cuda-cccl')}-{target}", lambda: serialize(build()), deserialize)
