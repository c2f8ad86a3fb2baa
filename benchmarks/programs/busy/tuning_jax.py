"""JAX programs that the rules were tuned on."""

import jax
import jax.numpy as jnp
import numpy as np
from record import shows


def random(*shape, dtype="float32"):
    return jnp.asarray(np.random.default_rng(0).random(shape, np.float32), dtype)


@shows("unfused_elementwise")
def jax_chain(fixed):
    def pull(x, v):
        return x + 0.01 * (v - 0.01 * x / jnp.sqrt(x * x + v * v + 1e-3) ** 3)

    x, v, function = random(1 << 26), random(1 << 26), jax.jit(pull) if fixed else pull
    return lambda: function(x, v)


@shows("full_precision")
def jax_highest(fixed):
    x, w, precision = random(8192, 2048), random(2048, 2048), "tensorfloat32" if fixed else "highest"
    layers = jax.jit(
        lambda x, w: jnp.tanh(jnp.matmul(jnp.tanh(jnp.matmul(x, w, precision=precision)), w, precision=precision))
    )
    return lambda: layers(x, w)
