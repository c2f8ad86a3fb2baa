"""Whether traced steps show that their loop is no step, on a real trace with some of its calls taken out."""

from types import SimpleNamespace

import pytest
from support.exports import TRACES

import gapline
from gapline.steps.workless import steps_lack_work


@pytest.fixture(scope="module")
def trace():
    return gapline.read(TRACES / "steps/vae_distributions-fixed.sqlite.xz")


@pytest.mark.parametrize(("working", "lack"), [(0, True), (1, True), (3, False)])
def test_a_stray_step_with_work_does_not_make_a_step(trace, working, lack):
    starts, calls = trace.marks.query("name == 'traced step'")["time_ns"].tolist(), trace.calls
    kept = calls["start_ns"].between(starts[0], starts[working]) & (calls["tid"] == trace.marks["tid"].iloc[0])
    assert steps_lack_work(SimpleNamespace(marks=trace.marks, calls=calls[kept | (calls["kind"] == "wait")])) == lack


def test_nothing_is_held_against_a_loop_whose_calls_are_lost_or_on_another_thread(trace):
    assert not steps_lack_work(SimpleNamespace(marks=trace.marks, calls=trace.calls[:0]))
    assert not steps_lack_work(SimpleNamespace(marks=trace.marks, calls=trace.calls.assign(tid=-5, start_ns=0)))
