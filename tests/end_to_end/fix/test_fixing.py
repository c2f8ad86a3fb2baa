"""gapline fix from end to end. With no GPU a trace has no findings, so the edits are given, and sleeps are the work."""

import json
import lzma
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from support.command import run_gapline
from support.needs import needs

from gapline.app import diagnosing
from gapline.capture import interleaving
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.sources import SourceLine
from gapline.experiments import search

pytestmark = pytest.mark.nsys

PROGRAM = """\
import os, random, sys, time
import numpy as np
def step(weights, rate):
    time.sleep(0.02)
    return weights - rate * np.tanh(weights + np.random.rand(8))
weights, rate = np.random.default_rng().random(8), 0.1
for epoch in range(10_000):
    began = time.time()
    for _ in range(100):
        weights = step(weights, rate)
    rate /= 2
    print(f"epoch {epoch} took {time.time() - began:.2f} s: {weights.sum():.5f}")
open("result.txt", "w").write(f"{weights.max():.5f}")
"""
FASTER = ("time.sleep(0.02)", "time.sleep(0.002)")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(interleaving, "TURNS", 2)
    Path("main.py").write_text(PROGRAM)


def edit(title, old, new, grade=Grade.ROUNDING, **more):
    def apply(sources):
        if old not in sources.text("main.py"):
            raise Refusal("its line has gone")
        return sources.with_file("main.py", sources.text("main.py").replace(old, new))

    return Edit(title, SourceLine("main.py", 4), grade, apply, **more)


def offering(monkeypatch, *edits):
    offers = iter([list(edits)])
    monkeypatch.setattr(diagnosing, "offers", lambda *_: next(offers, []))


def fix(capsys, *options, more=()):
    done = run_gapline(capsys, "fix", "--step-line", "main.py:10", *options, "--", sys.executable, "main.py", *more)
    return done, json.loads(Path("gapline-report/fix.json").read_text())


def test_only_an_edit_that_is_right_and_faster_is_kept_and_nothing_shared_holds_a_secret(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("TOKEN", "canary-in-the-environment")
    offering(
        monkeypatch,
        edit("Crash", "time.sleep(0.02)", "raise KeyError(os.environ['TOKEN'] + sys.argv[-1] + os.getcwd())"),
        edit("Sleep less", *FASTER, note="A note."),
        edit("Forget the schedule", "rate /= 2", "pass"),
        edit("Halve the digits", "rate *", "rate  *", Grade.LOWER_PRECISION),
    )
    done, result = fix(capsys, more=["--key", "canary-on-the-command-line"])
    assert done.code == 0, done.err
    (kept,), dropped = result["kept"], {each["title"]: each["reason"] for each in result["dropped"]}
    assert (result["format"], kept["title"], kept["grade"], result["stopped"]) == (1, "Sleep less", "identical", "")
    assert result["base_step_ns"] > 20e6 > 2 * result["step_ns"] > 4e6
    assert dropped["Crash"].startswith("the program then exited with status 1 (KeyError")
    assert dropped["Forget the schedule"].startswith("its results differ: at step 9")
    assert "--allow lower-precision" in dropped["Halve the digits"]
    assert "Sleep less, at `main.py:4`" in done.out and "A note." in done.out
    assert "+    time.sleep(0.002)" in Path("gapline-report/report.md").read_text()

    assert (sorted(os.listdir()), Path("main.py").read_text()) == (["gapline-report", "main.py"], PROGRAM)  # noqa: PTH208
    for path in set(Path("gapline-report").iterdir()) - {Path("gapline-report/trace.nsys-rep")}:
        content = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
        assert b"canary" not in content and bytes(tmp_path) not in content, path
    subprocess.run(["git", "apply", "gapline-report/fix.patch"], check=True)
    assert Path("main.py").read_text() == PROGRAM.replace(*FASTER)


def test_whole_numbers_that_each_step_writes_as_a_warm_up_did_are_compared(capsys, monkeypatch):
    step = "def step():\n    time.sleep(0.02)\n    np.add(image, 1, out=out)\n"
    start = f"import time\nimport numpy as np\n{step}image, out = np.arange(9), np.zeros(9, int)\nstep()\n\n\n"
    Path("main.py").write_text(f"{start}for _ in range(10**6):\n    step()\n")
    offering(monkeypatch, edit("Add more", "image, 1", "image, 2"), edit("Sleep less", *FASTER))
    result = fix(capsys)[1]
    assert [(each["title"], each["compared"]) for each in result["kept"]] == [("Sleep less", 2)]
    assert "`out` differs" in result["dropped"][0]["reason"]


def test_a_loop_that_is_cut_short_leaves_its_variable_as_its_last_turn_did(capsys, monkeypatch):
    start = "import time\nimport numpy as np\n" + "\n" * 6 + "weights = np.ones(4)\n"
    step = "    time.sleep(0.02)\n    batch = np.full(4, batch)\n    weights = weights / 2 + batch\n"
    Path("main.py").write_text(f"{start}for batch in range(10**6):\n{step}print(batch.shape, 'one')")
    offering(monkeypatch, edit("Tell", "'one'", "'other'"))
    assert fix(capsys)[1]["dropped"][0]["reason"] == "its results differ: line 1 of what it prints"


def test_a_copy_that_a_program_keeps_of_its_own_code_is_no_result(capsys, monkeypatch):
    keeping = "code = open(__file__).read()\nprint(code)\nopen('run.log', 'w').write(code + 'one')"
    Path("main.py").write_text(PROGRAM + keeping)
    offering(
        monkeypatch, edit("Comment", "import numpy", "# A comment.\nimport  math, numpy"), edit("Log", "'one'", "'two'")
    )
    monkeypatch.setattr(search.Search, "_climb", lambda self, ladder, *_: self._drop(ladder[0].edit, "it agrees"))
    monkeypatch.setattr(search.Search, "_time", lambda *_: ())
    reasons = {each["title"]: each["reason"] for each in fix(capsys)[1]["dropped"]}
    assert reasons == {"Comment": "it agrees", "Log": "its results differ: line 1 of run.log"}


def test_what_it_logs_and_writes_to_stderr_is_compared_too(capsys, monkeypatch):
    Path("main.py").write_text(f"{PROGRAM}import logging\nlogging.warning('%s', 'one')\nprint('two', file=sys.stderr)")
    offering(monkeypatch, edit("Log", "'one'", "'other'"), edit("Tell", "'two'", "'other'"))
    reasons = [each["reason"] for each in fix(capsys)[1]["dropped"]]
    assert reasons == [f"its results differ: line {line} of what it prints" for line in (3, 4)]


@pytest.mark.parametrize(
    ("error", "code", "stopped"),
    [(KeyboardInterrupt, 130, "interrupted"), (KeyError, 0, "gapline failed, with KeyError")],
)
def test_the_best_so_far_is_kept_and_ctrl_c_applies_nothing(capsys, monkeypatch, error, code, stopped):
    def first_round_only(self, edits, one_round=search.Search._round):
        if self.gains:
            raise error
        one_round(self, edits)

    offering(monkeypatch, edit("Sleep less", *FASTER), edit("Later", "rate *", "rate  *"))
    monkeypatch.setattr(search.Search, "_round", first_round_only)
    monkeypatch.setattr(search, "_MOST_RUNGS", 1)
    done, result = fix(capsys, "--apply")
    assert (done.code, result["stopped"]) == (code, stopped)
    assert (len(result["kept"]), result["dropped"][0]["title"]) == (1, "Later")
    assert Path("gapline-report/fix.patch").exists()
    assert (Path("main.py").read_text() == PROGRAM) == (error is KeyboardInterrupt)


def test_a_patch_that_fails_only_in_a_later_run_is_withdrawn(capsys, monkeypatch):
    failing_under_nsys = f"{FASTER[1]}; assert 'NVTX_INJECTION64_PATH' not in os.environ"
    offering(monkeypatch, edit("Sleep less", FASTER[0], failing_under_nsys))
    done, result = fix(capsys, "--apply")
    assert "kept: Sleep less" in done.err and (result["kept"], result["stopped"]) == ([], "the patched program failed")
    assert result["dropped"][0]["reason"].startswith("in a later run, the patched program exited with status 1")
    assert not Path("gapline-report/fix.patch").exists() and Path("main.py").read_text() == PROGRAM


def test_with_nothing_gained_in_its_budget_there_is_no_patch(capsys, monkeypatch):
    Path("gapline-report").mkdir()
    Path("gapline-report/fix.patch").write_text("an earlier one")
    offering(monkeypatch, edit("Sleep less", *FASTER))
    done, result = fix(capsys, "--budget", "0.1", "--apply")
    assert (done.code, result["kept"], "--budget" in result["stopped"]) == (0, [], True)
    assert not Path("gapline-report/fix.patch").exists() and Path("main.py").read_text() == PROGRAM


@needs("torch")
def test_a_loop_that_the_search_for_it_uses_up_is_named_in_a_second_run(capsys, monkeypatch):
    start = "import json, os, time\nimport numpy as np\nweights = np.ones(4)\n"
    steps = "10**6 if json.loads(os.environ['GAPLINE_PROBE'])['step_line'] else 20"  # so on a host of any speed
    Path("main.py").write_text(
        f"{start}for _ in range({steps}):\n    time.sleep(0.02)\n    weights = weights / 2 + 1\n"
    )
    offering(monkeypatch, edit("Sleep less", *FASTER))
    done = run_gapline(capsys, "fix", "--", sys.executable, "main.py")
    result = json.loads(Path("gapline-report/fix.json").read_text())
    assert "with the loop at main.py:4 as the step" in done.err
    assert (result["loop"], [each["title"] for each in result["kept"]]) == ("main.py:4", ["Sleep less"])


def test_a_program_that_fails_only_while_it_is_watched_is_told_its_error(capsys):
    failing = "time.sleep(0.02); assert not torch._C._len_torch_dispatch_stack(), 'watched'"
    Path("main.py").write_text(PROGRAM.replace("sys, time", "sys, time, torch").replace(FASTER[0], failing))
    _, result = fix(capsys)
    assert result["stopped"] == "while gapline watched what its lines do, the program failed (AssertionError: watched)"


def test_a_program_that_uses_no_gpu_is_told_so(capsys):
    done, result = fix(capsys)
    assert (done.code, result["stopped"]) == (0, "the program was not seen to use a GPU")
    assert "There is no patch." in done.out and "finding" not in done.out


def test_a_program_that_fails_leaves_the_last_results(capsys):
    Path("gapline-report").mkdir()
    Path("gapline-report/fix.json").write_text("[]")
    Path("main.py").write_text("import absent")
    done, result = fix(capsys)
    assert (done.code, result) == (1, [])
    assert "ModuleNotFoundError" in done.err


def test_try_times_each_setting_and_then_the_harmless_ones_together(capsys, monkeypatch):
    source = "import time\nwhile True:\n    time.sleep(0.021)\n    time.sleep(0.022)\n    pass\n"
    Path("main.py").write_text(textwrap.dedent(source))
    settings = {"a": ("0.021", "0.001"), "b": ("0.022", "0.001"), "crash": ("pass", "1 / 0")}
    offering(
        monkeypatch, *(edit(name, *change, setting=name, stage=Stage.SETTINGS) for name, change in settings.items())
    )
    done = run_gapline(capsys, "try", "--runs", 3, "--step-line", "main.py:3", "--", sys.executable, "main.py")
    result = json.loads(Path("gapline-report/try.json").read_text())
    assert [each["names"] for each in result["attempts"]] == [["a"], ["b"], ["crash"], ["a", "b"]], done.err
    assert (result["best"], result["attempts"][2]["verdict"]) == (3, "failed")
    assert Path("gapline-report/report.md").exists()
