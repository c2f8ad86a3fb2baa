"""What to do about each pattern, in JAX's terms."""

from gapline.libraries import Advice
from gapline.libraries.jax import COMPILING

_RECOMPILING = (
    "JAX compiles for each new function and each new shape. Call `jax.jit` once, outside the loop, and pad "
    "arrays to one shape. `JAX_EXPLAIN_CACHE_MISSES=1` says what is new."
)
_JIT = "Put the whole step in one function under `jax.jit`, with any loop in it as `jax.lax.scan`."

ADVICE = {
    "round_trip": (Advice("Keep the data in a JAX array between steps, and use `jax.numpy` on it, not NumPy."),),
    "download_to_reduce": (Advice("Reduce the array with `jax.numpy`, and read only the result."),),
    "readback_in_loop": (
        Advice(
            "`float()`, `if`, `print` and `np.asarray()` all wait for the GPU. Keep the value as a JAX array {later}"
        ),
    ),
    "pageable_copy": (
        Advice(
            "JAX copies a NumPy argument to the GPU on every call, by way of a buffer of its own. Call "
            "`jax.device_put` once on data that does not change, and prepare new batches with it on another thread.",
            "|small|staged",
        ),
    ),
    "sync_in_loop": (Advice("Call `block_until_ready` once, after the loop.", "asleep"),),
    "host_bound": (Advice(_RECOMPILING, "compiling", frames=COMPILING), Advice(_RECOMPILING, "compiling")),
    "launch_bound": (
        Advice(
            "Each step is one compiled call already. Run many in one call: put the loop's body in "
            "`jax.lax.fori_loop`, under `jax.jit`, for as many steps as need nothing from the host.",
            "one_call",
        ),
        Advice("{only}Put them in one function under `jax.jit`.", "piece"),
        Advice(
            "The calls or shapes differ from step to step, and `jax.jit` compiles again for each new shape. If the "
            "arrays can be padded to one shape, do that, and put the whole step in one function under `jax.jit`.",
            "varies",
        ),
        Advice(
            "No one function under `jax.jit` can hold this step, as a library reads values back between its launches. "
            "Larger batches help.",
            "steered",
        ),
        Advice(
            f"{_JIT} The few steps with other shapes cost one more compilation for each shape. {{occasional}}",
            when=lambda step, _: not step.is_uniform,
        ),
        Advice(f"{_JIT} {{occasional}}"),
    ),
    "unfused_elementwise": (Advice("Put these operations in one function, and decorate it with `@jax.jit`."),),
    "full_precision": (Advice('Ask for the precision `"tensorfloat32"`, not `"highest"` or `"float32"`. {tf32}'),),
}
