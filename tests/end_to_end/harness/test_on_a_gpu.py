import pytest
from support.scripts import one_variant, write_workload

from gapline.base.errors import WorkloadFailed
from gapline.harness.measure import Measurement

pytestmark = pytest.mark.gpu

STRAY_WRITE = """
import cupy as cp
cp.RawKernel('extern "C" __global__ void stray() { *(volatile int*)8 = 1; }', "stray")((1,), (1,), ())
"""


def test_peak_memory_counts_a_temporary(tmp_path):
    body = "import cupy as cp\ncp.empty(1 << 30, cp.uint8)\nreturn a + a"
    script = write_workload(tmp_path / "double.py", one_variant(body).replace('"cpu"', '"plain"'))
    # The pool may cut a small array from the first gigabyte, and must then take a second.
    assert 1 << 30 <= Measurement(script).time(1)["peak_gpu_bytes"] < 3 << 30


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("out[:] = 2 * a; out[-1] *= 1.01", "gave a wrong result: its error is"),
        ("out[1:] = 2 * a[1:]", "elements that were not written"),
        (STRAY_WRITE, "trial crashed with .*(IllegalAddress|ILLEGAL_ADDRESS)"),
    ],
)
def test_a_bad_kernel_fails_with_its_reason(tmp_path, body, reason):
    script = write_workload(tmp_path / "double.py", one_variant(body).replace('"cpu"', '"plain"'))
    with pytest.raises(WorkloadFailed, match=reason):
        Measurement(script).check()
