"""A report's name for a command holds none of the program's own arguments."""

import pytest

from gapline.capture.program import title


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python main.py -m secret", "python main.py"),
        ("python -u -m package.module -m secret", "python package.module"),
        ("python -m", "python"),
        ("./solver -m secret", "solver"),
    ],
)
def test_only_the_script_or_module_is_named(tmp_path, monkeypatch, command, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "main.py").touch()
    assert title(command.split()) == expected
