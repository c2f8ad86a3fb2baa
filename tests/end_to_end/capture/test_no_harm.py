"""A program under gapline loses no file, leaves nothing behind, and behaves as it does alone."""

import errno
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import psutil
import pytest
from support.command import GAPLINE, in_this_process, run_gapline

from gapline.app.recorded import in_scratch
from gapline.base.errors import GaplineError
from gapline.capture import held_writes, jobs, sandbox
from gapline.capture.launch import Launched
from gapline.capture.recorders import UNDER_NSYS
from gapline.capture.sandbox import Isolation, held_back
from gapline.capture.turns import Version
from trace_tables.scratch import private_folder, sweep

PYTHON = sys.executable
PYTHONS = [PYTHON, *filter(None, os.environ.get("GAPLINE_TEST_PYTHONS", "").split(os.pathsep))]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "my, project").mkdir()
    monkeypatch.chdir(tmp_path / "my, project")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return tmp_path / "my, project"


@pytest.fixture(params=["overlay", "landlock"])
def confinement(request, monkeypatch):
    layered, why_not = request.param == "overlay", sandbox._why_not
    if reason := why_not(layered, False, Path.cwd()):
        pytest.skip(reason)
    monkeypatch.setattr(sandbox, "_why_not", lambda kind, *rest: why_not(kind, *rest) if kind == layered else "off")
    return request.param


def tree(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and "gapline-report" not in path.parts
    }


def inside(box, source):
    with tempfile.TemporaryFile() as output:
        status, _ = jobs.timed([PYTHON, "-c", textwrap.dedent(source)], {}, output, 60, box)
        output.seek(0)
        return status, output.read().decode()


def words(source, *options, python=PYTHON, verb=("run", "--steps", "3", "--step-line", "main.py:2")):
    """The program's second line is in its step."""
    Path("main.py").write_text("def step():\n    time.sleep(0.005)\nimport time\n" + textwrap.dedent(source))
    return [*GAPLINE, *verb, *options, "--", python, "main.py"]


def run(*arguments, **options):
    done = in_this_process(words(*arguments, **options))
    assert done.returncode == 0, done.stderr
    return done.stdout, done.stderr


def test_an_added_run_reads_the_data_where_it_lies_and_changes_nothing(confinement, project, tmp_path):
    (tmp_path / "data").mkdir()
    for name in ("../data/big", "../outside", "log.csv", "gone"):
        Path(name).write_text("old")
    before = tree(tmp_path)
    source = f"""
    import os, contextlib
    open("log.csv", "a").write("new"), os.remove("gone"), os.mkdir("runs"), open("runs/1", "w")
    for path in ({str(tmp_path / "outside")!r}, "../data/big"):
        print(open(path).read(), end=" ")
        with contextlib.suppress(PermissionError):
            open(path, "w").write("new")
    print(open("log.csv").read(), open("patched.py").read(), os.environ["WANDB_MODE"])
    """
    with Version([], project, changed={"patched.py": b"edited"}).sandbox() as box:
        assert inside(box, source) == (0, "old old oldnew edited disabled\n")
    assert tree(tmp_path) == before
    assert not box.folder.exists()


@pytest.mark.parametrize("network", [False, True])
def test_an_added_run_reaches_no_server_unless_it_may(confinement, project, network):
    with socket.create_server(("127.0.0.1", 0)) as tracker, sandbox.scratch_run(project, Isolation(network)) as box:
        status, _ = inside(box, f"import socket; socket.create_connection({tracker.getsockname()})")
    assert (status == 0) == network


@pytest.mark.nsys
def test_an_added_run_is_recorded_with_its_lines_and_still_reaches_no_server(confinement, project, tmp_path):
    source = """
    import socket, sys
    open("checkpoint", "w")
    assert socket.socket().connect_ex(("127.0.0.1", int(sys.argv[1])))
    while True:
        step()
    """
    (work := tmp_path / "work").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as tracker:
        program = Version([*words(source)[-2:], str(tracker.getsockname()[1])], project, "main.py:2")
        with in_scratch(program, 3, work, print) as captured:
            trace, _ = captured.read()
    assert "main.py:2" in set(trace.marks["name"])
    assert list(tree(project)) == ["main.py"]


def test_with_no_way_to_confine_it_no_run_is_added(monkeypatch, project):
    monkeypatch.setattr(sandbox, "_why_not", lambda *_: "unshare: Operation not permitted")
    with pytest.raises(GaplineError, match=r"not run again.*Operation not permitted"), Version([], project).sandbox():
        pass


def test_a_program_that_ends_by_itself_leaves_what_it_would_have_alone(overlay, project):
    source = """
    import os, shutil
    open("log", "a").write("+"), os.remove("gone"), shutil.rmtree("old"), os.mkdir("old"), open("old/new", "w")
    os.makedirs("a/b"), os.symlink("../log", "a/latest"), open("opened", "r+"), open("contested", "w").write("its")
    """
    Path("old").mkdir()
    for name in ("log", "gone", "old/stale", "opened", "contested"):
        Path(name).write_text(name)
    with overlay() as box:
        assert inside(box, source) == (0, "")
        for name in ("contested", "old/saved meanwhile"):
            Path(name).write_text("mine")
        assert [path.read_text() for path in held_writes.put_in_place(box).values()] == ["its"]
    mine = {"contested": b"mine", "old/saved meanwhile": b"mine", "opened": b"opened"}
    assert tree(project) == {"log": b"log+", "a/latest": b"log+", "old/new": b"", **mine}


@pytest.fixture
def overlay(project):
    """Gives the sandbox of a run that the user asked for."""
    if reason := sandbox._why_not(True, True, project):
        pytest.skip(reason)
    return lambda: held_back(project)


def test_a_file_is_replaced_by_another_of_its_size_and_age(overlay, project):
    for name in ("best", "last"):
        Path(name).write_text(name)
        os.utime(name, (1e9, 1e9))  # as in an archive
    with overlay() as box:
        inside(box, "import os; os.replace('last', 'best')")
        assert not held_writes.put_in_place(box)
    assert tree(project) == {"best": b"last"}


def test_a_file_that_was_moved_there_meanwhile_is_not_replaced(overlay, project):
    Path("mine").write_text("mine")
    with overlay() as box:
        inside(box, "open('best', 'w').write('its')")
        Path("mine").rename("best")
        assert list(held_writes.put_in_place(box)) == [project / "best"]
    assert tree(project) == {"best": b"mine"}


def test_the_drivers_cache_may_change_meanwhile(overlay):
    Path("ComputeCache").mkdir()
    with overlay() as box:
        inside(box, "open('ComputeCache/index', 'w').write('its')")
        Path("ComputeCache/index").write_text("another program's")
        assert not held_writes.put_in_place(box)


def test_what_it_saves_in_shared_memory_is_held_back_and_then_put_in_place(overlay):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, overlay() as box:
        inside(box, f"open('{folder}/model', 'w').write('trained')")
        assert tree(Path(folder)) == {}
        assert not held_writes.put_in_place(box)
        assert tree(Path(folder)) == {"model": b"trained"}


def test_a_folder_that_the_command_names_is_not_made_again(overlay, tmp_path, monkeypatch):
    monkeypatch.setenv("SCRATCH", str(named := tmp_path / "scratch"))
    named.mkdir()
    with overlay() as box:
        inside(box, "import os; os.mkdir('empty')")
        named.rmdir()
        assert not held_writes.put_in_place(box)
    assert Path("empty").is_dir() and not named.exists()


def test_with_a_full_disk_its_files_stay_in_the_temporary_folder(overlay, project, monkeypatch):
    def no_room(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("last").write_text("trained")
    with overlay() as box:
        inside(box, "import os; os.rename('last', 'best')")
        monkeypatch.setattr(shutil, "copyfile", no_room)
        kept = held_writes.keep(held_writes.put_in_place(box), box, project)
    assert (kept / project.relative_to("/") / "best").read_text() == "trained"
    assert list(project.iterdir()) == []
    shutil.rmtree(kept)


def test_a_program_that_uses_gapline_removes_no_other_commands_scratch_folder(overlay, tmp_path):
    with private_folder(tmp_path) as in_use, overlay() as box:
        source = f"import pathlib, trace_tables.scratch as s; s.sweep(pathlib.Path({str(tmp_path)!r}))"
        assert inside(box, source) == (0, "")
        held_writes.put_in_place(box)
        assert in_use.exists()


@pytest.mark.nsys
def test_a_command_that_waits_under_nsys_gets_ctrl_c_and_ends_with_its_starter():
    source = """
    import os, signal, time
    signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
    print(os.getpid(), flush=True)
    time.sleep(600)
    """
    with subprocess.Popen([*UNDER_NSYS, PYTHON, "-c", textwrap.dedent(source)], stdout=subprocess.PIPE) as job:
        program = psutil.Process(int(job.stdout.readline()))
        job.send_signal(signal.SIGINT)
        assert job.stdout.readline() == b"interrupted\n"
        family = psutil.Process(job.pid).children(recursive=True)
        job.kill()
    sweep()  # as the next command does
    living = psutil.wait_procs([program, *family], timeout=30)[1]
    assert not [each for each in living if each.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.nsys
@pytest.mark.parametrize("moment", ["nsys ends", "its files are put in place"])
def test_ctrl_c_after_a_program_has_ended_loses_none_of_its_files(overlay, project, monkeypatch, capsys, moment):
    owner, name = (Launched, "order") if moment == "nsys ends" else (held_writes, "_replace")
    original = getattr(owner, name)

    def interrupted(*arguments):
        monkeypatch.setattr(owner, name, original)
        signal.raise_signal(signal.SIGINT)
        return original(*arguments)

    monkeypatch.setattr(owner, name, interrupted)
    Path("a").write_text("trained")
    done = run_gapline(capsys, "run", "--duration", 60, "--stop", "--", "mv", "a", "b")
    assert (done.code, tree(project)) == (130, {"b": b"trained"})


SAVES_AT_ANY_END = """
import atexit, os, signal, threading
def save(*_):
    open("model", "w").write("a few steps")
def save_slowly():
    with open("slow", "w", buffering=1) as file:
        for _ in range(40):
            file.write("new\\n"), time.sleep(0.1)
signal.signal(signal.SIGTERM, save), signal.signal(signal.SIGINT, save), atexit.register(save)
threading.Thread(target=save_slowly).start()
print("begun")
try:
    while True:
        step()
        EACH_STEP
finally:
    save()
"""


@pytest.mark.nsys
def test_a_program_that_is_stopped_leaves_its_folder_as_it_was(project):
    Path("checkpoints").mkdir()
    for name in ("model", "slow", "checkpoints/best"):
        Path(name).write_text("good")
    saves = "save(), os.path.exists('checkpoints') and os.rename('checkpoints', 'before')"
    printed, said = run(SAVES_AT_ANY_END.replace("EACH_STEP", saves))
    assert "Your files are as they were" in said and printed == "begun\n"
    Path("main.py").unlink()
    assert tree(project) == dict.fromkeys(("model", "slow", "checkpoints/best"), b"good")


@pytest.mark.nsys
def test_in_place_it_is_stopped_between_writes_and_runs_no_handler():
    for name in ("model", "slow"):
        Path(name).write_text("good")
    source = "from multiprocessing import shared_memory\nprint((m := shared_memory.SharedMemory(None, 1, 8)).name)\n"
    printed, _ = run(source + SAVES_AT_ANY_END.replace("EACH_STEP", ""), "--in-place")
    assert (Path("model").read_text(), Path("slow").read_text()) == ("good", "new\n" * 40)
    assert not Path("/dev/shm", printed.split()[0]).exists()


@pytest.mark.nsys
def test_in_place_it_runs_on_while_it_is_rewriting_an_old_file():
    Path("log").write_text("good")
    source = """
    import os
    with open("log", "w") as log:
        while not os.path.exists("gapline-report/report.md"):
            step()
        log.write("whole")
    time.sleep(600)
    """
    assert "begun to write log anew" in run(source, "--in-place")[1]
    assert Path("log").read_text() == "whole"


@pytest.mark.parametrize(
    "verb", [("try", "--against", f"{PYTHON} main.py"), pytest.param(("run", "--steps", "3"), marks=pytest.mark.nsys)]
)
def test_a_kill_of_gapline_leaves_no_process_and_no_file(verb, monkeypatch):
    source = """
    import os, subprocess, sys
    open("checkpoint", "w").write("x" * 1000)
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", "worker"], start_new_session=True)
    time.sleep(600)
    """
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        monkeypatch.setenv("TMPDIR", scratch)
        job = subprocess.Popen(words(source, verb=verb), stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        while not (
            family := [each for each in psutil.process_iter(["cmdline", "environ"]) if is_of(each, scratch)]
        ) or (not any("worker" in each.info["cmdline"] for each in family)):
            assert job.poll() is None
            time.sleep(0.1)
        job.send_signal(signal.SIGKILL)
        job.communicate()
        assert not [each for each in psutil.wait_procs(family, timeout=30)[1] if each.status() != psutil.STATUS_ZOMBIE]
        subprocess.run([*GAPLINE, "--version"], check=True)
        assert not list(Path(scratch).rglob("checkpoint")) and not Path("checkpoint").exists()


def is_of(process, scratch):
    return (process.info["environ"] or {}).get("TMPDIR", "").startswith(scratch) and process.pid != os.getpid()


@pytest.mark.nsys
@pytest.mark.parametrize("python", PYTHONS)
def test_a_tracer_misses_no_line_and_a_handlers_exception_arrives(python):
    source = """
    import os, signal, sys, threading
    lines = raised = caught = steps = 0
    def count(frame, event, _):
        global lines
        lines += event == "line" and frame.f_code is step.__code__
        return count
    def handler(*_):
        global raised
        if sys._getframe(1).f_code.co_name == "ask":
            raise SystemError("the handler ran inside the probe")
        raised += 1
    def pester():
        while not os.path.exists("gapline-report/report.md"):
            time.sleep(0.003), os.kill(os.getpid(), signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, handler)
    (thread := threading.Thread(target=pester)).start()
    sys.settrace(count)
    # The report may come while the probe still watches the loop. Its hook must be gone in the end.
    while thread.is_alive() or (sys.gettrace() is not count and steps < 30_000):
        step()
        steps += 1
    print(lines == steps, sys.gettrace() is count, signal.getsignal(signal.SIGUSR1) is handler, raised > 100)
    """
    printed, said = run(source, "--no-stop", python=python)
    assert printed == "True True True True\n"
    assert "failed" not in said and "cut short" not in Path("gapline-report/report.md").read_text()


@pytest.mark.nsys
def test_a_fork_servers_workers_get_its_modules_and_its_variables():
    source = """
    import multiprocessing, os, sys
    def look():
        print("colorsys" in sys.modules, os.environ.get("LATER"))
    if __name__ == "__main__":
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["colorsys"])
        for _ in range(2):
            (worker := context.Process(target=look)).start(), worker.join()
            os.environ["LATER"] = "set"
    """
    assert run(source, verb=["run"])[0] == "True None\n" * 2


def test_a_programs_own_arguments_start_no_tracked_run(project):
    Path("wandb.py").write_text("def init(**given): print(given)")
    Path("mlflow.py").write_text("def set_tracking_uri(uri): print(uri.partition(':')[0])")
    source = "import mlflow, wandb; wandb.init(mode='online'); mlflow.set_tracking_uri('http://tracker.example')"
    with tempfile.TemporaryFile() as output:
        with Version([PYTHON, "-c", source], project).started(output) as (program, _, _):
            assert program.wait(60) == 0
        output.seek(0)
        assert output.read() == b"{'mode': 'disabled'}\nfile\n"
