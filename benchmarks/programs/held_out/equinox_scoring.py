"""Scores batches with an Equinox network, and waits for each one's result."""

from collections.abc import Callable

import equinox as eqx
import jax

PATTERN = "sync_in_loop"
scores: list[jax.Array] = []


def wait() -> None:
    jax.block_until_ready(scores)


def build(fixed: bool) -> Callable[[], None]:
    weights, shape = eqx.partition(eqx.nn.MLP(1024, 16, 2048, 4, key=jax.random.key(0)), eqx.is_array)
    batches = [jax.random.normal(jax.random.key(seed), (2048, 1024)) for seed in range(16)]

    @jax.jit
    def score(weights: eqx.Module, batch: jax.Array) -> jax.Array:
        return jax.nn.softmax(jax.vmap(eqx.combine(weights, shape))(batch))

    def step() -> None:
        scores.clear()
        for batch in batches:
            result = score(weights, batch)
            scores.append(result if fixed else result.block_until_ready())  # cause

    return step
