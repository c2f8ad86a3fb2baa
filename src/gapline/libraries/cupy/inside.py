"""CuPy's part of the probe. `capture/probe/libraries.py` says what each function is for."""

from collections.abc import Callable
from typing import Any


def settings(cupy: Any) -> dict[str, Callable[[], Any]]:
    return {
        "memory_pool": lambda: isinstance(getattr(cupy.cuda.get_allocator(), "__self__", None), cupy.cuda.MemoryPool),
        "peak_reserved_bytes": lambda: cupy.cuda.get_allocator().__self__.total_bytes(),  # a pool keeps what it took
    }


def kind_of(cupy: Any, value: Any) -> str | None:
    return "cupy" if isinstance(value, cupy.ndarray) else None


def numbers_of(cupy: Any, value: Any) -> tuple[Any, float, Callable[[Any], Any]] | None:
    return (value.reshape(-1), -1, cupy.asarray) if isinstance(value, cupy.ndarray) else None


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
