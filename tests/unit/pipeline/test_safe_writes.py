import os
import signal
import subprocess
import sys
import time

import pytest

from gapline.base import files
from gapline.capture.machine import redact

WRITER = """
import itertools, pathlib, sys
from gapline.base import files
for version in itertools.count():
    files.write_folder(pathlib.Path(sys.argv[1]), {name: str(version) * 50_000 for name in "abc"})
"""


def test_a_folder_is_whole_wherever_its_writer_is_killed(tmp_path):
    folder = tmp_path / "recording"
    for attempt in range(8):
        before = folder.exists() and folder.stat().st_ino
        writer = subprocess.Popen([sys.executable, "-c", WRITER, folder])
        while not folder.exists() or folder.stat().st_ino == before:
            assert writer.poll() is None
        time.sleep(attempt * 0.0013)
        writer.send_signal(signal.SIGKILL)
        writer.wait()
        found = files.read_folder(folder)
        assert list(found) == ["a", "b", "c"]
        assert len(set(found.values())) == 1
    files.write_folder(folder, {"a": "last"})
    assert [path.name for path in tmp_path.iterdir()] == ["recording"]


def test_a_file_system_that_cannot_swap_still_gets_the_new_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_exchange", lambda *_: False)
    files.write_folder(tmp_path / "recording", {"old": "1"})
    files.write_folder(tmp_path / "recording", {"new": "2"})
    assert files.read_folder(tmp_path) == {"recording/new": b"2"}


def test_an_equal_file_is_left_alone(tmp_path):
    path = tmp_path / "page.md"
    assert files.write(path, "same")
    os.utime(path, (1, 1))
    assert not files.write(path, "same")
    assert path.stat().st_mtime == 1


@pytest.mark.parametrize(
    ("said", "published"),
    [
        ("No such file: '/home/ada lovelace/data.npy'", "No such file: <path>"),
        ("cannot open /srv/team/data.npy now", "cannot open <path> now"),
        (r"cannot open C:\Users\ada\data.npy", "cannot open <path>"),
        ("bad token s3cr3t-value", "bad token <hidden>"),
        ("bad key -----BEGIN KEY", "bad key <hidden>"),
        ("its error is 0.32, over 1/256 at blur.py:12", "its error is 0.32, over 1/256 at blur.py:12"),
    ],
)
def test_a_published_reason_holds_no_path_or_variable(monkeypatch, said, published):
    monkeypatch.setenv("TOKEN", "s3cr3t-value")
    monkeypatch.setenv("KEY", "-----BEGIN KEY\nabcdef")
    assert redact(said) == published
