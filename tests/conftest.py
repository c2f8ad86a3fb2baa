import os
import signal
from pathlib import Path

import pytest

from gapline.capture import driver
from nsys_tidy.locate import locate


def pytest_configure():
    os.environ["COLUMNS"] = "120"  # advice is wrapped to the terminal
    # Under nohup or `&` these are ignored, and children would inherit that. They do not inherit a handler.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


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
