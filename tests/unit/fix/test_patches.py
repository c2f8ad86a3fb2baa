"""A patch gives the edited bytes, whichever tool applies it."""

import subprocess

import pytest

from gapline.app import fix
from gapline.base.errors import GaplineError
from gapline.edits.sources import SourceLine, Sources


@pytest.mark.parametrize("tool", [["patch", "-p1"], ["git", "apply"]], ids=["patch", "git"])
@pytest.mark.parametrize(
    ("name", "old"),
    [
        ("main.py", b"a = 1\nb = 2"),
        ("my train.py", b"a = 1\nb = 2\n"),
        ("modèle/main.py", b"# \xe9\x0c\nb = 2\n"),
        ("main.py", b"a = 1\r\nb = 2\r\n"),
    ],
    ids=["no last newline", "a space", "Latin-1 and a form feed", "CRLF"],
)
def test_a_patch_applies(tmp_path, tool, name, old):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(old)
    new = old.replace(b"b = 2", b"b = 3")
    patch = Sources(tmp_path).with_file(name, new).with_file("added.py", "c = 4\n").patch()
    subprocess.run(tool, input=patch, cwd=tmp_path, check=True)
    assert ((tmp_path / name).read_bytes(), (tmp_path / "added.py").read_text()) == (new, "c = 4\n")


@pytest.mark.parametrize("reason", ["is read-only", "outside the project", "has changed", ""])
def test_a_patch_is_applied_to_all_its_files_or_to_none(tmp_path, reason):
    (root := tmp_path / "project").mkdir()
    (real := (tmp_path if "outside" in reason else root) / "real.py").write_bytes(b"a = 1\r\n")
    (root / "main.py").symlink_to(real)
    best = Sources(root).with_file("main.py", b"a = 2\r\n").with_file("added.py", "c = 4\n")
    if reason == "has changed":
        real.write_bytes(b"a = 1\n")
    real.chmod(0o444 if reason == "is read-only" else 0o750)
    if reason:
        with pytest.raises(GaplineError, match=reason):
            fix._apply(best, root / "fix.patch")
        assert real.read_text() == "a = 1\n" and not (root / "added.py").exists()
    else:
        fix._apply(best, root / "fix.patch")
        assert (real.read_bytes(), real.stat().st_mode & 0o777) == (b"a = 2\r\n", 0o750)
        assert (root / "main.py").is_symlink() and (root / "added.py").exists()


def test_a_line_is_followed_into_a_function_and_back(tmp_path):
    (tmp_path / "main.py").write_text("for x in data:\n    loss = model(x)\n    log(loss)\n")
    edited = Sources(tmp_path).with_file(
        "main.py", "for x in data:\n    def step():\n        loss = model(x)\n    step()\n    log(loss)\n"
    )
    assert [edited.now(SourceLine("main.py", number)).number for number in (1, 2, 3)] == [1, 3, 5]
    assert edited.originally(SourceLine("main.py", 5)).number == 3


def test_a_loop_is_followed_when_its_body_moves_above_it(tmp_path):
    body = "    a = f(a)\n    b = g(b)\n"
    (tmp_path / "main.py").write_text(f"for x in data:\n{body}    log(a)\n")
    edited = Sources(tmp_path).with_file("main.py", f"def step():\n{body}for x in data:\n    step()\n    log(a)\n")
    assert edited.now(SourceLine("main.py", 1)).number == 4
    assert edited.originally(SourceLine("main.py", 4)).number == 1
