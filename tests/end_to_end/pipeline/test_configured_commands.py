"""Plain scripts and commands in the pipeline, under the real Snakemake and nsys."""

import csv
import lzma
import re
import shutil
from pathlib import Path

import psutil
import pytest
from support.projects import ROOT, changed_sources, measure, new_project, problems, published, replay, snakemake
from support.scripts import write_workload

import gapline
from gapline import GaplineError
from gapline.base import files
from gapline.base.errors import WorkloadFailed
from gapline.pipeline import commands, record, sources
from gapline.pipeline.pages import page_of
from gapline.pipeline.project import Project
from gapline.store import recording

pytestmark = pytest.mark.nsys

SECRET = "hunter2-6f1c9e"
CONFIG = """\
workloads:
  double: {n: 1e4}
commands:
  nap:
    description: Sleeps.
    run: tools/nap.py {ms}
    grid: {ms: [10, 4e2]}
    env: {NAME: "nap-{ms}"}
"""
NAP = """\
import os, sys, time, nvtx, helper
with nvtx.annotate(os.environ["NAME"]):
    time.sleep(int(sys.argv[1]) / 1000)
open("output.txt", "w").write(str(time.time()))
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    project = new_project(tmp_path_factory.mktemp("commands") / "my project")
    for name, text in {"config/config.yaml": CONFIG, "tools/nap.py": NAP, "tools/helper.py": ""}.items():
        files.write(project / name, text)
    write_workload(project / "workloads/double.py")
    done = snakemake(project, mode="live", env={"PLANTED_TOKEN": SECRET})
    assert done.returncode == 0, done.stdout
    return project


@pytest.fixture
def project(recorded, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(recorded, tmp_path / "copy", symlinks=True))
    return Path()


def configured(entry):
    files.write(Path("config/config.yaml"), f"commands:\n  job: {entry}")
    return Project().workloads["job"]


def test_each_point_of_the_grid_is_timed_and_traced(recorded):
    rows = [row for row in csv.DictReader((recorded / "reports/results.csv").open()) if row["workload"] == "nap"]
    assert [(row["config"], row["verified"]) for row in rows] == [("ms=10", "False"), ("ms=400", "False")]
    assert int(rows[1]["median_ns"]) > 400e6
    stored = recording.load(recorded / "recordings/nap")
    traces = [gapline.read(stored.trace_of(case)) for case in stored.manifest["cases"]]
    assert [list(trace.ranges["name"]) for trace in traces] == [["nap-10"], ["nap-400"]]
    assert "tools/nap.py:3" in set(traces[0].marks["name"])
    assert set(stored.manifest["sources"]) == {"tools/nap.py", "tools/helper.py", "its configuration"}
    assert "`nap-400`" in (recorded / "reports/nap.md").read_text()


def test_each_trace_gets_an_interactive_page_among_the_results(recorded):
    pages = {path.relative_to(recorded / "results").as_posix() for path in recorded.rglob("*.html")}
    assert {"double/page/report.html", "nap/page/report.html", "nap/page/report-2.html"} <= pages


def test_a_harness_workload_beside_it_takes_its_parameters(recorded):
    assert recording.load(recorded / "recordings/double").manifest["problem"] == {"n": "10000"}


def test_nothing_private_is_published(recorded):
    for name, data in published(recorded).items():
        content = lzma.decompress(data) if name.endswith(".xz") else data
        assert SECRET.encode() not in content, name
        assert str(recorded.parent).encode() not in content, name


def test_a_second_run_measures_nothing_and_the_check_passes(project):
    assert "measuring" not in snakemake(project, mode="live").stdout
    assert problems(project) == []


@pytest.mark.parametrize(
    ("file", "old", "new", "stale"),
    [
        ("tools/helper.py", "", "x = 1", {"nap"}),
        ("tools/helper.py", "", "# Helps.", set()),
        ("config/config.yaml", "4e2", "5e2", {"nap"}),
        ("config/config.yaml", "1e4", "2e4", {"double"}),
        ("config/config.yaml", "4e2", "400", set()),
        ("config/config.yaml", "Sleeps", "Naps", set()),
        ("output.txt", "", "x", set()),
    ],
)
def test_a_page_is_stale_when_what_was_measured_changes(project, file, old, new, stale):
    Path(file).write_text(Path(file).read_text().replace(old, new))
    assert {name for name in ("nap", "double") if changed_sources(Project(), name)} == stale


def test_every_trace_of_a_recording_is_checked(project):
    shutil.copy("recordings/nap/trace.sqlite.xz", "recordings/nap/trace-2.sqlite.xz")
    with pytest.raises(GaplineError, match=r"trace-2\.sqlite\.xz is damaged"):
        recording.load(Path("recordings/nap"))


def test_a_failure_is_kept_as_an_outcome_with_no_secret(project, monkeypatch):
    monkeypatch.setenv("PLANTED_TOKEN", SECRET)
    configured("""{run: [sh, -c, 'echo no $PLANTED_TOKEN; exit {code}'], grid: {code: [0, 4]}}""")
    record.profile(Project(), "job", Path("profiled"), processes=2, time_limit_s=30)
    assert recording.read_outcome(Path("profiled")).reason == "with code=4 it exited with status 4: no <hidden>"


@pytest.mark.parametrize("profiled", [False, True])
def test_a_hang_is_ended_with_all_that_it_started(project, profiled):
    job = configured("sh -c 'setsid sleep 600 & echo $! > pid; wait'")
    with pytest.raises(WorkloadFailed, match="time limit of 2 s"):
        commands.profile(job, [Path("trace.nsys-rep")], 2) if profiled else commands.time(job, 2, 2)
    pid = int(Path("pid").read_text())
    assert not psutil.pid_exists(pid) or not psutil.wait_procs([psutil.Process(pid)], 10)[1]


def test_an_absent_program_or_range_is_that_commands_failure(project):
    with pytest.raises(WorkloadFailed, match=r"There is no program './absent'"):
        commands.time(configured("./absent"), 2, 30)
    with pytest.raises(WorkloadFailed, match="never opened an NVTX range called 'step'"):
        commands.profile(configured("{run: echo, range: step}"), [Path("trace.nsys-rep")], 30)


READBACK = """\
import sys
import cupy as cp
n = int(sys.argv[1]) if len(sys.argv) > 1 else 1 << 22
x = cp.ones(n, cp.float32)
for i in range(500):
    x = x * 0.999 + 0.001
    err = float(cp.abs(x).max())
print("done", err)
"""


def test_a_recording_from_a_gpu_names_its_line_until_the_script_changes(tmp_path):
    shutil.copytree(ROOT / "tests/traces/command-v1", tmp_path / "recordings/mine")
    files.write(tmp_path / "config/config.yaml", "commands: {mine: cupy_plain.py 1000000}")
    files.write(tmp_path / "cupy_plain.py", READBACK)
    page = page_of(Project(tmp_path), "mine")
    assert page.summary["status"] == "ok"
    assert "`cupy_plain.py:7`: `err = float(cp.abs(x).max())`" in page.files["mine.md"]
    assert "figures/mine/timeline-1.svg" in page.files
    step, idle = re.search(r"A step takes (\S+) µs, and the GPU is idle for (\S+) µs", page.files["mine.md"]).groups()
    in_table = re.search(r"\| the command .* (\d+)% ", page.files["mine.md"])[1]
    assert int(in_table) == pytest.approx(100 * float(idle) / float(step), abs=1)

    files.write(tmp_path / "cupy_plain.py", READBACK.replace("max", "min"))
    text = page_of(Project(tmp_path), "mine").files["mine.md"]
    assert "This page is stale" in text
    assert "err = " not in text


def test_a_comment_makes_nothing_stale_and_the_page_follows_the_line(tmp_path):
    shutil.copytree(ROOT / "tests/traces/command-v1", tmp_path / "recordings/mine")
    files.write(tmp_path / "config/config.yaml", "commands: {mine: cupy_plain.py 1000000}")
    files.write(tmp_path / "cupy_plain.py", READBACK)
    path, reworded = tmp_path / "recordings/mine/recording.json", READBACK.replace("x = x *", "# Decay.\n\n    x = x*")
    old = files.read_json(path)
    new = old | sources.described(old["sources"], tmp_path)
    new["anchors"] = Project(tmp_path).sources("mine", new).anchors(["cupy_plain.py:6", "cupy_plain.py:7"])
    files.write_json(path, new)
    assert replay(tmp_path) == 0
    before = published(tmp_path)

    files.write(tmp_path / "cupy_plain.py", reworded)
    assert problems(tmp_path) == []
    assert replay(tmp_path) == 0
    page = (tmp_path / "reports/mine.md").read_text()
    assert "`cupy_plain.py:9`: `err = float(cp.abs(x).max())`" in page
    assert published(tmp_path)["reports/README.md"] == before["reports/README.md"]

    files.write_json(path, old)  # it has only the hashes of the texts, so any edit may be one of code
    assert changed_sources(Project(tmp_path), "mine") == ["cupy_plain.py"]


def test_a_command_that_never_ends_is_timed_and_traced_by_its_steps(project):
    files.write(Path("tools/loop.py"), "import time\nwhile True:\n    time.sleep(0.004)\n")
    configured("{run: tools/loop.py, steps: 3}")
    assert measure(project, "job") == 0
    stored = recording.load(Path("recordings/job"))
    (case,) = stored.manifest["cases"]
    assert [4e6 < min(blocks) < 100e6 for blocks in case["samples_ns"]] == [True, True]
    assert list(gapline.read(stored.trace_of(case)).marks["name"]).count("traced step") == 3
    assert re.search(r"(?s)a step takes.*in 2 fresh processes\.", Path("reports/job.md").read_text())
    assert Path("results/job/profiled").stat().st_mode & 0o077 == 0


def test_a_command_with_no_loop_fails_by_steps(project):
    with pytest.raises(WorkloadFailed, match="No Python loop"):
        commands.time(configured("{run: tools/helper.py, steps: 3}"), 1, 60)
