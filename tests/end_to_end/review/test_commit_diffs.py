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
from support.projects import ROOT, gapline, new_project, published, snakemake

from gapline.base import files
from gapline.base.files import read_folder
from gapline.pipeline.project import Project

WORKFLOW = ROOT / ".github/workflows/gapline.yml"
needs_lfs = pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")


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


def test_deleting_every_recording_does_not_pass_and_neither_does_replacing_them(capsys, repository):
    shutil.rmtree("recordings")
    repository.commit()
    done = run_gapline(capsys, "diff", "main", "HEAD")
    assert (done.code, done.out) == (2, "")
    assert "Nothing was compared: HEAD has no result for any workload of main." in done.err

    repository.record("run-1", "sync_antipattern", "gpu [x]")
    repository.commit()
    done = run_gapline(capsys, "diff", "main", "HEAD")
    assert (done.code, done.out) == (2, "")


@pytest.mark.parametrize("sides", [("main", "slow"), ("main", "gpu [x]"), ("main", "gpu [x]/recordings/vec_add")])
def test_the_project_is_found_from_the_repositorys_root(capsys, repository, monkeypatch, sides):
    monkeypatch.chdir(repository.root)
    assert run_gapline(capsys, "diff", *sides).code == 1


def test_of_several_projects_one_must_be_chosen(capsys, repository, monkeypatch):
    repository.record("run-1", "vec_add", "second")
    repository.commit()
    monkeypatch.chdir(repository.root)
    assert "several folders: gpu [x], second" in run_gapline(capsys, "diff", "main", "HEAD").err
    assert run_gapline(capsys, "diff", "HEAD", "second/recordings").code == 0
    monkeypatch.chdir("second")
    assert [one["status"] for one in diff_json(capsys, "main", "HEAD")["unpaired"]] == ["added"]


@pytest.mark.parametrize("head", ["HEAD", "recordings"])
def test_a_project_that_moved_keeps_its_base(capsys, repository, monkeypatch, head):
    monkeypatch.chdir(repository.root)
    repository.git("mv", "gpu [x]", "moved")
    repository.commit()
    monkeypatch.chdir("moved")
    assert run_gapline(capsys, "diff", "main", head).code == 1


def test_a_renamed_workload_is_held_to_its_old_recording(capsys, repository):
    Path("recordings/vec_add").rename("recordings/add")
    result = diff_json(capsys, "main", "recordings")
    assert {one["workload"] for one in regressions(result)} == {"add"}
    assert [(note["kind"], note["base"]) for note in result["notes"]] == [("renamed", "vec_add")]
    assert "was renamed to add" in run_gapline(capsys, "diff", "main", "recordings").out


@pytest.mark.parametrize("head", ["HEAD", "recordings"])
@pytest.mark.parametrize(
    ("file", "text"), [("workloads/vec_add.py", ""), ("config/config.yaml", "commands: {vec_add: a}")]
)
def test_a_recording_may_go_only_with_its_workload(capsys, repository, head, file, text):
    shutil.rmtree("recordings/vec_add")
    repository.commit()
    assert run_gapline(capsys, "diff", "main", head).code == 0
    files.write(Path(file), text)
    repository.commit()
    done = run_gapline(capsys, "diff", "main", head)
    assert done.code == 2 and "its recording is gone" in done.err


@pytest.mark.parametrize("linked", ["recordings", "recordings/vec_add", "recordings/vec_add/recording.json"])
def test_a_link_in_a_commit_is_not_taken_for_a_first_recording(capsys, repository, tmp_path, linked):
    Path(linked).symlink_to(Path(linked).rename(tmp_path / "elsewhere"))
    repository.commit()
    done = run_gapline(capsys, "diff", "HEAD", "recordings")
    assert done.code == 2 and "is a link or a submodule" in done.err


def test_a_branch_may_have_the_name_of_a_program_or_a_run(capsys, repository):
    Path("main").touch()
    assert run_gapline(capsys, "diff", "main", "HEAD").code == 1
    for name in ("main", "slow"):
        Path(name).touch()
        Path(name).chmod(0o755)
    assert run_gapline(capsys, "diff", "main", "slow").code == 1
    for name in ("main", "slow"):
        Path(name).unlink()
        files.write(Path(name, "report.md"), "")
        shutil.copy("recordings/vec_add/trace.sqlite.xz", name)
    assert diff_json(capsys, "main", "slow")["kind"] == "traces"
    assert run_gapline(capsys, "diff", "main", "HEAD").code == 1


def test_a_name_of_both_recordings_and_a_branch_is_refused(capsys, repository):
    repository.git("branch", "recordings", "main")
    assert "names both" in run_gapline(capsys, "diff", "main", "recordings").err
    assert [run_gapline(capsys, "diff", "main", head).code for head in ("./recordings", "recordings~0")] == [1, 0]


@needs_lfs
def test_recordings_in_lfs_are_read_or_named(capsys, repository):
    repository.git("lfs", "install", "--local")
    repository.git("lfs", "track", "*.xz", "*.json")
    repository.git("add", "--renormalize", ".")
    repository.commit()
    assert repository.git("show", "HEAD:gpu [x]/recordings/vec_add/recording.json").startswith("version https")
    assert run_gapline(capsys, "diff", "main", "HEAD").code == 1
    shutil.rmtree(repository.root / ".git/lfs/objects")
    done = run_gapline(capsys, "diff", "main", "HEAD")
    assert done.code == 2 and "git lfs fetch origin" in done.err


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
    hashes = Project(root).workloads[workload].declared
    copy_recording("run-1", workload, root / "recordings", lambda m: (m.update(sources=hashes), edit(m)))


def run_workflow(project, tmp_path, base="main"):
    """Checks out the merge as GitHub does, and runs every command but the installation."""
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["review"]["steps"]
    branch = project.git("branch", "--show-current")
    project.git("switch", "--create", f"merge-{branch}", base)
    project.git("merge", "--no-ff", "--message", "Merge", branch)
    summary = tmp_path / "summary.md"
    environment = os.environ | {
        "GITHUB_STEP_SUMMARY": str(summary),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    clone = ["git", "clone", f"--depth={steps[0]['with']['fetch-depth']}", project.root.as_uri(), tmp_path / "runner"]
    subprocess.run(clone, env=os.environ | {"GIT_LFS_SKIP_SMUDGE": "1"}, check=True, capture_output=True)

    def run(script):
        shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
        return subprocess.run(shell, cwd=tmp_path / "runner", env=environment, capture_output=True, text=True)

    fetch, _, check, diff = (step["run"] for step in steps if "run" in step)
    if shutil.which("git-lfs"):
        assert (done := run(fetch)).returncode == 0, done.stderr
    project.git("-C", tmp_path / "runner", "remote", "remove", "origin")  # the later steps have no credentials
    return run(check), run(diff), summary.read_text()


@needs_lfs
def test_the_workflow_fetches_both_sides_from_lfs(project, tmp_path):
    own = Repository(shutil.copytree(project.root, tmp_path / "lfs"))
    own.git("switch", "--create", "base", "main")
    own.git("lfs", "install", "--local")
    own.git("lfs", "track", "*.xz", "*.json", "*.csv")
    own.git("add", "--renormalize", ".")
    own.commit()
    own.git("switch", "--create", "in-lfs")
    record(own.root, "vec_add", slowed(1.2, "vector_loads"))
    assert snakemake(own.root, "reports/vec_add").returncode == 0
    own.commit()
    check, diff, _ = run_workflow(own, tmp_path, "base")
    assert (check.returncode, diff.returncode) == (0, 1), check.stderr + diff.stderr


def test_a_replay_changes_nothing_where_git_changes_line_endings(project, tmp_path):
    project.git("clone", "--branch=main", "--config=core.autocrlf=true", project.root, tmp_path / "windows")
    assert b"\r\n" in (tmp_path / "windows/reports/vec_add.md").read_bytes()
    assert snakemake(tmp_path / "windows").returncode == 0
    assert project.git("-C", tmp_path / "windows", "status", "--porcelain") == ""
    assert gapline(tmp_path / "windows", "check").returncode == 0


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
