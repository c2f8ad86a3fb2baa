"""The diff's published catch rates hold only if the benchmarks slow a step by no more than they say."""

import runpy

import pytest
from support.exports import TRACES
from support.projects import ROOT

import gapline
from gapline.compare.diff import MIN_CHANGE
from gapline.compare.traced import Traced
from gapline.compare.traces import pair_traces

slower_kernels = runpy.run_path(str(ROOT / "benchmarks/slowdown.py"))["slower_kernels"]


def step(name):
    side = Traced(gapline.read(TRACES / f"steps/{name}.sqlite.xz", progress=False), min_share=MIN_CHANGE)
    return pair_traces(side, side).pairs[0].head


@pytest.mark.parametrize("name", ["numpyro_svi-fixed", "jax_host_batches-fixed"])
def test_kernels_that_are_longer_when_traced_than_the_timed_step_slow_it_by_their_share(name):
    was = step(name)
    assert was.activity.busy_ns > was.ns
    assert slower_kernels(was, 0.04).ns == pytest.approx(1.04 * was.ns)


def test_the_gpu_sets_the_pace_once_its_kernels_outgrow_the_host():
    was = step("vae_distributions")
    assert slower_kernels(was, 0.04).ns < 1.04 * was.ns
    assert slower_kernels(was, 9).ns >= 10 * was.activity.busy_ns * 0.999
