"""Diffs of git refs, and the pull-request workflow's commands, on local repositories."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support.command import run_gapline
from support.diffs import Repository, copy_recording, diff_json, regressions, slowed
from support.projects import ROOT, new_project, published, snakemake

from gapline.base.files import read_folder
from gapline.pipeline.project import Project

WORKFLOW = ROOT / ".github/workflows/gapline.yml"


def record_slower(folder):
    copy_recording("run-1", "vec_add", folder / "recordings", slowed(1.2, "vector_loads"))


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """Its project is in a subfolder. The branch `slow` has a regression, and `empty` no recording."""
    made = Repository(tmp_path / "my repó")
    made.git("tag", "--annotate", "--message", "Nothing yet", "empty", made.commit())
    for workload in ("vec_add", "stencil49"):
        made.record("run-1", workload, "gpu [x]")
    made.commit()
    made.git("switch", "--create", "slow")
    record_slower(made.root / "gpu [x]")
    made.commit()
    monkeypatch.chdir(made.root / "gpu [x]")
    return made


def test_refs_are_compared_without_touching_the_working_tree(capsys, repository):
    Path("recordings/vec_add/recording.json").write_text("half an edit")
    repository.git("add", "--all")
    before = read_folder(repository.root), read_folder(repository.root / ".git")
    result = diff_json(capsys, "main", "HEAD")
    assert {one["name"] for one in regressions(result)} == {"vector_loads"}
    assert result["unchanged"] == ["stencil49"]
    assert (read_folder(repository.root), read_folder(repository.root / ".git")) == before


def test_a_ref_is_compared_with_the_working_tree(capsys, repository):
    assert [run_gapline(capsys, "diff", "main", folder).code for folder in ("recordings", ".")] == [1, 1]
    assert run_gapline(capsys, "diff", "HEAD", "recordings").out.startswith("## No recording changed")


def test_refs_work_from_a_subfolder_and_beside_a_folder_of_their_name(capsys, repository, monkeypatch):
    Path("docs/main").mkdir(parents=True)
    monkeypatch.chdir("docs")
    assert run_gapline(capsys, "diff", "main", "slow").code == 1


def test_the_first_recordings_are_added(capsys, repository):
    done = run_gapline(capsys, "diff", "empty", "main")
    assert done.code == 0 and "Added: `stencil49` and `vec_add`." in done.out
    assert "Neither empty nor empty has a recording" in run_gapline(capsys, "diff", "empty", "empty").err


def test_deleting_every_recording_does_not_pass_but_replacing_them_does(capsys, repository):
    shutil.rmtree("recordings")
    repository.commit()
    done = run_gapline(capsys, "diff", "main", "HEAD")
    assert (done.code, done.out) == (2, "")
    assert "Nothing was compared: HEAD has no result for any workload of main." in done.err

    repository.record("run-1", "sync_antipattern", "gpu [x]")
    repository.commit()
    done = run_gapline(capsys, "diff", "main", "HEAD")
    assert (done.code, done.out.splitlines()[0]) == (0, "## Nothing to compare")


@pytest.mark.parametrize("ref", ["mian", "main..slow", "HEAD:gpu [x]", "--all", "^main", "x" * 5000])
def test_what_is_no_commit_is_bad_input(capsys, repository, ref):
    done = run_gapline(capsys, "diff", "--", ref, "HEAD")
    assert done.code == 2 and "git knows no commit of that name" in done.err


def test_a_damaged_recording_is_named_by_its_ref(capsys, repository):
    Path("recordings/vec_add/recording.json").write_text("<<<<<<< HEAD")
    repository.commit()
    done = run_gapline(capsys, "diff", "main", "slow")
    assert done.code == 2 and done.err.startswith("gapline: slow:recordings/vec_add/recording.json is damaged")


def test_a_shallow_clone_says_so(capsys, repository, tmp_path, monkeypatch):
    repository.git("clone", "--depth=1", repository.root.as_uri(), tmp_path / "shallow")
    monkeypatch.chdir(tmp_path / "shallow")
    assert "git fetch --unshallow" in run_gapline(capsys, "diff", "HEAD^1", "HEAD").err


def test_no_repository_and_no_git_are_bad_set_up(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "git finds no repository here" in run_gapline(capsys, "diff", "main", "HEAD").err
    monkeypatch.setenv("PATH", "")
    assert "git is not installed" in run_gapline(capsys, "diff", "main", "HEAD").err


def test_the_workflow_is_safe_on_forks():
    text = WORKFLOW.read_text()
    workflow = yaml.safe_load(text)
    (job,) = workflow["jobs"].values()
    assert workflow[True] == "pull_request"  # YAML reads the key `on` as true
    assert workflow["permissions"] == {"contents": "read"} and "permissions" not in job
    assert "secrets." not in text
    assert job["steps"][0]["with"]["persist-credentials"] is False
    assert not [step for step in job["steps"] if "${{" in step.get("run", "")]
    assert {len(step["uses"].partition("@")[2]) for step in job["steps"] if "uses" in step} == {40}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Two of the checkout's workloads with their reports, on `main`."""
    made = Repository(new_project(tmp_path_factory.mktemp("pull") / "project"))
    for name in (".gitignore", ".gitattributes"):
        shutil.copy(ROOT / name, made.root)
    (made.root / "workloads").mkdir()
    for workload in ("vec_add", "stencil49"):
        (made.root / f"workloads/{workload}.py").write_text(f'"""{workload}"""\n')
        record(made.root, workload)
    assert snakemake(made.root).returncode == 0
    made.commit()
    return made


def record(root, workload, edit=lambda manifest: None):
    """As if the workload had just been profiled, in its present state."""
    hashes = Project(root).workloads[workload].hashes
    copy_recording("run-1", workload, root / "recordings", lambda m: (m.update(sources=hashes), edit(m)))


def run_workflow(project, tmp_path):
    """Checks out the merge as GitHub does, and runs the steps that follow the installation."""
    _, _, *steps = (job := yaml.safe_load(WORKFLOW.read_text())["jobs"]["review"])["steps"]
    branch = project.git("branch", "--show-current")
    project.git("switch", "--create", f"merge-{branch}", "main")
    project.git("merge", "--no-ff", "--message", "Merge", branch)
    depth = job["steps"][0]["with"]["fetch-depth"]
    project.git("clone", f"--depth={depth}", project.root.as_uri(), tmp_path / "runner")
    summary = tmp_path / "summary.md"
    environment = os.environ | {
        "GITHUB_STEP_SUMMARY": str(summary),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c"]
    done = [
        subprocess.run([*shell, step["run"]], cwd=tmp_path / "runner", env=environment, capture_output=True, text=True)
        for step in steps[1:]
    ]
    return *done, summary.read_text()


def test_a_slower_pull_request_fails_and_changes_only_its_own_files(project, tmp_path):
    project.git("switch", "--create", "slower", "main")
    before = published(project.root)
    record(project.root, "vec_add", slowed(1.2, "vector_loads"))
    assert snakemake(project.root, "reports/vec_add").returncode == 0
    project.commit()
    after = published(project.root)
    changed = {name for name in after if after[name] != before[name]}
    roll_ups = {f"reports/{name}" for name in ("README.md", "block_sweeps.md", "results.csv", "figures/roofline.svg")}
    assert {name for name in changed if "vec_add" not in name} <= roll_ups
    for name in ("README.md", "block_sweeps.md", "results.csv"):
        rows = [
            [row for row in side[f"reports/{name}"].splitlines() if b"stencil49" in row[:20]]
            for side in (before, after)
        ]
        assert rows[0] and rows[0] == rows[1]

    check, diff, summary = run_workflow(project, tmp_path)
    assert (check.returncode, diff.returncode) == (0, 1), check.stdout
    assert summary.startswith("## 1 regression\n") and "`vector_loads" in summary


def test_a_pull_request_that_did_not_record_its_change_fails(project, tmp_path):
    project.git("switch", "--create", "stale", "main")
    (project.root / "workloads/vec_add.py").write_text('"""vec_add"""\nslower = True\n')
    project.commit()
    check, diff, summary = run_workflow(project, tmp_path)
    assert (check.returncode, diff.returncode) == (1, 0)
    assert "vec_add is stale" in check.stdout and summary.startswith("## No recording changed")


def test_recordings_and_figures_are_folded_and_pages_are_not(project):
    listed = project.git("ls-files").splitlines()
    attributes = project.git("check-attr", "linguist-generated", "--", *listed).splitlines()
    folded = {line.partition(":")[0] for line in attributes if line.endswith(": set")}
    assert folded == {name for name in listed if name.startswith("recordings/") or name.endswith(".svg")}
