"""JAX programs that tuned nothing."""

import jax
import jax.numpy as jnp
from record import shows
from tuning_jax import random


@shows("unfused_elementwise")
def log_density(fixed):
    def density(x, mean, scale):
        return -0.5 * ((x - mean) / (scale + 1)) ** 2 - jnp.log(scale + 1) - 0.919

    arrays, function = [random(3 << 24) + shift for shift in range(3)], jax.jit(density) if fixed else density
    return lambda: function(*arrays)


@shows("full_precision")
def covariance(fixed):
    x, precision = random(32768, 1536), "tensorfloat32" if fixed else "float32"
    product = jax.jit(lambda x: jnp.matmul(x.T, x, precision=precision) / len(x))
    return lambda: product(x)
