"""The programs that were held out, with what they showed mended. docs/benchmarks.md has their first score."""

import runpy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from support.exports import TRACES, recorded
from support.projects import ROOT
from support.reports import report_on

import gapline

BENCHMARKS = ROOT / "benchmarks"
TRUTH = pd.read_csv(TRACES / "held-out/truth.csv", dtype={"lines": str}, index_col="program")
TIMED_TOO_SLOW = "numpyro_svi"  # its timed steps took twice as long as with no profiler


@cache
def cause(name):
    found = gapline.diagnose(recorded(f"held-out/{name}"), source=BENCHMARKS / "programs/held_out").findings
    first = found.nlargest(3, "step_saving_ns")
    lines = tuple(f"{name}.py:{line}" for line in TRUTH["lines"][name].split())
    return first[(first["pattern"] == TRUTH["pattern"][name]) & first["location"].str.endswith(lines)]


@pytest.mark.parametrize("name", TRUTH.index.drop(TIMED_TOO_SLOW))
def test_the_cause_is_named_on_its_line_and_priced_within_a_tenth_of_the_step(name):
    slow, fixed = TRUTH.loc[name, ["slow_ms", "fixed_ms"]]
    assert cause(name)["step_saving_ns"].sum() / 1e6 == pytest.approx(slow - fixed, abs=slow / 10)


def test_compiled_jax_functions_in_a_python_loop_are_launch_bound():
    (finding,) = cause(TIMED_TOO_SLOW).itertuples()
    assert (finding.step_ns - finding.step_saving_ns) / 1e6 == pytest.approx(TRUTH["fixed_ms"][TIMED_TOO_SLOW], rel=0.1)
    assert "jax.lax.scan" in finding.fix


def test_jax_waits_with_no_cuda_call():
    (finding,) = cause("equinox_scoring").itertuples()
    assert "block_until_ready" in finding.fix
    assert finding.count == pytest.approx(10 * 16, abs=2)


def test_a_wait_on_the_line_that_launches_does_not_claim_the_launch(tmp_path):
    text = (BENCHMARKS / "programs/held_out/numpyro_svi.py").read_text()
    (tmp_path / "numpyro_svi.py").write_text(text.replace("  # cause", ".block_until_ready()"))
    found = gapline.diagnose(recorded("held-out/numpyro_svi"), source=tmp_path).findings.set_index("pattern")
    assert 0.2 < found["step_saving_ns"]["sync_in_loop"] / found["step_ns"]["sync_in_loop"] < 0.5


def test_with_no_finding_the_headline_takes_its_line_from_the_attributed_steps():
    assert "equinox_scoring.py:2" in str(report_on(recorded("held-out/equinox_scoring")).headline)


@pytest.fixture(scope="module")
def busy_pairs():
    pairs = runpy.run_path(str(BENCHMARKS / "busy.py"))["pairs"]
    return {pair.name: pair for path in (TRACES / "busy/held-out").iterdir() for pair in pairs(path)}


def test_most_savings_on_a_busy_gpu_are_near_and_no_fix_is_advised_again(busy_pairs):
    assert np.median([abs(pair.error) for pair in busy_pairs.values()]) <= 0.11
    assert not any(pair.advised_again for pair in busy_pairs.values())


def test_a_large_mask_does_not_hide_attention(busy_pairs):
    assert abs(busy_pairs["long_attention"].error) <= 0.2
