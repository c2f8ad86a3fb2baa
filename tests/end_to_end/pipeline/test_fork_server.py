"""A step gives the same result whether the fork server runs it or its own process does."""

import os
import shutil
import subprocess
import sys

import pytest
from support.projects import ROOT

from gapline.base.files import read_folder
from gapline.pipeline import fork_server


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    with fork_server.start() as process:
        yield process


def parse(folder, out):
    """The finished step, and whether its own process had to load the libraries."""
    command = [sys.executable, "-X", "importtime", "-m", "gapline.pipeline", "parse", "recording", "--out", out]
    done = subprocess.run(command, cwd=folder, env=os.environ, capture_output=True, text=True)
    return done, " pyarrow\n" in done.stderr


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(ROOT / "tests/recordings/recording-v1", tmp_path / "recording")
    return tmp_path


def test_a_step_is_the_same_with_the_server_and_after_it_has_ended(server, folder):
    served, loaded = parse(folder, "served")
    assert (served.returncode, loaded) == (0, False)
    server.stdin.close()
    assert server.wait(10) == 0
    alone, loaded = parse(folder, "alone")
    assert (alone.returncode, loaded) == (0, True)
    assert read_folder(folder / "served") == read_folder(folder / "alone") != {}


def test_an_error_reaches_the_step_with_its_status(server, folder):
    (folder / "recording/trace.sqlite.xz").write_bytes(b"cut")
    done, loaded = parse(folder, "out")
    assert (done.returncode, loaded) == (2, False)
    assert "trace.sqlite.xz is damaged" in done.stderr
