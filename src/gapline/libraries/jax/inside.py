"""JAX's part of the probe. `capture/probe/libraries.py` says what each function is for."""

import sys
from collections.abc import Callable
from typing import Any


def settings(jax: Any) -> dict[str, Callable[[], Any]]:
    def memory(name: str) -> int:  # asking JAX for its devices would start it
        return sys.modules["jax._src.xla_bridge"]._backends["cuda"].local_devices()[0].memory_stats()[name]

    return {
        "matmul_precision": lambda: jax.config.jax_default_matmul_precision,
        "x64": lambda: jax.config.jax_enable_x64,
        "peak_allocated_bytes": lambda: memory("peak_bytes_in_use"),
        "peak_reserved_bytes": lambda: memory("peak_pool_bytes"),
    }


def _is_array(jax: Any, value: Any) -> bool:
    return isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)


def kind_of(jax: Any, value: Any) -> str | None:
    return "jax" if _is_array(jax, value) else "jitted" if type(value).__name__ == "PjitFunction" else None


def parts_of(jax: Any, value: Any) -> dict[Any, Any] | None:
    """Of a library's own kind of tree, such as a training state."""
    if type(value) in (dict, list, tuple) or jax.tree_util.all_leaves([value]):
        return None
    return dict(enumerate(jax.tree_util.tree_leaves(value)))


def numbers_of(jax: Any, value: Any) -> tuple[Any, float, Callable[[Any], Any]] | None:
    """On the host, as JAX would compile anew for each shape."""
    if not _is_array(jax, value):
        return None
    numpy = sys.modules["numpy"]
    flat = numpy.asarray(value).reshape(-1)
    if flat.dtype.kind == "V":  # bfloat16 and its like
        return flat.astype("float32"), float(jax.numpy.finfo(flat.dtype).eps), numpy.asarray
    return flat, -1, numpy.asarray
