import logging
from logging.handlers import BufferingHandler

import jax
import jax.numpy
import numpy as np
from numpy.testing import assert_allclose

DATA = np.random.default_rng(0).random(1000, np.float32)


def _step(x):
    return jax.numpy.sin(x) + 1


def jit_scan_and_device_put():
    expected, x, step = DATA, jax.device_put(DATA), jax.jit(_step)
    step(x)
    with jax.transfer_guard("disallow"):
        for _ in range(9):
            x = step(x)
    for _ in range(9):
        expected = np.asarray(step(expected))
    scanned, _ = jax.lax.scan(lambda x, _: (_step(x), None), DATA, length=9)
    assert_allclose(x.block_until_ready(), expected, rtol=1e-5)
    assert_allclose(scanned, expected, rtol=1e-5)


def readbacks():
    @jax.jit
    def slow(x):
        for _ in range(60):
            x = jax.numpy.matmul(x, x, precision="highest")
        return x[0, 0]

    matrix = jax.numpy.eye(4096)
    slow(matrix).block_until_ready()
    for read in [lambda x: float(x), lambda x: 1 if x else 0, lambda x: print(x), lambda x: np.asarray(x)]:
        value = slow(matrix)
        assert not value.is_ready()
        read(value)
        assert value.is_ready() and value == 1


def no_retracing():
    logging.getLogger("jax").addHandler(log := BufferingHandler(1000))
    total = jax.jit(lambda x: x.sum())
    expected = [total(DATA[:size]) for size in (5, 6, 7)]
    assert any("CACHE MISS" in record.getMessage() for record in log.buffer)
    total(DATA[:8])
    log.flush()
    assert_allclose([total(np.pad(DATA[:size], (0, 8 - size))) for size in (5, 6, 7)], expected, rtol=1e-5)
    assert not log.buffer


def one_more_compilation_for_a_last_batch():
    traced = []
    step = jax.jit(lambda x: traced.append(x.shape) or _step(x))
    for batch in np.split(DATA, [300, 600, 900]) * 3:
        assert_allclose(step(batch), _step(batch), rtol=1e-5)
    assert traced == [(300,), (100,)]


def many_steps_in_one_call():
    expected = DATA
    for _ in range(9):
        expected = _step(expected)
    assert_allclose(jax.jit(lambda x: jax.lax.fori_loop(0, 9, lambda _, x: _step(x), x))(DATA), expected, rtol=1e-5)
