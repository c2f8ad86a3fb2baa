"""The pytest plug-in. With no GPU here, a real recording stands in for the one that it would make."""

import subprocess
import sys
import tarfile

import pytest
from support.command import run_gapline
from support.diffs import RUNS, diff_json
from support.exports import TRACES

import gapline.pytest_plugin.session  # noqa: F401 (pytester forgets what is first imported inside it)
from gapline.capture import driver, in_process

pytest_plugins = ["pytester"]

TEST = "def test_step(gapline):\n    assert gapline(lambda x, y: x + y, 1, y=2) == 3\n"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """What the plug-in saved on an H200 that other programs shared: for each library a quick run and a slow one."""
    folder = tmp_path_factory.mktemp("saved")
    with tarfile.open(RUNS / "pytest-runs-v1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def recordings_of(saved, library):
    return sorted(saved.glob(f"{library}/*/*"))


@pytest.fixture
def quick(saved):
    return recordings_of(saved, "numba")[0]


@pytest.fixture
def slow(saved):
    return recordings_of(saved, "numba")[1]


@pytest.fixture
def run(pytester, monkeypatch):
    def run(trace, *options, then=""):
        def record_calls(function, *_):
            function()
            return in_process.Recorded("nsys", trace)

        monkeypatch.setattr(driver, "first_gpu", lambda: trace and "a GPU")
        monkeypatch.setattr(in_process, "record_calls", record_calls)
        monkeypatch.setenv("NSYS_PROFILING_SESSION_ID", "1")
        pytester.makepyfile(test_model=f"{TEST}    {then}\ndef test_other(): pass")
        return pytester.runpytest("-rs", "-p", "no:cacheprovider", *options)

    return run


def test_with_no_gpu_it_skips_and_says_why(run):
    done = run(None)
    done.assert_outcomes(passed=1, skipped=1)
    done.stdout.fnmatch_lines(["*needs an NVIDIA GPU*"])


@pytest.mark.parametrize(
    ("library", "said"),
    [
        ("torch", ["*Waits in a step: 1, where the limit is 0.", "*1 at test_torch.py:16*", "*A readback in a loop*"]),
        ("cupy", ["*Copies in a step: 4,*", "*4 at test_cupy.py:15*", "*A readback in a loop, at test_cupy.py:15*"]),
        ("numba", ["*Allocations in a step: 1,*", "*A round trip through the host, at test_numba.py:21*"]),
        ("jax", ["*Waits in a step: *", "*A wait in a loop, at test_jax.py:17*"]),
    ],
)
def test_a_step_over_its_limit_fails_with_the_finding_and_its_line(run, saved, library, said):
    quick, slow = recordings_of(saved, library)
    limits = "gapline.assert_at_most(waits=0, copies=0, allocations=0, launches=22)"
    run(quick, then=limits).assert_outcomes(passed=2)
    done = run(slow, then=limits)
    done.assert_outcomes(passed=1, failed=1)
    done.stdout.fnmatch_lines(said)


def test_a_wait_in_one_step_of_seven_counts(run, saved):
    run(saved / "rare_wait", then="assert gapline.counts['waits'] == 1").assert_outcomes(passed=2)


@pytest.mark.parametrize("library", ["cupy", "numba", "jax"])
def test_a_cause_never_costs_more_than_its_step(capsys, saved, library):
    result = diff_json(capsys, *recordings_of(saved, library))
    (cause,) = result["causes"]
    assert cause["effect"] == "regression" and 0 < cause["cost_ns"] <= result["comparisons"][0]["head_ns"]


def test_a_saved_run_fails_a_slower_one_and_is_a_trace(capsys, run, pytester, quick, slow):
    run(quick, "--gapline-save=main").assert_outcomes(passed=2)
    done = run(slow, "--gapline-compare", "--gapline-autosave")
    done.assert_outcomes(passed=1, failed=1)
    done.stdout.fnmatch_lines(["*1 regression*", "*A round trip through the host, at*test_numba.py:21*"])
    run(quick, "--gapline-compare=2").stdout.fnmatch_lines(["*test_step*faster"])
    before, after = sorted(pytester.path.glob(".gapline/*/*"))
    assert run_gapline(capsys, "diff", before, after).code == 1


def test_a_comparison_with_none_of_the_tests_does_not_pass(run, pytester, quick):
    (pytester.path / ".gapline/0001_empty").mkdir(parents=True)
    done = run(quick, "--gapline-compare=empty")
    assert done.ret == pytest.ExitCode.TESTS_FAILED
    done.stdout.fnmatch_lines(["Nothing was compared*"])


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--gapline-compare"], "has no saved run"),
        (["--gapline-save=../up"], "cannot be saved as"),
        (["--gapline-save=a", "-n2"], "add -n0"),
        (["--gapline-save=a", "--gapline-min-change=5"], "such as 5%"),
    ],
)
def test_a_mistaken_option_stops_before_any_test(run, quick, options, said):
    done = run(quick, *options)
    assert done.ret == pytest.ExitCode.USAGE_ERROR and said in done.stderr.str()


@pytest.mark.parametrize(("option", "passed"), [("skip", 1), ("only", 1), ("disable", 2)])
def test_pytest_benchmarks_switches(run, slow, option, passed):
    limit = f"gapline.assert_at_most(waits={2 * (option == 'only')})"
    run(slow, f"--gapline-{option}", then=limit).assert_outcomes(passed=passed, skipped=2 - passed)


@pytest.mark.parametrize(
    ("trace", "then", "said"),
    [
        (None, "gapline.assert_at_most(wiats=0)", "There is no count 'wiats'"),
        (None, "gapline(print)", "one function a test"),
        (TRACES / "killed.sqlite.xz", "", "gave the GPU no work"),
    ],
)
def test_nothing_passes_unmeasured(run, quick, trace, then, said):
    done = run(trace or quick, then=then)
    done.assert_outcomes(passed=1, failed=1)
    assert said in done.stdout.str()


def test_other_test_runs_load_next_to_nothing(pytester):
    pytester.makepyfile(
        """
        import sys, pytest
        @pytest.fixture
        def gapline(): return "the project's own"
        def test_modules(gapline, pytestconfig):
            assert pytestconfig.pluginmanager.has_plugin("gapline")
            loaded = {name for name in sys.modules if name.startswith(("gapline", "numpy"))}
            assert loaded == {"gapline", "gapline.pytest_plugin"}
        """
    )
    pytester.runpytest_subprocess("-p", "no:hypothesispytest").assert_outcomes(passed=1)


@pytest.mark.nsys
def test_a_library_with_no_profiler_of_its_own_is_run_again_under_nsys(pytester):
    pytester.makeconftest(
        """
        import os, pytest
        from gapline.capture import driver
        from gapline.capture import recorders
        driver.first_gpu, recorders.find_spec = lambda: "a GPU", lambda _: None
        @pytest.fixture(scope="module")
        def shared(): yield
        """
    )
    pytester.makepyfile(
        test_a="""
        import os, pytest
        def under_nsys(): return "NSYS_PROFILING_SESSION_ID" in os.environ
        def test_before(shared): assert not under_nsys()
        @pytest.mark.filterwarnings("ignore")
        def test_passes(gapline, shared): assert under_nsys()
        def test_fails(gapline): assert 1 + 1 == 3
        def test_skips(gapline): pytest.skip("not today")
        def test_dies(gapline): print("last words"); os._exit(3)
        """,
        test_b="def test_after(shared): pass",
    )
    done = subprocess.run([sys.executable, "-m", "pytest", "-rs", "--junitxml=j.xml"], capture_output=True, text=True)
    assert "2 failed, 3 passed, 1 skipped" in done.stdout, done.stdout
    assert all(said in done.stdout for said in ("assert (1 + 1) == 3", "not today", "ended before this test did"))
    assert (pytester.path / "j.xml").read_text().count("<testcase") == 6
