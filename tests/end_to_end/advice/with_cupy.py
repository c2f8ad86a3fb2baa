import cupy
import cupy as cp
import cupyx
import numpy as np
import pytest
from cupyx.scipy import sparse
from numpy.testing import assert_allclose, assert_array_equal
from waiting import keep_busy, waits

DATA = np.random.default_rng(0).random(2**22, np.float32)


def memory_pool():
    x, pool = cp.asarray(DATA), cp.get_default_memory_pool()
    out = x * 2
    assert (x * 2).data.ptr == (x * 2).data.ptr
    assert not waits(lambda: x * 2) and not waits(lambda: cp.multiply(x, 2, out=out))
    assert waits(lambda: ((x * 2).shape, pool.free_all_blocks()))
    assert waits(lambda: cp.cuda.runtime.free(cp.cuda.runtime.malloc(x.nbytes)))
    cp.cuda.set_allocator(None)
    assert waits(lambda: x * 2)
    assert_array_equal(out.get(), DATA * 2)


def graph_and_fuse():
    def step(x):
        return cp.sin(x) * 2 + x

    x = cp.asarray(DATA)
    assert_allclose(cupy.fuse(step)(x).get(), step(x).get(), rtol=1e-5)
    with cp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        y = step(x)
        graph = stream.end_capture()
    for _ in range(3):
        x += 1
        expected = step(x)
        graph.launch()
        assert_array_equal(y.get(), expected.get())


def default_stream_is_not_captured():
    with pytest.raises(RuntimeError, match=r"(?i)captur"):
        cp.cuda.get_current_stream().begin_capture()


def _is_not_captured(library, code):
    code()
    cp.cuda.Device().synchronize()
    with cp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(NotImplementedError, match=library):
            code()
        stream.end_capture()


def cublas_cusolver_and_curand_are_not_captured():
    matrix = cp.eye(64)
    _is_not_captured("cuBLAS", lambda: matrix @ matrix)
    _is_not_captured("cuSOLVER", lambda: cp.linalg.cholesky(matrix))
    _is_not_captured("cuRAND", lambda: cp.random.rand(64))


def cusparse_is_not_captured():
    matrix, vector = sparse.identity(64, format="csr"), cp.ones(64)
    _is_not_captured("cuSPARSE", lambda: matrix @ vector)


def asarray_stages_only_plain_arrays():
    for host, seen in [(np.empty_like(DATA), 1), (cupyx.empty_pinned(DATA.shape, DATA.dtype), 2)]:
        host[:] = 1
        cp.asarray(host).get()
        keep_busy()
        x = cp.asarray(host)
        host[:] = 2  # too soon, as the advice warns
        assert_array_equal(x.get(), seen)


def pinned_copies():
    x, host = cp.asarray(DATA), cupyx.empty_pinned(DATA.shape, DATA.dtype)
    assert not waits(lambda: x.get(out=host, blocking=False))
    cp.cuda.get_current_stream().synchronize()
    assert_array_equal(host, x.get())
    host += 1
    stream = cp.cuda.get_current_stream()
    assert not waits(lambda: x.set(host, stream))
    assert_array_equal((x * 2).get(), (cp.asarray(DATA + 1) * 2).get())


def masks():
    x, value = cp.asarray(DATA[:999]), 7
    mask, expected = x > 0.5, x.copy()
    assert waits(lambda: x[mask]) and waits(lambda: cp.nonzero(mask))
    assert not waits(lambda: cp.where(mask, x, 0).sum() / mask.sum())
    assert_allclose(float(cp.where(mask, x, 0).sum() / mask.sum()), float(x[mask].mean()), rtol=1e-5)
    expected[mask] = value
    assert not waits(lambda: cp.copyto(x, value, where=mask))
    assert_array_equal(x.get(), expected.get())


def mask_of_rows():
    x = cp.asarray(DATA[:999].reshape(-1, 3))
    rows = x[:, 0] > 0.5
    mask = cp.broadcast_to(rows[:, None], x.shape)
    assert_allclose(float(cp.where(mask, x, 0).sum() / mask.sum()), float(x[rows].mean()), rtol=1e-5)


def reduced_on_the_gpu():
    x = cp.asarray(DATA)
    assert float(x.max()) == x.get().max()


def unique_waits():
    x = cp.asarray(DATA[:999])
    assert waits(lambda: cp.unique(x))


def readbacks():
    value, total = cp.asarray(DATA[:9]).sum(), cp.zeros((), np.float32)
    assert waits(lambda: float(value)) and waits(lambda: int(value)) and waits(lambda: 1 if value else 0)
    assert waits(lambda: print(value)) and waits(lambda: value.get())
    assert not waits(lambda: cp.add(total, value, out=total))
    assert float(total) == 2 * float(value)


def two_streams():
    x, stream = cp.asarray(DATA), cp.cuda.Stream(non_blocking=True)
    with stream:
        cp.negative(x).get()
    cp.add(x, 0, out=x)
    keep_busy()
    x += 1
    event = cp.cuda.get_current_stream().record()
    stream.wait_event(event)
    with stream:
        y = cp.negative(x)
    assert not event.done
    stream.synchronize()
    assert_array_equal(y.get(), -(DATA + 1))


def download_into_its_place():
    x, frames, i = cp.asarray(DATA), np.zeros((2, len(DATA)), np.float32), 1
    x.get(out=frames[i])
    assert_array_equal(frames, [0 * DATA, DATA])
