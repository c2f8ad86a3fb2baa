"""Which edits make a recording stale."""

import os
import subprocess
import sys

import pytest

from gapline import GaplineError
from gapline.pipeline import meaning, sources
from gapline.pipeline.project import Project

PYTHON = 'def f(a, b=None):\n    """Adds."""\n    if a:\n        a += 1\n    return g(a, "# x", f"{b:>{a}}")\n'
CUDA = '#include "a.cuh"\n#define N 4\n__global__ void k(int* a) {\n  a[0] = N + 1; printf("// a  b");\n}\n'
SHELL = "#!/bin/sh\npython a.py ${#x} a#b\ncat <<END\n#define N 4\nEND\n"
YAML = "model:\n  width: 4\n  name: 'a # b'\n"
TEXTS = {"a.py": PYTHON, "k.cu": CUDA, "k.h": CUDA, "go": SHELL, "go.sh": SHELL, "a.yaml": YAML, "a.txt": "# 1\n"}


def changed_by(tmp_path, name, old, new):
    (tmp_path / name).write_text(TEXTS[name])
    manifest = sources.described(sources.hashes([name], tmp_path), tmp_path)
    assert old in TEXTS[name]
    (tmp_path / name).write_bytes(TEXTS[name].replace(old, new).encode())
    return sources.RecordedSources(manifest, tmp_path, {}).changed


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("a.py", "    if a:", "    # Why.\n\n    if (a):  # so"),
        ("a.py", '"""Adds."""', '"""Adds one."""'),
        ("a.py", '    """Adds."""\n', ""),
        ("a.py", 'g(a, "# x", ', "g(\n  a,\n  '# x',\n  "),
        ("a.py", "    ", "\t"),
        ("a.py", "\n", "\r\n"),
        ("k.cu", "  a[0] = N + 1;", "    /* One\n more. */ a[0]=N+1; // so\n\n"),
        ("k.cu", "#define N 4\n", "// Four.\n\n#define N 4  // of them\n"),
        ("k.h", ") {", ")\n{"),
        ("go", "python", "\n# Trains.\npython"),
        ("go.sh", "a#b", "a#b  # so"),
        ("a.yaml", "  width: 4", "\n  # Wide.\n  width: 4  # so"),
        ("a.txt", "\n", "\r\n"),
    ],
)
def test_comments_and_layout_do_not_count(tmp_path, name, old, new):
    assert changed_by(tmp_path, name, old, new) == []


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("a.py", "+= 1", "+= 1.0"),
        ("a.py", "b=None", "b=0"),
        ("a.py", "    return", "        return"),
        ("a.py", "# x", "# y"),
        ("a.py", "def f(", "def f(("),
        ("k.cu", "N 4", "N 8"),
        ("k.cu", "N 4\n", "N 4 "),
        ("k.cu", "a  b", "a b"),
        ("k.cu", "a.cuh", "b.cuh"),
        ("k.cu", "  a[0]", "#pragma unroll\n  a[0]"),
        ("k.cu", "  a[0]", "//  a[0]"),
        ("go", "bin/sh", "bin/bash"),
        ("go.sh", "a#b", "a#c"),
        ("go.sh", "{#x}", "{#y}"),
        ("go.sh", "N 4", "N 8"),
        ("go.sh", "a.py ", "a.py\n"),
        ("a.yaml", "  name", "name"),
        ("a.yaml", "# b", "# c"),
        ("a.txt", "1", "2"),
    ],
)
def test_any_other_edit_does(tmp_path, name, old, new):
    assert changed_by(tmp_path, name, old, new) == [name]


def test_a_source_that_is_gone_or_newly_listed_is_a_change(tmp_path):
    manifest = {"sources": {"gone.py": "1"}, "meanings": {"gone.py": "2"}}
    assert sources.RecordedSources(manifest, tmp_path, {"new.csv": "3"}).changed == ["gone.py", "new.csv"]


@pytest.mark.parametrize("python", os.environ.get("GAPLINE_TEST_PYTHONS", sys.executable).split(":"))
def test_the_machine_that_checks_may_have_another_python(tmp_path, python):
    (script := tmp_path / "a.py").write_text(f"{PYTHON}class C(B, x=1):\n    y: int = lambda *a: [b for b in a]\n")
    code = "import runpy, sys, pathlib; print(runpy.run_path(sys.argv[1])['fingerprint'](pathlib.Path(sys.argv[2])))"
    said = subprocess.check_output([python, "-c", code, meaning.__file__, script], text=True)
    assert said.strip() == meaning.fingerprint(script)


@pytest.mark.parametrize("name", ["all", "README", "block_sweeps", "a b", "$(x)", "{name}"])
def test_a_name_that_cannot_be_a_target_is_refused(tmp_path, name):
    (tmp_path / "workloads").mkdir()
    (tmp_path / "workloads" / f"{name}.py").touch()
    with pytest.raises(GaplineError, match="Rename"):
        _ = Project(tmp_path).workloads
