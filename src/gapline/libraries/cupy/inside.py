"""CuPy's part of the probe. `capture/probe/libraries.py` says what each function is for."""

import sys
from collections.abc import Callable
from typing import Any


def settings(cupy: Any) -> dict[str, Callable[[], Any]]:
    return {
        "memory_pool": lambda: isinstance(getattr(cupy.cuda.get_allocator(), "__self__", None), cupy.cuda.MemoryPool),
        "peak_reserved_bytes": lambda: cupy.cuda.get_allocator().__self__.total_bytes(),  # a pool keeps what it took
    }


def kind_of(cupy: Any, value: Any) -> str | None:
    return "cupy" if isinstance(value, cupy.ndarray) else None


def leaves_of(cupy: Any, value: Any) -> str | None:
    """`cupy` for a list of floating-point arrays."""
    items = value if type(value) is list else []
    return "cupy" if items and all(kind_of(cupy, each) and each.dtype.kind in "fc" for each in items) else None


def numbers_of(cupy: Any, value: Any, few: int) -> tuple[Any, float, Callable[[Any], Any]] | None:
    if not isinstance(value, cupy.ndarray):
        return None
    if value.size <= few:
        return value.get().reshape(-1), -1, sys.modules["numpy"].asarray
    return value.reshape(-1), -1, cupy.asarray


def nudge(cupy: Any, value: Any, share: float) -> bool | None:
    if not (isinstance(value, cupy.ndarray) and value.dtype.kind == "f"):
        return None
    value *= 1 + share * cupy.sin(value * 1e4) * (value != value.round())
    return True


def repeat(cupy: Any, run: Any) -> None:
    """Its generators take their seed from CUPY_SEED."""
    run.watch_saving(cupy, "save", "savez")
    launch = cupy.cuda.runtime.graphLaunch
    cupy.cuda.runtime.graphLaunch = lambda *arguments: (run.replayed_a_graph(), launch(*arguments))[1]
