"""gapline init, and the other ways to use the rules outside the checkout."""

import pytest
from support.command import run_gapline
from support.projects import ROOT, snakemake

from gapline.base.files import read_folder
from gapline.pipeline.project import Project

MODULE = """\
import gapline

configfile: "config/config.yaml"

module profiling:
    snakefile: gapline.snakefile()
    config: config["gapline"]

use rule * from profiling as gapline_*

rule report:
    input: "results/hello/page"
    output: "mine.txt"
    shell: "touch {output}"
"""


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "my project"


def test_a_new_project_replays_its_example_at_once(folder, capsys):
    assert run_gapline(capsys, "init", folder).code == 0
    done = snakemake(folder)
    assert done.returncode == 0, done.stdout
    assert "replayed from recordings/" in done.stdout
    assert "\nvec_add," in (folder / "reports/results.csv").read_text()
    assert Project(folder).workloads["vec_add"].hashes == Project(ROOT).workloads["vec_add"].hashes
    assert (folder / ".github/workflows/gapline.yml").exists()
    assert (folder / "requirements.txt").read_text().startswith("gapline")


def test_nothing_is_overwritten(folder, capsys, tmp_path):
    own = {"Snakefile": b"rule all:", "config/config.yaml": b"a: 1", "recordings/vec_add/outcome.json": b"{}"}
    for name, content in own.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    (folder / "requirements.txt").symlink_to(tmp_path / "absent")
    done = run_gapline(capsys, "init", folder)
    assert own.items() <= read_folder(folder).items()
    assert list(read_folder(folder / "recordings")) == ["vec_add/outcome.json"]
    assert (folder / "requirements.txt").is_symlink()
    assert not (tmp_path / "absent").exists()
    assert "Kept your Snakefile. Use gapline's rules in it as a module" in done.out
    assert "Wrote 0 files" in run_gapline(capsys, "init", folder).out


def test_examples_are_chosen_by_name(folder, capsys):
    done = run_gapline(capsys, "init", folder, "--example", "matmull")
    assert (done.code, folder.exists()) == (2, False)
    assert "Did you mean matmul?" in done.err
    run_gapline(capsys, "init", folder, "--example", "all")
    hashes = [{name: each.hashes for name, each in Project(root).workloads.items()} for root in (folder, ROOT)]
    assert hashes[0] == hashes[1]


def test_a_mistake_in_the_configuration_stops_snakemake_with_one_line(folder, capsys):
    run_gapline(capsys, "init", folder)
    (folder / "other.yaml").write_text("\ufeffmode: auto\r\ntime_limit: 1e3\r\n")
    done = snakemake(folder, "reports/all", "--configfile", "other.yaml")
    assert done.returncode == 2
    assert "other.yaml, line 2, time_limit: there is no such key. Did you mean time_limit_s?" in done.stdout
    assert "Traceback" not in done.stdout


def test_the_slurm_profile_gives_a_gpu_to_the_measuring_rules_alone(folder, capsys):
    run_gapline(capsys, "init", folder)
    profile = folder / "profiles/slurm/config.yaml"
    profile.write_text(profile.read_text().replace("executor: slurm", ""))  # a dry run needs no plugin
    done = snakemake(folder, "reports/all", "--profile", profile.parent, "--dry-run", "--quiet", "host")
    assert done.returncode == 0, done.stdout
    jobs = {job.partition(":")[0]: job for job in done.stdout.split("rule ")[1:]}
    assert {"export", "parse", "report"} < set(jobs)
    assert {name for name, job in jobs.items() if "gpu=1" in job and "gpu_slot=0" in job} == {"time", "profile"}


@pytest.mark.nsys
def test_the_rules_work_as_a_module_beside_another_workflow(folder):
    (folder / "config").mkdir(parents=True)
    (folder / "Snakefile").write_text(MODULE)
    (folder / "config/config.yaml").write_text(
        "samples: theirs.tsv\ngapline:\n  mode: live\n  commands:\n    hello: {run: 'echo {n}', grid: {n: 1e6}}"
    )
    done = snakemake(folder, "gapline_reports/all", "mine.txt")
    assert done.returncode == 0, done.stdout
    assert "\nhello,command,plain,n=1000000," in (folder / "reports/results.csv").read_text()
    assert (folder / "mine.txt").exists()
    assert list(Project(folder).workloads) == ["hello"]
