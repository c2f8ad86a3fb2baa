import os

import pytest

from gapline.base import files
from gapline.capture.machine import redact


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
