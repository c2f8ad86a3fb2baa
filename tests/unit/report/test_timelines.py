import re
from xml.etree import ElementTree

import pytest
from support.exports import recorded
from support.machine import run

import gapline
from gapline.render.svg import svg
from gapline.render.svg.palette import LANE_COLOURS
from gapline.report.timeline.figure import lane_chart, whole_run
from gapline.report.timeline.recorded import timeline_of

SVG = "{http://www.w3.org/2000/svg}"


def time_in(lane):
    return sum((end - start) * share for start, end, share in lane.bars)


def test_panels_share_a_scale_and_draw_the_idle_time():
    trace = recorded("planted")
    ranges = trace.ranges.set_index("name")
    names = ("malloc_each", "malloc_once")
    chart = lane_chart(
        timeline_of(gapline.diagnose(trace, only=names)),
        [(name, *ranges.loc[name, ["start_ns", "end_ns"]]) for name in names],
    )
    assert chart.panels[0].idle_share == pytest.approx(0.657, abs=0.005)
    figure = ElementTree.fromstring(svg(chart))
    widths = sorted({float(lane.get("width")) for lane in figure.iter(f"{SVG}rect")})
    assert widths[0] / widths[1] == pytest.approx(10.83 / 29.47, rel=0.01)
    idle = next(path for path in figure.iter(f"{SVG}path") if path.get("fill") == LANE_COLOURS["idle"])
    assert sum(map(float, re.findall(r"h([\d.]+)", idle.get("d")))) / widths[1] == pytest.approx(0.657, abs=0.01)


@pytest.mark.parametrize("iterations", [5, 400], ids=["each drawn", "in slices"])
def test_the_main_kernels_and_lines_have_lanes_with_their_names(tmp_path, iterations):
    def program(machine):
        for _ in range(iterations):
            machine.line("a.py:1")
            for name, us in {"tiny": 2, "relu": 100, "gemm": 600}.items():
                machine.launch(us, name=name)
            machine.line("a.py:2")
            machine.sync()
            machine.line("a.py:3")
            machine.host(300)

    chart = whole_run(timeline_of(gapline.diagnose(run(program).export.read(tmp_path))), "timeline").chart
    parts = {(lane.kind, lane.label): time_in(lane) for lane in chart.panels[0].lanes if lane.is_part}
    assert [*parts] == [("blocked", "a.py:2"), ("kernel", "gemm"), ("kernel", "relu"), ("idle", "a.py:3")]
    assert parts["kernel", "gemm"] == pytest.approx(iterations * 600_000, rel=0.002)
    assert parts["idle", "a.py:3"] == pytest.approx((iterations - 1) * 300_000, rel=0.02)
    assert max(len(lane.bars) for lane in chart.panels[0].lanes) <= 216
    assert {label for _, label in parts} <= {
        text.text for text in ElementTree.fromstring(svg(chart)).iter(f"{SVG}text")
    }
