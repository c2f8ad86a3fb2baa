from importlib import import_module

import cupy as cp
import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_array_equal
from waiting import waits

DATA = np.arange(2**20, dtype=np.float32)
GRID = len(DATA) // 256, 256


@cuda.jit
def _add(x, number, out):
    out[cuda.grid(1)] = x[cuda.grid(1)] + number


def arrays_stay_on_the_gpu():
    expected, x, out = DATA.copy(), cuda.to_device(DATA), cuda.device_array(DATA.shape, DATA.dtype)
    assert waits(lambda: _add[GRID](expected, 1, np.empty_like(DATA)))
    _add[GRID](DATA, 1, expected)
    assert not waits(lambda: _add[GRID](x, 1, out))
    cuda.synchronize()
    assert_array_equal(out.copy_to_host(), expected)
    assert waits(lambda: out[0]) and waits(lambda: out.copy_to_host())


def pinned_copies():
    x, host, stream = cuda.to_device(DATA), cuda.pinned_array(DATA.shape, DATA.dtype), cuda.stream()
    host[:] = DATA + 1
    assert waits(lambda: x.copy_to_device(host))
    assert not waits(lambda: x.copy_to_device(host, stream=stream))
    _add[(*GRID, stream)](x, 1, x)
    assert not waits(lambda: x.copy_to_host(host, stream=stream))
    stream.synchronize()
    assert_array_equal(host, DATA + 2)


def another_librarys_array():
    x = cp.asarray(DATA)
    assert waits(lambda: cuda.as_cuda_array(x))
    assert not waits(lambda: _add[GRID](cuda.as_cuda_array(x, sync=False), 1, cuda.as_cuda_array(x, sync=False)))
    assert_array_equal(x.get(), DATA + 2)


def no_interface_sync():
    x = cp.asarray(DATA)
    assert not waits(lambda: _add[GRID](cuda.as_cuda_array(x), 1, x))
    assert_array_equal(x.get(), DATA + 2)


def reduced_on_the_gpu():
    cupy, x = pytest.importorskip("cupy"), cuda.to_device(np.arange(9.0))
    assert float(cupy.asarray(x).max()) == x.copy_to_host().max()
    assert cupy.asarray(x).data.ptr == x.__cuda_array_interface__["data"][0]


def download_into_its_place():
    x, frames, i = cuda.to_device(DATA), np.zeros((2, len(DATA)), np.float32), 1
    x.copy_to_host(frames[i])
    assert_array_equal(frames, [0 * DATA, DATA])


def launches_in_a_graph():
    driver = import_module("cuda.bindings.driver")
    x, stream = cuda.to_device(DATA), cuda.stream()
    _add[GRID](x, 1, x)
    handle = stream.__cuda_stream__()[1]
    driver.cuStreamBeginCapture(handle, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
    _add[(*GRID, stream)](x, 1, x)
    graph = driver.cuGraphInstantiate(driver.cuStreamEndCapture(handle)[1], 0)[1]
    for _ in range(3):
        driver.cuGraphLaunch(graph, 0)
    assert_array_equal(x.copy_to_host(), DATA + 4)
