"""JAX, whose kernels XLA writes."""

from gapline.libraries import Library

COMPILING = r"jax/_src/(?:compiler|interpreters/partial_eval)\.py:"
WAITING = r"jax/_src/.*block_until_ready$"
WAITING_LINE = r"^[^#]*\bblock_until_ready\("
PASSES = r"^wrapped_|^loop_\w+_fusion"  # each is of one operation only if it is all that its program runs
LOOP_TURN_NS = 25_000  # what the host takes for a turn of `fori_loop`, as measured with JAX 0.11

LIBRARY = Library(
    "jax",
    "JAX",
    kernels=r"^(?:loop|input|gemm)_\w*fusion\w*$|^(?:fusion|wrapped_[a-z_]+)(?:_\d+)?$|\bxla::",
    dispatching=r"^jax/",
    compiling=COMPILING,
)
