"""Runs the gapline command in this process."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

from gapline.capture import driver
from gapline.cli import main

GAPLINE = [sys.executable, "-m", "gapline"]


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


def run_gapline(capsys, *arguments):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "argv", ["gapline", *map(str, arguments)])
        main()
    return Outcome(stop.value.code or 0, *capsys.readouterr())


def in_this_process(words):
    """For `[*GAPLINE, ...]`, as `subprocess.run` where there is no GPU. Its programs' outputs are caught too."""
    with pytest.MonkeyPatch.context() as patch, _caught(1, patch) as printed, _caught(2, patch) as said:
        patch.setattr(sys, "argv", ["gapline", *map(str, words[len(GAPLINE) :])])
        patch.setattr(driver, "first_gpu", lambda: None)
        patch.setattr(tempfile, "tempdir", None)  # so that TMPDIR is read again
        with pytest.raises(SystemExit) as stop:
            main()
        return subprocess.CompletedProcess(words, stop.value.code or 0, printed(), said())


@contextmanager
def _caught(descriptor, patch):
    with tempfile.NamedTemporaryFile("a", buffering=1) as file:
        usual = os.dup(descriptor)
        os.dup2(file.fileno(), descriptor)
        patch.setattr(sys, "stdout" if descriptor == 1 else "stderr", file)
        try:
            yield Path(file.name).read_text
        finally:
            os.dup2(usual, descriptor)
            os.close(usual)
