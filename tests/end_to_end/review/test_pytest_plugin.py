"""The pytest plug-in. With no GPU here, a real recording stands in for the one that it would make."""

import subprocess
import sys

import pytest
from support.exports import TRACES

import gapline.pytest_plugin.session  # noqa: F401 (pytester forgets what is first imported inside it)
from gapline.capture import driver, in_process

pytest_plugins = ["pytester"]

SLOW, QUICK = TRACES / "steps/vae_distributions.sqlite.xz", TRACES / "steps/jax_host_batches-fixed.sqlite.xz"
TEST = "def test_step(gapline):\n    assert gapline(lambda x, y: x + y, 1, y=2) == 3\n"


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
