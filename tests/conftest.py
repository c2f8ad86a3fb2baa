import gc
import os
import signal
from functools import cache
from itertools import chain
from pathlib import Path

import pytest

from gapline.capture import driver
from nsys_tidy.locate import locate

# Files that share what takes a process seconds to make, and so are run by one.
_SHARING = {
    "measured_runs": "test_real_runs.py test_recording_diffs.py test_stored_files.py test_history.py "
    "test_commit_diffs.py test_pull_requests.py",
    "real_traces": "test_recorded_pairs.py test_recorded_traces.py test_released_surface.py test_long_traces.py "
    "test_scrubbing.py test_sweeps_and_occupancy.py",
    "torch_traces": "accuracy/test_causes.py test_job_findings.py test_torch_traces.py",
    "compilers": "workloads/test_compiling.py workloads/test_references.py unit/kernels/*",
    "forks_of_torch": "fix/test_*_edit*.py fix/test_*_graphs.py fix/test_unseen_branches.py",
}
_UNITS_A_GROUP = 4  # a group lasts about as long as three files that wait


def pytest_configure():
    os.environ["COLUMNS"] = "120"  # advice is wrapped to the terminal
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # the tests start hundreds of Pythons
    for library in ("OPENBLAS", "OMP"):  # whose threads spin, and the other workers need the cores
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")
    if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and driver.first_gpu() is None:
        # It names the GPU's lock. With one for all, a worker would wait for another, and print that.
        os.environ["CUDA_VISIBLE_DEVICES"] = f"-1{worker.removeprefix('gw')}"
    gc.set_threshold(100_000)  # as the command has it. Each search of all that is loaded takes a good part of a second
    # Under nohup or `&` these are ignored, and children would inherit that. They do not inherit a handler.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else lambda *_: None)


@cache
def _group_of(path):
    shared = (group for group, globs in _SHARING.items() if any(map(path.match, globs.split())))
    return next(shared, f"{path.parent.name}/{path.stem}")


@pytest.hookimpl(tryfirst=True)  # before xdist reads the marks
def pytest_collection_modifyitems(items):
    """One worker runs a whole file, or a group of them.

    Tests of nsys mostly wait, so their files come first, beside the long groups, which keep the cores busy.
    The short files that only compute come last, and let all workers end together.
    """
    units = {name: [] for name in _SHARING}
    for item in items:
        item.add_marker(pytest.mark.xdist_group(name := _group_of(item.path)))
        units.setdefault(name, []).append(item)
    groups = [units.pop(name) for name in _SHARING]
    order = sorted(units.values(), key=lambda own: not any(item.get_closest_marker("nsys") for item in own))
    for number, group in enumerate(groups):
        order.insert(number * _UNITS_A_GROUP, group)
    items[:] = chain(*order)


def pytest_collection_finish():
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("nsys") and locate() is None:
        if os.environ.get("CI"):
            pytest.fail("CI must have a real nsys")
        pytest.skip("nsys is not installed")
    if item.get_closest_marker("gpu") and driver.first_gpu() is None:
        pytest.skip("this machine has no GPU")


@pytest.fixture(scope="session")
def corpus():
    """The folder of real traces that is kept outside the project: own/, public/ and expected.csv."""
    folder = os.environ.get("GAPLINE_TRACES")
    if not folder:
        pytest.skip("GAPLINE_TRACES does not name the trace corpus")
    return Path(folder).resolve()
