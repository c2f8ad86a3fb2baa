from pathlib import Path

import pytest
from support.reports import cells, report_on

import gapline
from gapline.analysis import sweeps, traced_sweeps
from gapline.render.svg import svg
from gapline.report.charts import HeatMap
from gapline.report.record import find
from gapline.report.sweeps import sweep_section

SWEEP = Path(__file__).parents[2] / "traces/sweep.sqlite.xz"


@pytest.fixture(scope="module")
def trace():
    return gapline.read(SWEEP)


@pytest.fixture(scope="module")
def ranked(trace):
    (found,) = traced_sweeps.in_trace(trace.kernels, trace.devices)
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
    assert list(traced_sweeps.in_trace(kernels, trace.devices)) == []


@pytest.mark.parametrize(
    ("inputs", "found"), [((64, 128, 256, 512), 0), ((64, 64, 64, 64), 1)], ids=["layers", "sweep"]
)
def test_shapes_of_one_extent_are_a_sweep_only_if_the_same_work_feeds_them(trace, inputs, found):
    """As batch norm does, a layer takes a block a channel, and fewer threads the smaller its image is."""
    one_pass = [
        launch
        for size, channels in zip(inputs, (64, 128, 256, 512), strict=True)
        for launch in [("convolve", size, 128), ("invert", 1, 128), ("normalize", channels, 32_768 // channels)]
    ]
    names, grids, blocks = zip(*one_pass * 5, strict=True)
    kernels = trace.kernels.head(len(names)).assign(full_name=names, grid_x=grids, block_x=blocks, grid_y=1, block_y=1)
    assert len(list(traced_sweeps.in_trace(kernels, trace.devices))) == found


def test_ties_follow_the_noise_and_a_refused_shape_is_shown(ranked):
    steady, noisy = [1000] * 15, list(range(930, 1140, 14))
    samples = [steady, [1009] * 15, [1030] * 15, noisy, []]
    shapes = sweeps.rank(ranked.head(5).assign(samples=samples, reason=["", "", "", "", "too many registers"]))
    assert list(shapes["verdict"]) == ["same", "same", "slower", "inconclusive", ""]
    _, figure, reasons, every_shape = sweep_section(shapes, "map", {})
    assert figure.chart.tiles[-1].slowdown is None and cells(every_shape, "Time")[-1] is None
    assert str(reasons.items[-1]) == "8x8 cannot launch: too many registers."
