"""JAX's part of the probe. `capture/probe/libraries.py` says what each function is for."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

_STATEFUL = r"\brandom\.|\bflax\.nnx\.|PRNGSequence|\b_io\."
_PURE = r"builtins\.(function|str)\b|functools\.partial|GradientTransformation|linen\.module\.Module|haiku.*Transformed"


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


def _has_started() -> bool:
    """And has not only been imported."""
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


def kind_of(jax: Any, value: Any) -> str | None:
    """A `pure` one never changes, and a `stateful` one does so when it is used."""
    if isinstance(value, jax.Array) or type(value).__name__ == "PjitFunction":
        return "jax" if isinstance(value, jax.Array) else "jitted"
    if not _has_started():
        return None
    bases = " ".join(f"{each.__module__}.{each.__name__}" for each in type(value).__mro__)
    if isinstance(value, Iterator) or re.search(_STATEFUL, bases):
        return "stateful"
    return "pure" if re.search(_PURE, bases) else "tree" if leaves_of(jax, value) else None


def leaves_of(jax: Any, value: Any) -> str | None:
    """`jax` if `jax.jit` would give it back as it is. A training state may begin with a plain count of its steps."""
    with suppress(Exception):
        leaves = jax.tree_util.tree_leaves(value)
        arrays = [each for each in leaves if type(each) not in (int, float)]
        if not arrays or leaves[0] is value or not all(hasattr(each, "dtype") for each in arrays):
            return None
        counts = sum(type(each) is int for each in leaves) if hasattr(value, "replace") else 0
        if sum(isinstance(each, jax.Array) for each in arrays) + counts < len(leaves):
            return "mixed"
        dicts = jax.tree_util.tree_leaves(value, lambda each: type(each) is dict and list(each) != sorted(each))
        return "jax in another order" if any(type(each) is dict for each in dicts) else "jax"
    return None


def is_foreign(jax: Any, value: Any) -> bool:
    numpy = sys.modules["numpy"]
    taken = (int, float, complex, numpy.number, numpy.bool_, numpy.ndarray, jax.Array)
    with suppress(Exception):
        return not all(isinstance(each, taken) for each in jax.tree_util.tree_leaves(value))
    return True


def observe(jax: Any, observer: Any) -> None:
    def begin() -> None:
        if _has_started():
            observer.watch_lines()

    observer.when_observing.append(begin)


def parts_of(jax: Any, value: Any) -> dict[Any, Any] | None:
    """Of a library's own kind of tree, such as a training state."""
    if type(value) in (dict, list, tuple) or jax.tree_util.all_leaves([value]):
        return None
    return dict(enumerate(jax.tree_util.tree_leaves(value)))


def numbers_of(jax: Any, value: Any, few: int) -> tuple[Any, float, Callable[[Any], Any]] | None:
    """On the host, as JAX would compile anew for each shape."""
    if not _is_array(jax, value):
        return None
    numpy = sys.modules["numpy"]
    flat = numpy.asarray(value).reshape(-1)
    if flat.dtype.kind == "V":  # bfloat16 and its like
        return flat.astype("float32"), float(jax.numpy.finfo(flat.dtype).eps), numpy.asarray
    return flat, -1, numpy.asarray


def nudge(jax: Any, value: Any, share: float) -> bool | None:
    """An array never changes, so it is given another's memory."""
    if not (_is_array(jax, value) and value.dtype.kind == "f" and not value.weak_type):
        return None
    numpy = sys.modules["numpy"]
    host = numpy.array(value)
    host *= 1 + share * numpy.sin(host * 1e4) * (host != host.round())
    value._replace_with(jax.device_put(host, value.sharding if value.committed else None))
    return True
