"""Line marks, under the real nsys. A program's `probe()` stands where a CUDA call would: it leaves a mark that
holds the line it was called from, and the thread's last line mark before it must agree."""

import os
import shutil
import sqlite3
import subprocess
import sys
import textwrap
import time
from collections import Counter
from pathlib import Path

import pytest

import gapline
from gapline.capture import probe
from gapline.capture.probe.lines import pauses
from gapline.capture.probe.lines.line import BATCH, LINE_MARKS, LINE_MARKS_A_SECOND, Line
from gapline.capture.probe.lines.marker import ALL_SLOWED
from gapline.capture.probe.sources import user_path
from nsys_tidy.locate import locate

# Other interpreters that have nvtx, so that both hooks are tested in one run.
PYTHONS = [sys.executable, *filter(None, os.environ.get("GAPLINE_TEST_PYTHONS", "").split(os.pathsep))]

LIBRARY = """
import os, sys, nvtx
def probe(*ignored):
    caller = sys._getframe(1)
    nvtx.mark(f"{os.path.relpath(caller.f_code.co_filename)}:{caller.f_lineno}", domain="probe")
    return 1
def never_pause():
    sys.modules["_gapline_probe.lines.pauses"].Pauses.holds_back = lambda *line: False
def unowned():
    nvtx.mark("-", domain="probe")
def call_then_unowned(function):
    function()
    unowned()
"""

CONTROL_FLOW = """
import asyncio, contextlib, multiprocessing, threading
from library import call_then_unowned, never_pause, probe
from package.helper import helper
never_pause()
def numbers():
    for _ in range(3):
        probe((yield probe()))
def fails():
    raise ValueError
class Swallow:
    def __enter__(self): return self
    def __exit__(self, *error): return True
@contextlib.contextmanager
def managed():
    try:
        yield
    except ValueError:
        probe()
def countdown(n): return countdown(n - 1) if n else 0
async def task():
    probe(await asyncio.sleep(0))
async def both():
    await asyncio.gather(task(), task())
def work():
    for _ in range(300):
        probe()
        probe(helper())

if __name__ == "__main__":
    helper() + probe()
    [probe() for _ in numbers()]
    for _ in range(probe() + 1):
        probe(
            helper(),
            probe(),
        )
    for _ in iter(probe, 1):
        pass
    with Swallow(), managed():
        fails()
    probe(sorted([2, 1], key=lambda value: helper()))
    asyncio.run(both())
    countdown(50) + probe()
    for _ in range(3):
        for _ in range(40):
            probe()
        probe()
    threads = [threading.Thread(target=call_then_unowned, args=(work,)) for _ in range(3)]
    [thread.start() for thread in threads]
    work()
    [thread.join() for thread in threads]
    child = multiprocessing.get_context("spawn").Process(target=work)
    child.start()
    child.join()
"""

HOT_LOOPS = """
import threading
from library import probe
def square(value):
    return value * value
def spin(count):
    total = 0
    for i in range(count):
        total += square(i)
        total += probe() if i % 50_000 == 49_999 else 0
        if i % 70_000 == 69_999:
            probe("rare")
    return total
spin(220_000) + probe("after")
threads = [threading.Thread(target=spin, args=(70_000,)) for _ in range(2)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
probe("end")
"""


def write(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source).lstrip("\n"))


def profile(folder, python, source):
    """The marks in `lines`, and for each probe its true line and the line that the marks give it."""
    write(folder / "main.py", source)
    write(folder / "package/helper.py", "def helper():\n    return 1\n")
    write(folder / "env/site-packages/library.py", LIBRARY)
    variables = probe.environment(probe.Orders(str(folder)))
    variables["PYTHONPATH"] += os.pathsep + str(folder / "env/site-packages")
    flags = ["-t", "nvtx", "-s", "none", "--cpuctxsw=none", "--export=sqlite", "-o", "trace"]
    command = [locate(), "profile", *flags, python, "main.py"]
    subprocess.run(command, cwd=folder, env=os.environ | variables, check=True, capture_output=True)
    database = sqlite3.connect(folder / "trace.sqlite")
    rows = database.execute(
        """select m.globalTid, d.text, coalesce(m.text, s.value) from NVTX_EVENTS m
        left join StringIds s on s.id = m.textId
        join NVTX_EVENTS d on d.eventType = 75 and d.domainId = m.domainId and d.globalTid >> 24 = m.globalTid >> 24
        where m.eventType = 34 order by m.start"""
    ).fetchall()
    database.close()
    last, marks, probes = {}, [], []
    for thread, domain, text in rows:
        if domain == "lines":
            last[thread] = text
            marks.append(text)
        elif domain == "probe":
            probes.append((text, last.get(thread, "-")))
    return marks, probes


def line_with(source, text):
    return f"main.py:{next(n for n, line in enumerate(source.splitlines()) if text in line)}"


def run(folder, source, python=sys.executable):
    write(folder / "main.py", source)
    variables = os.environ | probe.environment(probe.Orders(str(folder)))
    done = subprocess.run([python, "main.py"], cwd=folder, env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


@pytest.mark.nsys
@pytest.mark.parametrize("python", PYTHONS)
def test_every_call_gets_its_own_line(tmp_path, python):
    marks, probes = profile(tmp_path, python, CONTROL_FLOW)
    assert len(probes) > 3000
    assert [(true, given) for true, given in probes if true != given] == []
    assert {mark.partition(":")[0] for mark in marks} == {"main.py", "package/helper.py", "-"}


@pytest.mark.nsys
@pytest.mark.parametrize("python", PYTHONS)
def test_a_hot_loop_is_bounded_and_never_leaves_a_wrong_line(tmp_path, python):
    started = time.perf_counter()
    marks, probes = profile(tmp_path, python, HOT_LOOPS)
    seconds = time.perf_counter() - started
    assert len(marks) < 8 * (LINE_MARKS + seconds * LINE_MARKS_A_SECOND)  # of 1.8 million lines run
    assert all(given in (true, "-") for true, given in probes)
    assert any(given == "-" for _, given in probes)
    for label in ("rare", "after", "end"):
        line = line_with(HOT_LOOPS, f'"{label}"')
        assert {given for true, given in probes if true == line} == {line}


@pytest.mark.nsys
@pytest.mark.parametrize("python", PYTHONS)
def test_a_long_loop_of_launches_is_marked_again_every_second(tmp_path, python):
    source = """
    import time
    from library import probe
    launch, end = ([0.1] * 25_000).copy, time.perf_counter() + 3.5  # as slow as a launch, on a quick host too
    while time.perf_counter() < end:
        launch()
        probe()
    """
    _, probes = profile(tmp_path, python, source)
    assert {given for _, given in probes[len(probes) // 3 :]} == {"main.py:6", "-"}


@pytest.mark.nsys
@pytest.mark.parametrize("python", PYTHONS)
def test_a_line_that_loops_within_itself_leaves_the_next_lines_right(tmp_path, python):
    source = """
    from library import never_pause, probe
    never_pause()
    def depth(n): return depth(n - 1) + 1 if n else 0
    for _ in range(3):
        probe(sum(value * probe() for value in range(200)))
        probe(sorted(range(200), key=lambda value: -probe()))
        shared = (probe() for _ in range(200)); [next(shared) for _ in range(100)]
        probe(next(shared), probe())
        probe(depth(200))
    """
    _, probes = profile(tmp_path, python, source)
    assert len(probes) == 3 * 506
    assert [(true, given) for true, given in probes if true != given] == []


@pytest.mark.nsys
@pytest.mark.parametrize("python", PYTHONS)
def test_a_generator_from_before_the_marks_has_its_own_lines(tmp_path, python, monkeypatch):
    source = f"""
    import sys
    sys.path[:0] = {[str(Path(probe.__file__).parents[3])]}
    from gapline.capture.probe import lines
    from library import probe
    def numbers():
        while True:
            yield probe()
    begun = numbers()
    next(begun)
    lines.install(".")
    probe(next(begun))
    """
    monkeypatch.setattr(probe, "environment", lambda orders: {"PYTHONPATH": ""})
    _, probes = profile(tmp_path, python, source)
    assert probes == [("main.py:7", "-"), ("main.py:7", "main.py:7"), ("main.py:11", "main.py:11")]


def iterations_marked(monkeypatch, seconds_a_line, iterations=1000):
    """How often each of a loop's three lines gets its mark, by a clock that only the loop moves."""
    now, loop, marked = 1.0, [Line(str(number)) for number in range(3)], Counter()
    monkeypatch.setattr(pauses, "perf_counter", lambda: now)
    held = pauses.Pauses()
    for line in loop * iterations:
        if not line.marks_left and not held.holds_back(line):
            line.marks_left, line.prepared = BATCH, True
        marked[line.text] += bool(line.marks_left)
        line.marks_left = max(line.marks_left - 1, 0)
        now += seconds_a_line
    return list(marked.values())


def test_only_a_loop_at_the_pace_of_launches_is_paused(monkeypatch):
    assert iterations_marked(monkeypatch, 10e-6) == pytest.approx([1000 / 9] * 3, abs=BATCH)
    assert iterations_marked(monkeypatch, 10e-6, iterations=BATCH) == [BATCH] * 3
    assert iterations_marked(monkeypatch, 25e-6) == iterations_marked(monkeypatch, 1e-6) == [1000] * 3


@pytest.mark.nsys
@pytest.mark.parametrize("python", PYTHONS)
def test_a_paused_loop_never_leaves_a_wrong_line(tmp_path, python):
    source = """
    import math
    from library import probe
    work = [0.1] * 400
    def step():
        probe(math.fsum(work))
        probe(math.fsum(work))
    for number in range(1000):
        probe(step())
        if number % 100 == 99:
            probe("rare")
    probe("after")
    """
    _, probes = profile(tmp_path, python, source)
    assert all(given in (true, "-") for true, given in probes)
    assert {f"main.py:{line}" for line in (5, 6, 8)} <= {given for _, given in probes[-1500:]}
    assert all(given == true for true, given in probes if true in ("main.py:10", "main.py:11"))


@pytest.mark.nsys
@pytest.mark.parametrize("python", PYTHONS)
def test_a_trace_tells_whether_its_libraries_were_slowed(tmp_path, python):
    profile(tmp_path, python, "from library import probe\nprobe()\n")
    on_3_11 = run(tmp_path, "import sys\nprint(sys.version_info < (3, 12))", python) == "True"
    assert (ALL_SLOWED in set(gapline.read(tmp_path / "trace.sqlite").marks["name"])) == on_3_11


@pytest.mark.nsys
@pytest.mark.parametrize("python", PYTHONS)
def test_a_debugger_taking_over_leaves_no_stale_line(tmp_path, python):
    source = "import sys\nfrom library import probe\nprobe()\nsys.settrace(lambda *event: None)\nprobe()\n"
    _, (before, after) = profile(tmp_path, python, source)
    assert before == ("main.py:3", "main.py:3")
    assert after[1] in ("main.py:5", "-")


@pytest.mark.parametrize("python", PYTHONS)
def test_no_package_is_imported_that_reads_variables_which_the_script_may_set(tmp_path, python):
    assert run(tmp_path, "import sys\nprint({'numpy', 'nvtx', 'gapline'} & set(sys.modules))", python) == "set()"


@pytest.mark.parametrize("python", PYTHONS)
def test_code_that_runs_as_python_shuts_down_is_left_alone(tmp_path, python):
    source = """
    import os, sys
    class Late:
        def __del__(self, code=compile("pass", "unseen.py", "exec"), exec=exec, write=os.write):
            exec(code, {})
            write(1, b"finalized")
    sys.late = Late()
    """
    assert run(tmp_path, source, python) == "finalized"


def test_the_users_own_sitecustomize_and_path_still_work(tmp_path, monkeypatch):
    write(tmp_path / "own/sitecustomize.py", "GREETING = 'hello'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "own"))
    assert run(tmp_path, "import sitecustomize\nprint(sitecustomize.GREETING)") == "hello"


@pytest.mark.nsys
@pytest.mark.parametrize("python", PYTHONS)
def test_an_interpreter_without_gapline_or_nvtx_leaves_marks(tmp_path, python):
    subprocess.run([python, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    write(tmp_path / "nvtx/__init__.py", "raise OSError('built for another Python')")
    marks, _ = profile(tmp_path, shutil.which("python", path=tmp_path / "bare/bin"), "x = 1\nprint(x)\n")
    assert marks == ["main.py:1", "main.py:2", "-"]


def test_only_the_users_files_are_marked(tmp_path):
    for name in ("a/b.py", ".venv/lib/site-packages/c.py"):
        write(tmp_path / name, "")
    assert user_path(str(tmp_path / "a/../a/b.py"), tmp_path) == "a/b.py"
    (tmp_path / "a/linked").symlink_to("../.venv/lib/site-packages")
    assert user_path(str(tmp_path / "a/linked/c.py"), tmp_path / "a") is None
    assert user_path(str(tmp_path / ".venv/lib/site-packages/c.py"), tmp_path) is None
    assert user_path(str(tmp_path / "a/b.py"), tmp_path / ".venv") is None
    assert user_path("<string>", Path.cwd()) is None
    assert user_path(probe.__file__, Path("/")) is None
    assert user_path(os.__file__, Path("/")) is None


def test_dynamo_sees_no_frame_of_the_hooks(tmp_path):
    pytest.importorskip("torch")
    source = """
    import torch
    def double(values):
        values = values * 2
        print(end="")
        return values + 1
    torch.compile(double, backend="eager")(torch.ones(2))
    print(torch._dynamo.utils.counters["frames"]["total"])
    """
    assert run(tmp_path, source) == "2"  # one on each side of the graph break
