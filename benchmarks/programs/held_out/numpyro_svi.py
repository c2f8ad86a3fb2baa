"""Fits a Bayesian logistic regression with NumPyro, and calls its compiled update from a Python loop."""

from collections.abc import Callable

import jax
import numpyro
from numpyro import distributions, infer

PATTERN = "launch_bound"
state: list[object] = []


def wait() -> None:
    jax.block_until_ready(state)


def model(features: jax.Array, labels: jax.Array) -> None:
    weights = numpyro.sample("weights", distributions.Normal().expand([features.shape[1]]).to_event(1))
    numpyro.sample("labels", distributions.Bernoulli(logits=features @ weights).to_event(1), obs=labels)


def build(fixed: bool) -> Callable[[], None]:
    features = jax.random.normal(jax.random.key(0), (4096, 32))
    data = features, (features.sum(1) > 0).astype("int32")
    svi = infer.SVI(model, infer.autoguide.AutoNormal(model), numpyro.optim.Adam(0.01), infer.Trace_ELBO())
    state[:] = [svi.init(jax.random.key(1), *data)]
    update = jax.jit(svi.update)
    updates = jax.jit(lambda first, *data: jax.lax.scan(lambda now, _: svi.update(now, *data), first, length=50))

    def step() -> None:
        for _ in range(1 if fixed else 50):
            state[0], _losses = (updates if fixed else update)(state[0], *data)  # cause

    return step
