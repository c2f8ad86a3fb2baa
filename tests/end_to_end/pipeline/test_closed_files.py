"""A file or folder that may not be read or written gives one line that names it, and exit code 2."""

import os
import shutil

import pytest
from support import warm
from support.diffs import Repository
from support.projects import problems, replay

from gapline import GaplineError
from gapline.app import scaffold

TRACE = "recordings/vec_add/trace.sqlite.xz"
CHECK, DIFF, PIPELINE = "gapline check", "gapline diff HEAD recordings", "snakemake --cores 1 reports/all"


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    project = tmp_path_factory.mktemp("closed")
    scaffold.create(project)
    assert replay(project) == 0
    (project / "out").mkdir()
    Repository(project).commit()
    return project


@pytest.mark.parametrize(
    ("command", "closed"),
    [
        *((CHECK, path) for path in (TRACE, "recordings", "workloads", "workloads/vec_add.cu", "config", "reports")),
        *((DIFF, path) for path in (TRACE, "recordings", "recordings/vec_add")),
        *((PIPELINE, path) for path in (TRACE, "config/config.yaml")),
        ("gapline history --out out/history", "out"),
        ("gapline init out/new", "out"),
    ],
)
def test_what_is_closed_is_named(replayed, tmp_path, command, closed):
    project = shutil.copytree(replayed, tmp_path / "copy")
    (project / closed).chmod(0)
    module, *words = command.split()
    done = warm.run_module(module, words, project, os.environ | {"CUDA_VISIBLE_DEVICES": ""}, as_a_user=True)
    (project / closed).chmod(0o700)
    said = [line for line in done.stdout.splitlines() if not line.startswith("Using workflow")]
    assert (done.returncode, len(said)) == (2, 1), done.stdout
    assert closed in said[0] and "Permission denied" in said[0]


@pytest.mark.parametrize("file", [TRACE, "recordings/vec_add/recording.json", "reports/results.csv"])
def test_a_pointer_of_git_lfs_is_named(replayed, tmp_path, file):
    project = shutil.copytree(replayed, tmp_path / "copy")
    (project / file).write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'1' * 64}\nsize 9\n")
    with pytest.raises(GaplineError, match=f"{file} is a Git LFS pointer"):
        problems(project)
