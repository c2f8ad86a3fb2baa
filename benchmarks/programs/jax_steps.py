"""Small JAX programs, each with a fault and its fix, to record under jax.profiler and under nsys.

python jax_steps.py PROGRAM [--fixed] [--jax-profile FOLDER]
"""

import argparse
import contextlib
import ctypes
import fcntl
import time

import jax
import jax.numpy as jnp
import numpy as np

STEPS = 8
WIDTH = 1024
BATCH = 4096


def loss_of(weights, x):
    y = x
    for w in weights:
        y = jnp.tanh(y @ w)
    return jnp.mean((y - x) ** 2)


@jax.jit
def train(weights, x):
    loss, gradients = jax.value_and_grad(loss_of)(weights, x)
    return [w - 0.01 * g for w, g in zip(weights, gradients, strict=True)], loss


def initial():
    random = np.random.default_rng(0)
    weights = [jnp.asarray(random.normal(0, 0.03, (WIDTH, WIDTH)), jnp.float32) for _ in range(3)]
    return weights, random.normal(0, 1, (BATCH, WIDTH)).astype(np.float32)


def readback(fixed):
    weights, batch = initial()
    batch, losses = jnp.asarray(batch), []
    while True:
        weights, loss = train(weights, batch)
        losses.append(loss if fixed else float(loss))  # cause
        yield weights


def upload(fixed):
    weights, batch = initial()
    batch = jnp.asarray(batch) if fixed else batch
    while True:
        weights, _ = train(weights, batch)  # cause
        yield weights


def eager(fixed):
    def relax(x):
        for _ in range(6):
            x = 0.5 * jnp.sin(x) + x
        return x

    relax = jax.jit(relax) if fixed else relax
    x = jnp.ones(4096)
    while True:
        x = relax(x)  # cause
        yield x


def looped(fixed):
    """A loop on the device, whose condition is read back in each turn unless its length is known."""
    w = initial()[0][0]

    @jax.jit
    def iterate(x, turns):
        return jax.lax.fori_loop(0, 5 if fixed else turns, lambda _, y: jnp.tanh(y @ w), x)

    x = jnp.ones((256, WIDTH))
    while True:
        with jax.profiler.TraceAnnotation("iterate"):
            x = iterate(x, 5)
        yield x


@contextlib.contextmanager
def cuda_profiler():
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuProfilerStart()
    yield
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuProfilerStop()


def main():
    programs = {program.__name__: program for program in (readback, upload, eager, looped)}
    parser = argparse.ArgumentParser()
    parser.add_argument("program", choices=programs)
    parser.add_argument("--fixed", action="store_true")
    parser.add_argument("--jax-profile", metavar="FOLDER")
    parser.add_argument("--mark-steps", action="store_true")
    options = parser.parse_args()
    steps = programs[options.program](options.fixed)

    for _ in range(10):
        jax.block_until_ready(next(steps))
    lock = open(__file__)  # noqa: PTH123, SIM115 (copies of this program start together, and measure in turn)
    fcntl.flock(lock, fcntl.LOCK_EX)
    start = time.perf_counter()
    for _ in range(100):
        result = next(steps)
    jax.block_until_ready(result)
    print(f"{(time.perf_counter() - start) * 10:.4f} ms a step with no profiler")

    folder = options.jax_profile
    with jax.profiler.trace(folder, create_perfetto_trace=True) if folder else cuda_profiler():
        for number in range(STEPS):
            mark = jax.profiler.StepTraceAnnotation if options.mark_steps else lambda *_, **__: contextlib.nullcontext()
            with mark("train", step_num=number):
                result = next(steps)
        jax.block_until_ready(result)
        fcntl.flock(lock, fcntl.LOCK_UN)


if __name__ == "__main__":
    main()
