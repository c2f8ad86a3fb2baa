"""The README and the docs, against the product."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import msgspec
import pytest
import typer
from support.command import run_gapline
from support.projects import ROOT

from gapline.base import files
from gapline.cli import app
from gapline.render.terminal import plain_text
from gapline.report.fix import Fixing, fix_section

README = (ROOT / "README.md").read_text()
MANUAL = "\n".join(path.read_text() for path in ROOT.glob("docs/**/*.md"))


def blocks(text, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", text)


def shell(script, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.nsys
def test_the_readmes_commands_work_in_a_fresh_copy_with_no_gpu(tmp_path):
    """The copy borrows this environment, and has no reports: `make reports` must give the committed ones."""
    for part in ("config", "profiles", "recordings", "rules", "workloads"):
        shutil.copytree(ROOT / part, tmp_path / part, ignore=shutil.ignore_patterns("__pycache__"))
    for part in ("Makefile", "Snakefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / part, tmp_path)
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv/bin").symlink_to(Path(sys.executable).parent)
    (tmp_path / ".venv/.has-base").touch()
    shell("git init -q && git add recordings && git -c user.name=t -c user.email=t@example.com commit -qm t", tmp_path)

    script = "".join(blocks(README, "sh")).replace("make test", "make --dry-run test | grep pytest")
    done = shell(script, tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "findings have no lines" not in done.stderr
    for page in (*ROOT.glob("reports/*.md"), ROOT / "reports/results.csv"):
        assert (tmp_path / "reports" / page.name).read_text() == page.read_text(), page.name
    assert "`cp.cuda.Device().synchronize()`" in (tmp_path / "gapline-report/report.md").read_text()


def test_the_readme_quotes_the_committed_report():
    report = (ROOT / "reports/sync_antipatterns.md").read_text()
    quoted = [line[2:].replace("(reports/", "(") for line in README.splitlines() if line.startswith("> ")]
    assert len(quoted) >= 4
    assert [line for line in quoted if line not in report] == []


def test_the_readme_shows_what_fix_prints_of_a_real_result_and_its_patch():
    result = msgspec.json.decode((ROOT / "benchmarks/programs/energy/fix.json").read_bytes(), type=Fixing)
    (shown,), (patch,) = blocks(README, "text"), blocks(README, "diff")
    assert " ".join(plain_text(fix_section(result, "")).split()).endswith(" ".join(shown.split()))
    assert (ROOT / "benchmarks/programs/energy/fix.patch").read_text().endswith(patch)


def test_the_example_workload_runs(tmp_path):
    (tmp_path / "double.py").write_text(blocks((ROOT / "docs/reference/workloads.md").read_text(), "python")[0])
    done = shell("python double.py --check --set n=1000", tmp_path)
    assert done.returncode == 0, done.stderr
    assert re.search(r"numpy +cpu +0\.0e\+00", done.stdout)


def test_the_guides_workload_runs_the_projects_own_package(tmp_path):
    (script,) = blocks((ROOT / "docs/guide/project.md").read_text(), "python")
    files.write(tmp_path / "workloads/smooth.py", script.replace('"library"', '"cpu"'))
    files.write(tmp_path / "src/mylib/__init__.py", "def smooth(a):\n    return (a[1:] + a[:-1]) / 2\n")
    done = shell("python workloads/smooth.py --check --set n=1000", tmp_path)
    assert done.returncode == 0, done.stderr
    assert re.search(r"smooth +cpu +\d", done.stdout)


def test_every_command_and_option_is_documented():
    commands = typer.main.get_command(app).commands
    words = [f"gapline {name}" for name in commands]
    words += [flag for each in commands.values() for option in each.params for flag in option.opts if flag[:2] == "--"]
    assert len(words) > 20
    assert [word for word in words if word not in MANUAL] == []


def test_the_version_is_the_projects(capsys):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert run_gapline(capsys, "--version")[:2] == (0, f"gapline {version}\n")
