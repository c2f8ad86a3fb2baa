"""The data behind the interactive page, against the tables that it comes from."""

import math
import re
from importlib.resources import files
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.exports import recorded
from support.machine import run
from support.reports import explored_from, rows_of

import gapline
from gapline.base.units import duration
from gapline.report.timeline.events import events, track
from gapline.report.timeline.model import KIND, KINDS
from gapline.steps import sampling


@pytest.fixture(scope="module")
def diagnosis():
    return gapline.diagnose(recorded("masked-steps"))


@pytest.fixture(scope="module")
def explored(diagnosis):
    return explored_from(diagnosis, line_text=lambda location: f"code of {location}")


def column(rows, name):
    return np.concatenate([row[name] for row in rows])


def time_in(rows):
    return (column(rows, "end") - column(rows, "start")).sum()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 12)), min_size=1, max_size=15))
def test_a_track_keeps_every_event_in_the_fewest_rows_that_do_not_overlap(spans):
    start, length = np.array(spans).T
    rows = track("", (), events(start, start + length, "range", np.arange(len(spans)))).rows
    assert sorted(column(rows, "name")) == list(range(len(spans)))
    assert all((row["start"][1:] >= row["end"][:-1]).all() for row in rows)
    assert len(rows) == max(((start <= time) & (time < start + length)).sum() for time in start)


def test_the_timeline_has_all_calls_work_and_idle_time(diagnosis, explored):
    trace, view = diagnosis.trace, explored.timeline
    assert sorted(column(rows_of(view, "calls"), "call")) == list(range(len(trace.calls)))
    assert time_in(rows_of(view, "stream")) == sum(
        trace[t]["duration_ns"].sum() for t in ("kernels", "memcpys", "memsets")
    )
    [idle] = rows_of(view, "idle")
    for cause, ns in trace.gaps.groupby("cause", observed=True)["duration_ns"].sum().items():
        assert (idle["end"] - idle["start"])[idle["kind"] == KIND[f"idle-{cause}"]].sum() == ns
    assert explored.left_out == ()


def test_steps_with_no_marks_get_their_lines_even_outside_the_simulated_sample(diagnosis, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLED_CALLS", 1)
    monkeypatch.setattr(sampling, "FEWEST_SAMPLED", 4)
    sampled = gapline.diagnose(diagnosis.trace)
    assert len(sampled.kinds[0].sample.pid) < sampled.kinds[0].count
    explored = explored_from(sampled)
    calls, steady = rows_of(explored.timeline, "calls"), sampled.steps[sampled.steps["kind"] == "steady"]
    start, line = column(calls, "start"), column(calls, "line")
    waits = column(calls, "name") == explored.timeline.strings.index("cudaStreamSynchronize")
    waits &= (start >= steady["start_ns"].min()) & (start < steady["end_ns"].max())
    assert waits.sum() == 16 * len(steady)
    assert {explored.timeline.strings[each] for each in line[waits]} == {"masked_loss.py:18"}
    [idle] = rows_of(explored.timeline, "idle")
    host = (
        (idle["kind"] == KIND["idle-host"]) & (idle["start"] > start[waits].min()) & (idle["end"] < start[waits].max())
    )
    assert np.average(idle["line"][host] >= 0, weights=(idle["end"] - idle["start"])[host]) > 0.9


def test_each_instance_holds_an_occurrence_of_its_finding(explored):
    rows = rows_of(explored.timeline, "Findings")
    assert len(explored.findings) == 2
    for number, (start, end) in enumerate(each.shown for each in explored.findings):
        assert (
            (column(rows, "finding") == number) & (column(rows, "start") < end) & (column(rows, "end") > start)
        ).any()


def test_a_finding_on_a_busy_gpu_marks_its_kernels_and_not_their_launches():
    diagnosis = gapline.diagnose(recorded("train"))
    number = [each.pattern for each in diagnosis.found].index("layout_conversion")
    rows = rows_of(explored_from(diagnosis).timeline, "Findings")
    starts = column(rows, "start")[column(rows, "finding") == number]
    assert len(starts) and np.isin(starts, diagnosis.trace.kernels["start_ns"]).all()


def test_what_if_draws_the_saving_that_the_finding_gives(tmp_path):
    def program(machine):
        for _ in range(30):
            machine.host(40)
            machine.launch(200)
            machine.sync()

    diagnosis = gapline.diagnose(run(program).export.read(tmp_path))
    [finding], [loop] = diagnosis.found, explored_from(diagnosis).kinds
    recording, plain, fixed = loop.what_if
    lengths = [time_in(group.tracks[-1].rows) for group in loop.what_if]
    step = finding.step
    assert lengths == pytest.approx([step.recorded_ns, step.step_ns, step.step_ns - finding.step_saving_ns], rel=0.01)
    assert lengths[2] == pytest.approx(200_000, rel=0.01)
    assert [group.finding for group in (recording, plain, fixed)] == [-1, -1, 0]


def test_what_if_draws_a_lone_step_from_its_start_and_not_from_its_first_call(tmp_path):
    def program(machine):
        machine.note("traced step")
        machine.host(3000)
        machine.launch(100)
        machine.sync()
        machine.note("end of steps")

    [loop] = explored_from(gapline.diagnose(run(program).export.read(tmp_path))).kinds
    recording, _, fixed = (time_in(group.tracks[-1].rows) for group in loop.what_if)
    assert recording == pytest.approx(3.1e6, rel=0.01) and fixed < 0.2e6


def test_what_if_draws_enough_steps_to_hold_a_finding_that_few_have(tmp_path):
    def program(machine):
        for step in range(40):
            machine.note("traced step")
            machine.host(3000 if step % 5 == 4 else 20)
            machine.launch(100)
        machine.note("end of steps")

    diagnosis = gapline.diagnose(run(program).export.read(tmp_path))
    [finding], [loop] = diagnosis.found, explored_from(diagnosis).kinds
    _, plain, fixed = (time_in(group.tracks[-1].rows) for group in loop.what_if)
    assert plain - fixed == pytest.approx(5 * finding.step_saving_ns, rel=0.05)


def test_with_all_fixes_no_call_blocks_and_the_gpu_is_hardly_idle(diagnosis, explored):
    *_, launches, readbacks, together = explored.kinds[0].what_if
    assert (launches.finding, readbacks.finding, together.finding) == (0, 1, -1)
    assert KIND["blocked"] in column(launches.tracks[0].rows, "kind")
    assert KIND["blocked"] not in column(readbacks.tracks[0].rows, "kind")
    loop = diagnosis.kinds[0]
    assert time_in(together.tracks[-1].rows) == pytest.approx(
        loop.step_ns - diagnosis.pricing[loop].saved_together, rel=0.05
    )


def test_the_source_has_the_steps_gpu_time_on_lines_that_ran(diagnosis, explored):
    lines = explored.kinds[0].lines
    assert {14, 18, 20, 21} <= {line.number for line in lines} <= {*range(11, 22)}
    assert sum(line.spent.gpu_ns for line in lines) == pytest.approx(diagnosis.kinds[0].busy_ns, rel=0.01)
    assert max(lines, key=lambda line: line.spent.gpu_ns).text == "code of masked_loss.py:14"


def test_a_long_trace_keeps_whole_steps_and_sums_up_the_rest(tmp_path):
    def program(machine):
        for _ in range(300):
            machine.host(100)
            for name in "abcd":
                machine.launch(20, name=name)
            machine.sync()

    diagnosis = gapline.diagnose(run(program).export.read(tmp_path))
    whole, cut = (explored_from(diagnosis, most) for most in (math.inf, 2000))
    view = cut.timeline
    [steps], [kernels] = rows_of(view, "Steps"), rows_of(view, "stream")
    launches = np.diff(np.searchsorted(kernels["start"], [steps["start"], steps["end"]]), axis=0)[0]
    assert len(launches) == 300 and set(launches) == {0, 4} and 5 <= launches.sum() / 4 < 100
    summed = sum(int(said.split()[0]) for part in cut.left_out for said in part.summary if "step" in said)
    assert summed == (launches == 0).sum()
    for start, end in (cut.first_shown, *(each.shown for each in cut.findings)):
        assert not any(part.start < (start + end) / 2 < part.end for part in cut.left_out)
    [kind] = cut.kinds
    assert kind.bars == whole.kinds[0].bars and (len(kind.bars), kind.steps_a_bar) == (150, 2)


def test_each_version_of_what_if_is_as_long_as_its_figure(diagnosis, explored):
    for group in explored.kinds[0].what_if:
        assert group.note == f"{duration(column(group.tracks[-1].rows, 'end').max())} a step"


def test_a_host_that_runs_ahead_has_its_steps_on_the_gpu_too(tmp_path):
    def program(machine):
        for _ in range(12):
            machine.note("traced step")
            machine.launch(300, name="first")
            machine.launch(200, name="second")
        machine.note("end of steps")

    timeline = explored_from(gapline.diagnose(run(program).export.read(tmp_path))).timeline
    [on_gpu], [kernels] = rows_of(timeline, "Steps on the GPU"), rows_of(timeline, "stream")
    assert list(on_gpu["start"]) == list(kernels["start"][::2]) and list(on_gpu["end"]) == list(kernels["end"][1::2])


def test_very_many_streams_share_a_track(tmp_path):
    def program(machine):
        for stream in range(100):
            machine.launch(5, stream=stream + 7)

    timeline = explored_from(gapline.diagnose(run(program).export.read(tmp_path))).timeline
    labels = [track.label for track in timeline.groups[0].tracks_of("kernel")]
    assert (len(labels), labels[-1]) == (33, "GPU 0 68 other streams")
    assert len(column(rows_of(timeline, "stream"), "start")) == 100


def test_ranks_show_their_waiting_and_share_their_gpu():
    trace = recorded("late-rank")
    view = explored_from(gapline.diagnose(trace)).timeline
    assert [group.title for group in view.groups][:3] == ["Rank 1", "Rank 0", "Rank 2"]  # the late one first
    assert time_in(rows_of(view, "Waiting")) == trace.collectives["waiting_ns"].sum() > 0
    assert [track.label for track in view.groups[-1].tracks] == ["GPU 0 idle"]


def test_no_two_colours_of_a_legend_look_alike():
    """By their distance in CIELAB, where 2 can just be told apart side by side."""
    style = files("gapline.render.html").joinpath("page.css").read_text()
    light = dict(re.findall(r"--([\w-]+): #(\w{6});", style.partition(":root.dark")[0]))
    named = [kind for kind, words in KINDS.items() if words and kind != "waiting"]  # which is idle-other_ranks
    srgb = np.array([list(bytes.fromhex(light[kind])) for kind in [*named, "fixed"]]) / 255
    to_xyz = np.array([[0.434, 0.376, 0.190], [0.213, 0.715, 0.072], [0.018, 0.109, 0.873]])
    x, y, z = np.cbrt(to_xyz @ (((srgb + 0.055) / 1.055) ** 2.4).T)
    lab = np.column_stack([116 * y, 500 * (x - y), 200 * (y - z)])
    pairs = combinations(zip([*named, "fixed"], lab, strict=True), 2)
    assert [(a, b) for (a, first), (b, second) in pairs if np.linalg.norm(first - second) < 15] == []
