"""A recording's sources are the code that its run read, however that was launched or imported."""

import compileall
import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.projects import measure, problems
from support.scripts import one_variant, write_workload

import gapline
from gapline.base import files
from gapline.pipeline import commands, loaded
from gapline.pipeline.pages import page_of
from gapline.pipeline.project import Project

TREE = {
    ".gitignore": "/gpu/build/\n__pycache__/\n",
    "lib/shared.py": "",
    "gpu/src/app/__init__.py": "",
    "gpu/src/app/train.py": "import importlib\nimportlib.import_module('app.' + 'model')",
    "gpu/src/app/model.py": "",
    "gpu/src/app/unused.py": "",
    "gpu/go": "#!/bin/sh\n. ./setup.sh\ncd src && PYTHONPATH=. python -m app.train",
    "gpu/setup.sh": "",
    "gpu/kernels/k.cu": '#include "../k.cuh"',
    "gpu/k.cuh": "",
    "gpu/train.yaml": "",
    "gpu/written.yaml": "",
    "gpu/data.csv": "",
    "gpu/build/made.py": "",
    "gpu/env/pyvenv.cfg": "",
    "gpu/env/lib/installed.py": "",
}
APP = {"src/app/__init__.py", "src/app/train.py", "src/app/model.py"}


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name, text in TREE.items():
        files.write(tmp_path / name, text)
    (tmp_path / "gpu/go").chmod(0o755)
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    monkeypatch.chdir(tmp_path / "gpu")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return Path()


def sources_of(entry):
    files.write(Path("config/config.yaml"), f"commands:\n  job: {entry}")
    job = Project().workloads["job"]
    with loaded.watching(Project(), job) as fields:
        commands.time(job, 1, 60)
    return set(fields["sources"]) - {"its configuration"}


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("{run: python -m app.train, env: {PYTHONPATH: src}}", APP),
        ("./go", {"go", "setup.sh", *APP}),
        ("""python -I -c 'import sys; sys.path.append("../lib"); import shared'""", {"../lib/shared.py"}),
        ("sh -c 'cat kernels/* tr*.yaml data.csv; echo > written.yaml'", {"kernels/k.cu", "k.cuh", "train.yaml"}),
        ("{run: python -c 'import made; import installed', env: {PYTHONPATH: 'build:env/lib'}}", set()),
    ],
)
def test_what_a_command_reads_is_a_source(project, entry, expected):
    assert sources_of(entry) == expected
    compileall.compile_dir("..", quiet=1)  # Python then reads the bytecode alone
    assert sources_of(entry) == expected


def test_a_command_that_can_never_be_stale_is_named(project, capsys):
    sources_of("echo")
    assert "job read none of the repository's code" in capsys.readouterr().err


def test_an_edit_during_the_run_is_a_change(project):
    sources_of("sh -c 'cat setup*; echo true >> $(ls setup*)'")
    assert loaded.run_number(Project(), Project().workloads["job"]) == 1


def test_past_the_systems_limit_every_file_counts_as_read(project, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(loaded.INotify, "add_watch", refuse)
    assert {"src/app/unused.py", "../lib/shared.py"} < sources_of("echo")


OWN_PACKAGE = """
import sys
sys.path.append("src")
from app import model
open("workloads/weights.bin").read()
"""


@pytest.mark.nsys
def test_a_workload_that_imports_the_projects_package(project):
    files.write(Path("src/app/model.py"), "def double(a):\n    return a + a\n")
    files.write(Path("workloads/weights.bin"), "1")
    files.write(Path("workloads/_unused.py"), "")
    script = write_workload(Path("workloads/double.py"), OWN_PACKAGE + one_variant('"Once."\nreturn model.double(a)'))
    assert measure(project, "double") == 0
    manifest = files.read_json(Path("recordings/double/recording.json"))
    assert set(manifest["sources"]) == {"double.py", "weights.bin", "../src/app/__init__.py", "../src/app/model.py"}
    assert "../src/app/model.py:2" in set(gapline.read("recordings/double").marks["name"])
    assert "../src/app/model.py:2" in manifest["anchors"]

    script.write_text(script.read_text().replace("Once.", "In one pass."))
    assert "In one pass." in page_of(Project(), "double").files["double.md"]
    assert loaded.run_number(Project(), Project().workloads["double"]) == 0

    files.write(Path("src/app/model.py"), "def double(a):\n    return 2 * a\n")
    assert "double is stale: ../src/app/model.py changed" in problems(project)[-1]
    assert loaded.run_number(Project(), Project().workloads["double"]) == 1
