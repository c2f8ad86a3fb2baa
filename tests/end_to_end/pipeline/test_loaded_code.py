"""A recording's sources are the code that its run read, however that was launched or imported."""

import compileall
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.projects import gapline, new_project, snakemake
from support.scripts import RIGHT, write_workload

from gapline.base import files
from gapline.pipeline import commands, loaded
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
    with loaded.watching(Project(), job) as hashes:
        commands.time(job, 1, 60)
    return set(hashes) - {"its configuration"}


@pytest.mark.parametrize("cached", [False, True])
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
def test_what_a_command_reads_is_a_source(project, entry, expected, cached):
    if cached:
        compileall.compile_dir("..", quiet=1)
    assert sources_of(entry) == expected


def test_a_command_that_can_never_be_stale_is_named(project, capsys):
    sources_of("echo")
    assert "job read none of the repository's code" in capsys.readouterr().err


def test_an_edit_during_the_run_is_a_change(project):
    sources_of("sh -c 'cat setup*; echo true >> $(ls setup*)'")
    assert loaded.run_number(Project(), Project().workloads["job"]) == 1


@pytest.mark.nsys
def test_an_edit_makes_a_recording_stale_and_is_measured_once(tmp_path):
    project = new_project(tmp_path / "project")
    files.write(project / "config/config.yaml", "commands: {job: sh go.sh}")
    files.write(project / "go.sh", f"{sys.executable} -m model")
    files.write(project / "model.py", "")
    write_workload(project / "workloads/double.py", f"{RIGHT}\nimport sys\nsys.path.append('.')\nimport model")
    assert snakemake(project, mode="live").returncode == 0
    assert gapline(project, "check").returncode == 0

    files.write(project / "model.py", "x = 1")
    said = gapline(project, "check").stdout
    assert "job is stale: model.py changed" in said
    assert "double is stale: ../model.py changed" in said
    assert [snakemake(project, mode="live").stdout.count("gapline: measuring") for _ in range(2)] == [2, 0]
    assert gapline(project, "check").returncode == 0
