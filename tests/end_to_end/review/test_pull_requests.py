"""The pull-request workflow's own commands, on local repositories and a stand-in for GitHub."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from support.command import run_gapline
from support.diffs import NEW_WAIT, Repository, copy_recording, diff_json, planted_source, slowed
from support.github import PullRequestMock, alerts_in, annotations_in
from support.projects import ROOT, problems, published, replay

from gapline.app.review import Review
from gapline.base import files
from gapline.compare.result import Diff
from gapline.pipeline.project import Project

WORKFLOW = (ROOT / ".github/workflows/gapline.yml").read_text()
JOBS = yaml.safe_load(WORKFLOW)["jobs"]
FETCH, _, CHECK, COMPARE = (step["run"] for step in JOBS["review"]["steps"] if "run" in step)
(PUBLISH,) = (step["run"] for step in JOBS["publish"]["steps"])
SCRIPT = "gpu, x/workloads/sync_antipattern.py"
PLANTED, UNPLANTED = planted_source()


def shell(script, folder, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = (
        os.environ | {"PATH": path, "no_proxy": "127.0.0.1"} | {key: str(each) for key, each in variables.items()}
    )
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def check_out(repository, runner, base="main"):
    """The current branch merged into its base, as GitHub does it."""
    branch = repository.git("branch", "--show-current")
    repository.git("switch", "--create", f"merge-{branch}", base)
    repository.git("merge", "--no-ff", "--message", "Merge", branch)
    depth = JOBS["review"]["steps"][0]["with"]["fetch-depth"]
    assert not shell(
        f"git clone --depth={depth} $FROM $TO", ".", FROM=repository.root.as_uri(), TO=runner, GIT_LFS_SKIP_SMUDGE=1
    ).returncode
    if shutil.which("git-lfs"):
        assert (done := shell(FETCH, runner)).returncode == 0, done.stderr
    repository.git("-C", runner, "remote", "remove", "origin")  # the later steps have no credentials
    repository.git("switch", branch)
    return runner


def compare(folder):
    summary, outputs = folder / ".summary", folder / ".outputs"
    outputs.touch()
    done = shell(COMPARE, folder, GITHUB_STEP_SUMMARY=summary, GITHUB_OUTPUT=outputs)
    outputs = dict(line.split("=", 1) for line in outputs.read_text().splitlines())
    return SimpleNamespace(code=done.returncode, log=done.stdout, summary=summary.read_text(), outputs=outputs)


def publish(github, outputs, folder):
    sent = {"SARIF": outputs["sarif"], "REVIEW": outputs.get("review", ""), "NUMBER": 7, "COMMIT": github.commit}
    with github.serving() as address:
        done = shell(PUBLISH, folder, GITHUB_API_URL=address, GITHUB_REPOSITORY="team/project", TOKEN="token", **sent)
    assert done.returncode == 0, done.stderr
    return done.stdout


def patch_to(repository, path, text, folder=""):
    """As `gapline fix` leaves one."""
    before = (repository.root / path).read_bytes()
    (repository.root / path).write_text(text)
    difference = repository.git("-C", repository.root / folder, "diff", "--relative", "--output=fix.patch")
    (repository.root / path).write_bytes(before)
    assert not difference


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Two real regressions in a project in a subfolder, with a patch that undoes them."""
    made = Repository(tmp_path_factory.mktemp("planted"))
    for workload in ("stencil49", "sync_antipattern", "vec_add"):
        made.record("run-5", workload, "gpu, x")
    files.write(made.root / SCRIPT, UNPLANTED)
    made.commit()
    made.git("switch", "--create", "planted")
    made.record("planted", "sync_antipattern", "gpu, x")
    files.write(made.root / SCRIPT, PLANTED)
    made.commit()
    patch_to(made, SCRIPT, UNPLANTED, "gpu, x")
    made.commit()
    return made


@pytest.fixture(scope="module")
def reviewed(planted, tmp_path_factory):
    return compare(check_out(planted, tmp_path_factory.mktemp("runner") / "work") / "gpu, x")


def test_the_example_in_the_guide_is_the_real_comment(reviewed):
    page = (ROOT / "docs/guide/pull-requests.md").read_text()
    example = "\n".join(line[2:] for line in page.splitlines() if line.startswith(">"))
    said = re.sub(r"<details>.*?</details>\n\n|gpu, x/", "", reviewed.summary, flags=re.DOTALL).replace(
        "HEAD^1", "main"
    )

    def without_predictions(text):
        return re.sub(r"adds [\d.]+ \w+ \(\d+%\)|- Fix: .*\n", "", text)

    assert reviewed.code == 1 and without_predictions(said).startswith(without_predictions(example))


def test_each_cause_and_each_change_of_the_patch_is_annotated_with_no_right_to_write(reviewed):
    found = annotations_in(reviewed.log)
    places = [(each["level"], each["file"], int(each["line"])) for each in found]
    assert places == [(level, SCRIPT, line) for level in ("error", "notice") for line in (190, 236)]
    assert "block 256 → 200" in found[1]["message"] and "blocks(out), 256" in found[3]["message"]
    assert "git apply fix.patch" in reviewed.summary


def test_the_alerts_and_the_suggestions_reach_github_once(planted, reviewed, tmp_path):
    github = PullRequestMock(planted, "main", "planted")
    for _ in range(2):
        assert "::" not in publish(github, reviewed.outputs, tmp_path)
    assert github.alerts == [("sync_in_loop", SCRIPT, 190), ("kernel", SCRIPT, 236)]
    assert len(github.reviews) == 1 and github.with_suggestions(SCRIPT) == UNPLANTED


def test_a_token_that_cannot_write_fails_nothing(planted, reviewed, tmp_path):
    said = publish(PullRequestMock(planted, "main", "planted", may_write=False), reviewed.outputs, tmp_path)
    assert re.findall("^::(\\w+)::", said, re.MULTILINE) == ["notice", "warning"]


def test_the_workflow_is_safe_on_forks():
    workflow, review, writer = yaml.safe_load(WORKFLOW), JOBS["review"], JOBS["publish"]
    assert workflow[True] == "pull_request"  # YAML reads the key `on` as true
    assert (
        workflow["permissions"] == {"contents": "read"} and "permissions" not in review and "secrets." not in WORKFLOW
    )
    assert review["steps"][0]["with"]["persist-credentials"] is False
    assert {len(step["uses"].partition("@")[2]) for step in review["steps"] if "uses" in step} == {40}
    assert "head.repo.full_name == github.repository" in writer["if"] and "uses" not in writer["steps"][0]
    assert not [step for job in JOBS.values() for step in job["steps"] if "${{" in step.get("run", "")]


def test_no_line_is_quoted_from_a_file_that_has_changed_since(capsys, planted, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(planted.root, tmp_path / "copy") / "gpu, x")
    Path("workloads/sync_antipattern.py").write_text(PLANTED.replace(NEW_WAIT, "        innocent()\n" * 2))
    result = diff_json(capsys, "main", ".")
    assert [cause["passage"] for cause in result["causes"]] == [None, None] and "innocent" not in json.dumps(result)


LINES = [f"line_{number} = '```'\n" for number in range(1, 41)]


def edited(**changes):
    return "".join(changes.get(f"at_{number}", line) for number, line in enumerate(LINES, 1))


@pytest.fixture
def suggest(tmp_path, monkeypatch):
    """A pull request renames a file and changes its lines 1 and 20, while the base gains lines between them."""
    made = Repository(tmp_path / "repository")
    files.write(made.root / "old.py", edited())
    made.git("switch", "--create", "topic", made.commit())
    made.git("mv", "old.py", "train.py")
    files.write(made.root / "train.py", edited(at_1="first\n", at_20="slow\n"))
    made.commit()
    made.git("switch", "main")
    files.write(made.root / "old.py", edited(at_10="more\n" * 5))
    made.commit()
    made.git("switch", "topic")

    def suggest(**changes):
        patch_to(made, "train.py", wanted := edited(**{"at_1": "first\n", "at_20": "slow\n"} | changes))
        monkeypatch.chdir(check_out(made, tmp_path / "runner"))
        commits = made.git("rev-parse", "main", "merge-topic").split()
        result = Diff("main", "HEAD", "recordings", 0.03, [], [], [], [], [], [], commits)
        Review(result, made.root / "fix.patch").write(tmp_path)
        github = PullRequestMock(made, "main", "topic")
        request = json.loads((tmp_path / "review.json").read_text())
        assert github.answer("/repos/team/project/pulls/7/reviews", request)[0] == 200
        return github, wanted

    return suggest


@pytest.mark.parametrize(
    "changes",
    [
        {"at_20": "quick\n````\n"},
        {"at_19": "", "at_20": "", "at_23": "last\n"},
        {"at_1": "import os\nfirst\nimport sys\n", "at_20": "slow\nadded\n"},
    ],
)
def test_committing_the_suggestions_applies_the_patch(suggest, changes):
    github, wanted = suggest(**changes)
    assert github.with_suggestions("train.py") == wanted


def test_no_part_of_a_patch_is_suggested_unless_all_can_be(suggest):
    (review,) = suggest(at_20="quick\n", at_24="outside\n")[0].reviews
    assert review["comments"] == [] and "+outside" in review["body"] and "+quick" in review["body"]


@pytest.mark.parametrize(
    ("text", "code", "said"),
    [
        ("--- a/gone.py\n+++ b/gone.py\n@@ -1 +1 @@\n-a\n+b\n", 0, "does not apply"),
        ("--- a/../up.py\n+++ b/../up.py\n@@ -1 +1 @@\n-a\n+b\n", 2, "outside this folder"),
        ("no patch", 2, "cannot be read as a patch"),
    ],
)
def test_a_patch_that_is_of_no_use_is_said_to_be(capsys, planted, tmp_path, monkeypatch, text, code, said):
    monkeypatch.chdir(planted.root)
    (tmp_path / "fix.patch").write_text(text)
    done = run_gapline(capsys, "diff", "main", "main", "--patch", tmp_path / "fix.patch")
    assert done.code == code and said in done.out + done.err
    assert str(tmp_path) not in done.out


@pytest.fixture(scope="module")
def with_reports(tmp_path_factory):
    """Two workloads with their reports, on `main`."""
    made = Repository(tmp_path_factory.mktemp("reports"))
    for name in (".gitignore", ".gitattributes"):
        shutil.copy(ROOT / name, made.root)
    for workload in ("vec_add", "stencil49"):
        files.write(made.root / f"workloads/{workload}.py", f'"""{workload}"""\n')
        record(made.root, workload)
    assert replay(made.root) == 0
    made.commit()
    return made


@pytest.fixture
def project(with_reports, tmp_path):
    return Repository(shutil.copytree(with_reports.root, tmp_path / "project"))


def record(root, workload, edit=lambda manifest: None):
    """As if the workload had just been profiled, in its present state."""
    hashes = Project(root).workloads[workload].declared
    copy_recording("run-1", workload, root / "recordings", lambda m: (m.update(sources=hashes), edit(m)))


def test_a_slower_pull_request_changes_only_its_own_files_and_fails_from_lfs_too(project, tmp_path):
    if shutil.which("git-lfs"):
        project.git("lfs", "install", "--local")
        project.git("lfs", "track", "*.xz", "*.json", "*.csv")
        project.git("add", "--renormalize", ".")
    project.git("switch", "--create", "slower", project.commit())
    before = published(project.root)
    record(project.root, "vec_add", slowed(1.2, "vector_loads"))
    assert replay(project.root) == 0
    project.commit()
    after = published(project.root)
    roll_ups = {f"reports/{name}" for name in ("README.md", "block_sweeps.md", "results.csv", "figures/roofline.svg")}
    assert {name for name in after if after[name] != before[name] and "vec_add" not in name} <= roll_ups
    for name in ("reports/README.md", "reports/block_sweeps.md", "reports/results.csv"):
        was, now = ([row for row in side[name].splitlines() if b"stencil49" in row[:20]] for side in (before, after))
        assert was and was == now

    runner = check_out(project, tmp_path / "runner")
    done = compare(runner)
    assert (shell(CHECK, runner).returncode, done.code) == (0, 1)
    assert done.summary.startswith("## 1 regression\n") and "`vector_loads" in done.summary


def test_a_change_that_was_not_recorded_is_annotated(capsys, project, monkeypatch, tmp_path):
    (project.root / "workloads/vec_add.py").write_text('"""vec_add"""\nslower = True\n')
    project.commit()
    monkeypatch.chdir(project.root)
    done = run_gapline(capsys, "diff", "HEAD~1", "HEAD", "--format", "github", "--out", tmp_path)
    assert [(each["file"], each["title"]) for each in annotations_in(done.out)] == [
        ("workloads/vec_add.py", "A recording is stale")
    ]
    assert alerts_in(json.loads((tmp_path / "diff.sarif").read_text())) == [("stale", "workloads/vec_add.py", 1)]


def test_a_diff_that_cannot_be_trusted_says_why_in_the_summary(project, tmp_path):
    project.git("switch", "--create", "lost")
    shutil.rmtree(project.root / "recordings/vec_add")
    project.commit()
    done = compare(check_out(project, tmp_path / "runner"))
    assert (done.code, done.outputs) == (2, {}) and "its recording is gone" in done.summary


def test_a_replay_changes_nothing_where_git_changes_line_endings(project, tmp_path):
    project.git("clone", "--branch=main", "--config=core.autocrlf=true", project.root, tmp_path / "windows")
    assert b"\r\n" in (tmp_path / "windows/reports/vec_add.md").read_bytes()
    assert replay(tmp_path / "windows") == 0 and not problems(tmp_path / "windows")
    assert project.git("-C", tmp_path / "windows", "status", "--porcelain") == ""


def test_recordings_and_figures_are_folded_and_pages_are_not(project):
    listed = project.git("ls-files").splitlines()
    attributes = project.git("check-attr", "linguist-generated", "--", *listed).splitlines()
    folded = {line.partition(":")[0] for line in attributes if line.endswith(": set")}
    assert folded == {name for name in listed if name.startswith("recordings/") or name.endswith(".svg")}
