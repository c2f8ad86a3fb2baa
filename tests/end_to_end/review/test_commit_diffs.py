"""Diffs of git refs, and the pull-request workflow's commands, on local repositories."""

import shutil
from pathlib import Path

import pytest
from support.command import run_gapline
from support.diffs import Repository, copy_recording, diff_json, regressions, slowed

from gapline.base import files
from gapline.base.files import read_folder
from gapline.pipeline import sources
from gapline.pipeline.project import Project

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
    assert done.code == 2 and done.err.startswith("gapline: slow:gpu [x]/recordings/vec_add/recording.json is damaged")


def test_a_shallow_clone_says_so(capsys, repository, tmp_path, monkeypatch):
    repository.git("clone", "--depth=1", repository.root.as_uri(), tmp_path / "shallow")
    monkeypatch.chdir(tmp_path / "shallow")
    assert "git fetch --unshallow" in run_gapline(capsys, "diff", "HEAD^1", "HEAD").err


def test_no_repository_and_no_git_are_bad_set_up(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "git finds no repository here" in run_gapline(capsys, "diff", "main", "HEAD").err
    monkeypatch.setenv("PATH", "")
    assert "git is not installed" in run_gapline(capsys, "diff", "main", "HEAD").err


def record(root, workload, edit=lambda manifest: None):
    """As if the workload had just been profiled, in its present state."""
    project = Project(root)
    own = project.workloads[workload]
    names = [name for name in ("../src/model.py", "../../shared.py") if (own.root / name).exists()]
    described = sources.described(sources.hashes(names, own.root) | own.declared, own.root)
    copy_recording(
        "run-1", "vec_add", root / "recordings", lambda manifest: (manifest.update(described), edit(manifest))
    )


@pytest.fixture
def measured(repository):
    """`main` has a workload that uses files outside workloads/, and outside the project."""
    repository.git("switch", "main")
    for name in ("workloads/vec_add.py", "src/model.py", "../shared.py"):
        files.write(Path(name), "size = 1\n")
    record(Path.cwd(), "vec_add")
    repository.commit()
    repository.git("switch", "--create", "change")
    return repository


@pytest.mark.parametrize("head", ["HEAD", "recordings"])
@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        ("workloads/vec_add.py", "size = 2\n", "vec_add.py changed"),
        ("src/model.py", "size = 2\n", "../src/model.py changed"),
        ("../shared.py", None, "../../shared.py changed"),
        ("config/config.yaml", "workloads: {vec_add: {n: 5}}", "its configuration changed"),
        ("workloads/new.py", "", "it has never been recorded"),
    ],
)
def test_a_change_that_was_not_recorded_fails(capsys, measured, head, file, text, said):
    Path(file).unlink() if text is None else files.write(Path(file), text)
    measured.commit()
    result = diff_json(capsys, "main", head)
    ((status, reason),) = ((one["status"], one["reason"]) for one in result["unpaired"])
    assert (result["passed"], status) == (False, "stale") and said in reason


@pytest.mark.parametrize(("file", "text"), [("notes.md", "words"), ("src/model.py", "# One is enough.\nsize = 1\n")])
def test_a_change_to_no_measured_code_passes(capsys, measured, file, text):
    Path(file).write_text(text)
    measured.commit()
    done = run_gapline(capsys, "diff", "main", "HEAD")
    assert done.code == 0 and "stale" not in done.out


def test_a_change_does_not_fail_for_what_the_base_left_stale_unless_it_adds_to_that(capsys, measured):
    for size in (2, 2, 3):
        Path("src/model.py").write_text(f"size = {size}\n")
        measured.commit()
    done = run_gapline(capsys, "diff", "HEAD~2", "HEAD~1")
    assert done.code == 0 and "was stale already" in done.out
    assert run_gapline(capsys, "diff", "HEAD~1", "HEAD").code == 1


def test_a_new_file_among_a_commands_sources_is_seen_in_a_commit(capsys, measured):
    files.write(Path("data/deep/a.json"), "1")
    files.write(Path("config/config.yaml"), "commands: {vec_add: {run: ./go.sh, sources: [data]}}")
    Path("workloads/vec_add.py").unlink()
    record(Path.cwd(), "vec_add")
    measured.commit()
    files.write(Path("data/deep/b.json"), "2")
    measured.commit()
    assert "data/deep/b.json changed" in run_gapline(capsys, "diff", "HEAD~1", "HEAD").out


def test_a_broken_configuration_does_not_hide_what_is_stale(capsys, measured):
    files.write(Path("config/config.yaml"), "proceses: 3")
    measured.commit()
    done = run_gapline(capsys, "diff", "main", "HEAD")
    assert done.code == 2 and "HEAD:gpu [x]/config/config.yaml" in done.err
