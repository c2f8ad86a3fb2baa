"""What nsys recorded is never lost, never readable by others, and never where git takes it."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from support.command import GAPLINE, in_this_process

import gapline
from gapline.capture import jobs
from gapline.capture.probing import probing
from gapline.capture.window import Window

pytestmark = pytest.mark.nsys

PYTHON, SECRET = sys.executable, b"hunter2-5c1d"
WAITS = """
import os, time, nvtx
with nvtx.annotate("waiting"):
    print(os.getpid(), flush=True)
    while not os.path.exists("go"):
        time.sleep(0.05)
"""


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """The repository is the current folder. The temporary one is short, for the sake of sockets."""
    monkeypatch.chdir(tmp_path)
    subprocess.run(["git", "init", "-q"], check=True)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        for name, value in {"CUDA_VISIBLE_DEVICES": "", "TOKEN": SECRET.decode(), "TMPDIR": folder}.items():
            monkeypatch.setenv(name, value)
        yield Path(folder)


def words(code, *options):
    return [*GAPLINE, "run", "--out", "out", *options, "--", PYTHON, "-c", code]


def run(code, *options):
    return in_this_process(words(code, *options))


def annotating(name):
    return f"import nvtx\nwith nvtx.annotate({name!r}): pass\n"


def range_names(trace):
    return list(gapline.read(trace).ranges["name"])


def is_raw(path):
    try:
        return path.suffix in (".nsys-rep", ".qdstrm") or SECRET in path.read_bytes()
    except OSError:
        return False


def exposed(*folders):
    """The raw files that git would add, or that another user could read."""
    added = subprocess.run(["git", "ls-files", "-o", "--exclude-standard"], capture_output=True, text=True).stdout
    found = [name for name in added.splitlines() if is_raw(Path(name))]
    for folder in (Path(), *folders):
        for path in filter(is_raw, folder.rglob("*")):
            parts = [folder / part for part in (path.relative_to(folder), *path.relative_to(folder).parents[:-1])]
            if all(part.stat().st_mode & 0o044 for part in parts):
                found.append(str(path))
    return found


def test_a_running_capture_is_private_and_keeps_a_second_run_out(scratch):
    Path("out").mkdir()
    Path("out/.gitignore").write_text("notes.txt")
    with subprocess.Popen(words(WAITS), stdout=subprocess.PIPE) as first:
        try:
            first.stdout.readline()
            assert any(map(is_raw, scratch.rglob("*.qdstrm")))
            assert exposed(scratch) == []
            second = run("open('ran', 'w')")
        finally:
            Path("go").touch()
    assert (first.returncode, second.returncode, Path("ran").exists()) == (0, 2, False)
    assert range_names("out") == ["waiting"]
    assert Path("out/.gitignore").read_text() == "notes.txt\ntrace.nsys-rep\n"
    assert (exposed(), list(scratch.iterdir())) == ([], [])


def test_the_next_run_keeps_what_a_killed_one_recorded_and_removes_the_rest(scratch):
    job = subprocess.Popen(words(WAITS), stdout=subprocess.PIPE)
    job.stdout.readline()
    profilers = psutil.Process(job.pid).children(recursive=True)
    job.kill()
    job.communicate()
    psutil.wait_procs(profilers, timeout=60)
    assert list(scratch.iterdir())
    assert exposed(scratch) == []
    assert "out/kept-1" in run(annotating("next")).stderr
    assert range_names("out") == ["next"]
    assert range_names("out/kept-1/trace.nsys-rep") in (["waiting"], [])  # nsys may lose a killed program's events
    assert exposed(scratch) == []
    assert not any(map(is_raw, scratch.rglob("*")))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_while_a_trace_is_exported_leaves_no_export(scratch, number):
    assert run("import nvtx\nfor _ in range(100_000): nvtx.mark('a')", "--no-lines").returncode == 0
    job = subprocess.Popen([*GAPLINE, "tables", "out/trace.nsys-rep", "--out", "tables"])
    while job.poll() is None and not list(scratch.glob("*/trace.sqlite")):
        time.sleep(0.002)
    job.send_signal(number)
    assert job.wait() == -number
    assert exposed(scratch) == []
    if number == signal.SIGKILL:
        subprocess.run([*GAPLINE, "--version"], check=True)
    assert list(scratch.iterdir()) == []


def test_a_mistyped_script_leaves_the_last_report():
    run(annotating("good"))
    report = Path("out/report.md").read_text()
    for number in (1, 2):
        done = run(annotating("bad") + "misspelt")
        assert (done.returncode, range_names(f"out/failed-{number}")) == (1, ["bad"])
    assert (range_names("out"), Path("out/report.md").read_text()) == (["good"], report)
    assert exposed() == []


def test_every_capture_of_a_repeated_range_is_kept():
    code = "import time\n" + (annotating("part") + "time.sleep(1.5)\n") * 2
    done = run(code, "--range", "part", "--nsys", "--capture-range-end=repeat --export=sqlite")
    assert done.returncode == 0, done.stderr
    assert range_names("out") == range_names("out/kept-1/trace.2.nsys-rep") == ["part"]
    assert list(Path("out/kept-1").glob("*.sqlite"))
    assert exposed() == []


def test_a_stream_that_nsys_could_not_import_is_kept(tmp_path, monkeypatch):
    """A stand-in, as the real nsys fails so only with no libdw."""
    script = """#!/bin/sh
    while case $1 in profile|-*) true;; *) false;; esac; do
        case $1 in --output=*) out=${1#*=};; esac; shift
    done
    "$@"; echo "$TOKEN" > "${out%.*}.qdstrm"
    """
    (tmp_path / "nsys").write_text(script)
    (tmp_path / "nsys").chmod(0o755)
    monkeypatch.setenv("GAPLINE_NSYS", str(tmp_path / "nsys"))
    assert run("pass").returncode == 2
    assert SECRET in Path("out/kept-1/trace.qdstrm").read_bytes()
    assert exposed() == []


def test_every_user_can_lock_the_gpu_whatever_the_umask(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", str(tmp_path))
    monkeypatch.setattr(jobs.driver, "first_gpu", lambda: None)
    before, umask = set(Path("/tmp").glob("gapline-gpu-*")), os.umask(0o077)
    try:
        with jobs.gpu_lock():
            locks = [Path(each.path) for each in psutil.Process().open_files() if "gapline-gpu-" in each.path]
    finally:
        os.umask(umask)
    (lock,) = set(locks) - before
    assert lock.stat().st_mode & 0o777 == 0o644
    lock.unlink()


def test_ctrl_c_ends_the_wait_for_another_measurement(monkeypatch, tmp_path):
    monkeypatch.setattr(jobs.driver, "first_gpu", lambda: SimpleNamespace(uuid=str(tmp_path)))
    Path("loop.py").write_text("import time\nwhile True:\n    time.sleep(0.01)")
    monkeypatch.setattr(jobs, "print", lambda *_, **__: signal.raise_signal(signal.SIGINT), raising=False)
    window = Window(steps=3, step_line="loop.py:3")
    with jobs.gpu_lock(), probing([sys.executable, "loop.py"], window, Path(), print) as probed:
        (lock,) = (Path(each.path) for each in psutil.Process().open_files() if "gapline-gpu-" in each.path)
        assert probed.capture(tmp_path / "trace.nsys-rep", []).passed_signal == signal.SIGINT
    lock.unlink()
