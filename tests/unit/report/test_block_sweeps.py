import itertools
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.reports import cells, report_on

import gapline
from gapline.analysis import sweeps
from gapline.analysis.occupancy import Limits, occupancy
from gapline.render.svg import svg
from gapline.report.charts import HeatMap
from gapline.report.plain import find
from gapline.report.sweeps import sweep_section

SWEEP = Path(__file__).parents[2] / "traces/sweep.sqlite.xz"


@pytest.fixture(scope="module")
def trace():
    return gapline.read(SWEEP)


@pytest.fixture(scope="module")
def ranked(trace):
    (found,) = sweeps.in_trace(trace.kernels, trace.devices)
    return found.set_index(found["tuning"].map(lambda tuning: tuning["block"]))


def test_a_sweep_is_found_from_the_kernels_alone(ranked):
    assert len(ranked) == 30
    assert ranked["ns"].min() == pytest.approx(1.11e6, rel=0.005)
    assert ranked["ns"].max() == pytest.approx(3.76e6, rel=0.005)
    assert ranked["ties"][["32x8", "64x4", "128x1", "256x1"]].all()
    assert not ranked["ties"][["16x16", "32x1", "32x32"]].any()


def test_narrow_rows_are_not_blamed_on_occupancy(ranked):
    """4x8 has half the occupancy of 4x16 and takes the same time."""
    found = sweeps.effects(ranked)
    assert set(found["narrow"].affected) == set(ranked.index[ranked["width"] < 32]) - {"16x2"}
    assert list(found["starts"].affected) == ["16x2", "32x1"], "two million blocks in 1.3 ms"
    assert "occupancy" not in found
    assert set(found["large"].affected) == set(ranked.index[ranked["threads"] == 1024])


def test_the_report_on_a_trace_shows_its_sweep(trace):
    report = report_on(trace)
    (chart,) = find(HeatMap, report)
    tiles = {(tile.column, tile.row): tile for tile in chart.tiles}
    assert (len(tiles), tiles["16", "16"].slowdown) == (30, pytest.approx(1.15, abs=0.005))
    assert "stencil49" in str(report.headline)
    assert svg(chart).count("●") == 12


def test_blocks_that_follow_the_size_of_the_input_are_no_sweep(trace):
    kernels = trace.kernels.assign(grid_x=100, grid_y=100)
    assert list(sweeps.in_trace(kernels, trace.devices)) == []


def test_no_other_real_trace_holds_a_sweep(corpus):
    for path in [*corpus.glob("public/*.xz"), corpus / "own/train.sqlite.xz", corpus / "own/planted.sqlite.xz"]:
        other = gapline.read(path)
        assert list(sweeps.in_trace(other.kernels, other.devices)) == [], path.name


def test_ties_follow_the_noise_and_a_refused_shape_is_shown(ranked):
    steady, noisy = [1000] * 15, list(range(930, 1140, 14))
    samples = [steady, [1009] * 15, [1030] * 15, noisy, []]
    shapes = sweeps.rank(ranked.head(5).assign(samples=samples, reason=["", "", "", "", "too many registers"]))
    assert list(shapes["ties"]) == [True, True, False, True, False]
    _, figure, reasons, every_shape = sweep_section(shapes, "map")
    assert figure.chart.tiles[-1].slowdown is None and cells(every_shape, "Time")[-1] is None
    assert str(reasons.items[-1]) == "8x8 cannot launch: too many registers."


CALCULATOR = """
#include <cstdio>
#include <cuda_occupancy.h>
int main() {
  cudaOccDeviceProp gpu; cudaOccFuncAttributes kernel; cudaOccDeviceState state; cudaOccResult result;
  gpu.maxThreadsPerBlock = kernel.maxThreadsPerBlock = 1024; gpu.warpSize = 32; gpu.numSms = 1;
  gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536; gpu.sharedMemPerBlock = gpu.sharedMemPerBlockOptin = 49152;
  int threads;
  while (scanf("%d %d %d %zu %d %d %zu", &gpu.computeMajor, &gpu.computeMinor, &gpu.maxThreadsPerMultiprocessor,
               &gpu.sharedMemPerMultiprocessor, &threads, &kernel.numRegs, &kernel.sharedSizeBytes) == 7) {
    gpu.reservedSharedMemPerBlock = gpu.computeMajor >= 8 ? 1024 : 0;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, threads, 0)) return 1;
    printf("%d\\n", result.activeBlocksPerMultiprocessor);
  }
}
"""
GPUS = [
    Limits((7, 5), 32, 16, 65536, 65536),
    Limits((8, 0), 64, 32, 65536, 167936),
    Limits((8, 6), 48, 16, 65536, 102400),
    Limits((9, 0), 64, 32, 65536, 233472),
]


def test_occupancy_equals_that_of_nvidias_calculator(tmp_path):
    nvidia = find_spec("nvidia")
    headers = (
        [path for root in nvidia.submodule_search_locations for path in Path(root).rglob("cuda_occupancy.h")]
        if nvidia
        else []
    )
    if not headers or not shutil.which("g++"):
        pytest.skip("needs g++ and the CUDA extra's headers")
    (tmp_path / "calculator.cpp").write_text(CALCULATOR)
    subprocess.run(["g++", f"-I{headers[0].parent}", "calculator.cpp", "-o", "calculator"], cwd=tmp_path, check=True)
    launches = list(itertools.product(GPUS, [32, 48, 96, 256, 576, 1024], [8, 33, 64, 72, 128, 255], [0, 4100, 48000]))
    asked = "\n".join(
        " ".join(map(str, (*gpu.capability, gpu.warps * 32, gpu.shared_bytes, *launch))) for gpu, *launch in launches
    )
    answers = subprocess.run([tmp_path / "calculator"], input=asked, capture_output=True, text=True, check=True)
    expected = list(map(int, answers.stdout.split()))
    assert len(expected) == len(launches)
    for (gpu, threads, *resources), blocks in zip(launches, expected, strict=True):
        assert occupancy(gpu, threads, *resources).share == blocks * -(-threads // 32) / gpu.warps
