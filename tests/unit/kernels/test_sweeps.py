"""A sweep's checks, on a device that is the host's memory, whose kernels are Python functions."""

import ctypes
import math

import numpy as np
import pytest

from gapline.kernels.ptx.memory import Argument
from gapline.kernels.sweep import worker
from gapline.kernels.sweep.plan import SweepPlan, SweptVersion
from gapline.kernels.sweep.run import in_another_process
from gapline.store.kernels import DIFFERS, TriedShape

N, THERE = 1024, 0x7F00_0000_0100


class HostDevice:
    def __init__(self, kernel):
        self.kernel, self.buffers = kernel, []

    def view(self, address, size):
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))

    def load(self, image, entry):
        return self.kernel

    def attribute(self, function, name):
        return {"max_threads": 512, "registers": 8, "shared_bytes": 0}[name]

    def allocate(self, size):
        self.buffers.append(np.zeros(size, np.uint8))
        return self.buffers[-1].ctypes.data

    def fill(self, address, size, byte):
        self.view(address, size)[:] = byte

    def upload(self, address, data):
        self.view(address, len(data))[:] = data

    def download(self, address, size):
        return self.view(address, size).copy()

    def copy(self, target, source, size):
        self.upload(target, self.view(source, size))

    def differ(self, left, right, size):
        return not np.array_equal(self.view(left, size), self.view(right, size))

    def launcher(self, function, grid, block, shared, parameters):
        arrays = [self.view(int.from_bytes(each, "little"), 4 * N).view(np.float32) for each in parameters]

        def launch():
            self.threads = block[0]
            function(block[0], *arrays)

        return launch

    def time_ns(self, launch):
        launch()
        return 1e6 / self.threads


def plan_for(folder, out, cleared=0, apart=1 << 20):
    np.concatenate([np.linspace(0, 1, N, dtype=np.float32), np.float32(out) + np.zeros(N, np.float32)]).tofile(
        folder / "data"
    )
    starts = [THERE, THERE + apart]
    shapes = [TriedShape(tuning={}, grid=(N // side, 1, 1), block=(side, 1, 1)) for side in (32, 256, 1024)]
    return SweepPlan(
        0,
        str(folder / "data"),
        [Argument("", start, start, 4 * N, "float32") for start in starts],
        {1: cleared},
        [start.to_bytes(8, "little") for start in starts],
        [SweptVersion(shape, str(folder / "data"), "", 0) for shape in shapes],
        math.inf,
    )


def reasons(kernel, plan):
    return [shape.reason for shape in worker.sweep(plan, HostDevice(kernel))]


@pytest.mark.parametrize("apart", [1 << 20, 4 * N])
def test_shapes_that_agree_but_for_rounding_are_timed(tmp_path, apart):
    def add(threads, a, out):
        out += a * np.float32(1 + threads * 1e-7)

    own, other, large = worker.sweep(plan_for(tmp_path, 5, apart=apart), HostDevice(add))
    assert (len(other.samples_ns), len(own.samples_ns), other.reason) == (12, 3, "")
    assert (large.samples_ns, large.reason) == ((), "it needs too many registers")


def test_a_shape_is_not_passed_because_the_output_holds_the_answer_already(tmp_path):
    def brightest(threads, a, record):
        record[0] = max(record[0], a.reshape(-1, threads)[:, :32].max())

    assert reasons(brightest, plan_for(tmp_path, 1))[:2] == ["", DIFFERS]


def test_a_write_past_an_arrays_end_is_a_difference(tmp_path):
    def overrun(threads, a, out):
        out[:] = a
        ctypes.c_float.from_address(out.ctypes.data + 4 * N).value = threads > 32

    assert reasons(overrun, plan_for(tmp_path, 0))[:2] == ["", DIFFERS]


def test_a_kernel_that_changes_nothing_or_never_agrees_with_itself_is_not_swept(tmp_path):
    random = np.random.default_rng(0)
    with pytest.raises(Exception, match="changes none"):
        reasons(lambda threads, a, out: None, plan_for(tmp_path, 0))
    with pytest.raises(Exception, match="from one launch to the next"):
        reasons(lambda threads, a, out: random.random(out=out, dtype=np.float32), plan_for(tmp_path, 0))


def test_a_process_that_fails_gives_a_reason_and_no_shapes(tmp_path):
    plan = plan_for(tmp_path, 0)
    plan.seconds = 5
    result = in_another_process(plan, {})
    assert not result.shapes and result.failure and "/" not in result.failure
