"""Recording in a running process: `%%gapline` in real Jupyter kernels, and a function as the step.

With no GPU the profilers record the host alone, which has the lines, the steps and PyTorch's operators.
"""

import json
import os
import time
from contextlib import contextmanager
from importlib.util import find_spec

import psutil
import pytest
from jupyter_client.manager import start_new_kernel

import gapline

# The traces are thrown away with the cell, so each is noted as it is read.
SET_UP = """
%load_ext gapline
import time, gapline.tables, gapline.capture.in_process
traces, read = [], gapline.tables.read
gapline.tables.read = lambda path: traces.append(read(path)) or traces[-1]
def marked(domain):
    return list(traces[-1].marks["name"][traces[-1].marks["domain"] == domain])
"""


class Kernel:
    def __init__(self, manager, client):
        self.manager, self.client = manager, client

    def run(self, code, watch=lambda text: None):
        """The reply, with the cell's `text`, `html` and `value`."""
        shown = {"text": "", "html": "", "value": None}

        def take(message):
            content, kind = message["content"], message["msg_type"]
            if kind == "execute_result":
                shown["value"] = content["data"]["text/plain"]
            elif kind in ("stream", "display_data"):
                shown["text"] += content.get("text") or content["data"]["text/plain"]
                shown["html"] += content.get("data", {}).get("text/html", "")
                watch(shown["text"])

        return self.client.execute_interactive(code, output_hook=take, timeout=120)["content"] | shown

    def value(self, expression):
        reply = self.run(f"import json; print(json.dumps({expression}))")
        assert reply["status"] == "ok", reply
        return json.loads(reply["text"])


@contextmanager
def started(folder, name="python3"):
    manager, client = start_new_kernel(kernel_name=name, cwd=str(folder), startup_timeout=120)
    try:
        kernel = Kernel(manager, client)
        assert kernel.run(SET_UP)["status"] == "ok"
        yield kernel
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("JUPYTER_DATA_DIR", "IPYTHONDIR"):
            patch.setenv(name, str(folder / name))
        (folder / "work").mkdir()
        (folder / "work/helper.py").write_text("def twice(x):\n    return x.mul(2)\n")
        yield folder / "work"


@pytest.fixture(scope="module")
def kernel(folder):
    pytest.importorskip("torch")
    with started(folder) as kernel:
        yield kernel


def test_a_cell_runs_once_with_the_kernels_variables_and_its_operators_are_on_its_lines(kernel, folder):
    defined = kernel.run("import torch, helper\nruns, x = 0, torch.ones(3)\ndef shifted(x):\n    return x.sub(1)")
    reply = kernel.run("%%gapline\n\nruns += 1\n%pwd\ny = helper.twice(x)\ny = shifted(y)\ny.neg().tolist()")
    assert (reply["status"], reply["value"], kernel.value("runs")) == ("ok", "[-1.0, -1.0, -1.0]", 1)
    assert "no GPU data" in reply["text"] and "<iframe" in reply["html"] and str(folder) not in reply["html"]
    lines = "traces[-1].marks.query('domain == \"lines\"')"
    kernel.run(f"on = lambda op: {lines}.query(f'time_ns < {{op.start_ns}}')['name'].iloc[-1]")
    found = kernel.value("{op.name: on(op) for op in traces[-1].operators.itertuples()}")
    assert [found[f"aten::{name}"] for name in ("mul", "sub", "neg")] == [
        "helper.py:2",
        f"cell-{defined['execution_count']}.py:4",
        f"cell-{reply['execution_count']}.py:7",
    ]
    assert {path.name for path in folder.iterdir()} <= {"helper.py", "__pycache__"}


def test_a_cells_error_is_the_cells_own_and_leaves_nothing_recording(kernel):
    reply = kernel.run("%%gapline\nx = 1\nx / 0")
    assert reply["ename"] == "ZeroDivisionError" and not reply["html"]
    assert kernel.value("[__import__('sys').gettrace(), __import__('torch').autograd._profiler_enabled()]") == [
        None,
        False,
    ]
    assert "1 or more" in kernel.run("%%gapline --steps 0\nx = 2")["evalue"] and kernel.value("x") == 1


def test_the_cells_own_profiler_and_its_forked_workers_run_as_they_would(kernel):
    reply = kernel.run("%%gapline\nimport torch\nwith torch.profiler.profile() as own:\n    torch.ones(1);")
    assert "starts torch.profiler itself" in reply["text"] and "aten::ones" in kernel.value("str(own.events())")
    # A worker that went on recording would gain some 50 MB a batch.
    kernel.run(
        "import psutil\n"
        "def batch(_):\n"
        "    x = torch.ones(1)\n"
        "    for _ in range(20_000): x.add_(1)\n"
        "    return psutil.Process().memory_info().rss"
    )
    loader = "torch.utils.data.DataLoader(range(3), num_workers=1, collate_fn=batch)"
    assert kernel.run(f"%%gapline\nsizes = list({loader})\nsizes;")["value"] is None
    assert kernel.value("sizes[-1] - sizes[0]") < 10e6


def measures_an_endless_loop(kernel):
    kernel.run("gapline.capture.in_process._OPENING_GPU_S = 0.1")
    interrupts = [kernel.manager.interrupt_kernel]
    cell = "%%gapline --steps 4\nwhile True:\n    time.sleep(0.002)\n    time.sleep(0.003)"
    reply = kernel.run(cell, lambda text: "Recorded" in text and interrupts and interrupts.pop()())
    file = f"cell-{reply['execution_count']}.py"
    assert reply["ename"] == "KeyboardInterrupt" and "<iframe" in reply["html"]
    assert f"Recorded 4 steps of the loop at {file}:" in reply["text"]
    notes = kernel.value("marked('gapline')")
    assert (notes.count("traced step"), notes.count("attributed step")) == (4, 2)
    assert min(json.loads(notes[0].removeprefix("timed steps "))["step_ns"]) > 4e6
    assert {f"{file}:3", f"{file}:4"} <= set(kernel.value("marked('lines')"))
    assert file in kernel.value("list(traces[-1].frames.query('own')['file'])")


def test_a_long_loop_is_measured_by_steps_and_an_interrupt_brings_the_report(kernel):
    measures_an_endless_loop(kernel)


def test_a_long_cell_with_no_loop_gets_a_report_on_its_start_which_says_so(kernel, tmp_path):
    kernel.run("gapline.capture.in_process._OPENING_GPU_S = 0.05")
    reply = kernel.run(f"%%gapline --out '{tmp_path}/a b'\n" + "time.sleep(0.1)\n" * 12)
    assert "only the cell's first" in reply["text"] and (tmp_path / "a b/report.html").exists()


def test_a_kernel_that_has_imported_jax_is_recorded_by_its_profiler(folder):
    if not find_spec("jax"):
        pytest.skip("JAX is not installed")
    with started(folder) as kernel:
        kernel.run("import jax")
        reply = kernel.run("%%gapline\nimport helper\njax.numpy.ones(2)")
        assert f"cell-{reply['execution_count']}.py:3" in kernel.value("marked('lines')")
        assert "jax.profiler" in kernel.value("list(traces[-1].meta['value'])")


@pytest.mark.nsys
def test_with_no_profiler_the_cell_is_not_run_and_the_kernel_that_it_names_works(folder):
    with started(folder) as plain:
        plain.run("import sys; sys.modules['torch'] = None; ran = False")  # as if it were not installed
        assert "%gapline_kernel" in plain.run("%%gapline\nran = True")["evalue"] and not plain.value("ran")
        assert "Python under nsys" in plain.run("%gapline_kernel")["text"]
    with started(folder, "gapline-nsys") as under_nsys:
        measures_an_endless_loop(under_nsys)
        assert "nsys_version" in under_nsys.value("list(traces[-1].meta['name'])")
        pid, scratch = under_nsys.value("[(os := __import__('os')).getpid(), os.environ['NSYS_AGENT_TMP_DIR']]")
        assert os.stat(scratch).st_mode & 0o077 == 0  # noqa: PTH116
    deadline = time.monotonic() + 30
    while psutil.pid_exists(pid) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not psutil.pid_exists(pid)


def test_a_function_is_timed_and_then_traced_as_the_step(kernel, tmp_path):
    kernel.run("import helper, pathlib, torch\nfrom gapline.capture.in_process import record_calls")
    step = "lambda: (helper.twice(torch.ones(4)), time.sleep(0.002))"
    trace = gapline.read(
        kernel.value(f"str(record_calls({step}, pathlib.Path('{tmp_path}'), pathlib.Path(), 3).trace)")
    )
    steps = trace.marks[trace.marks["name"] == "traced step"]["time_ns"]
    made = trace.operators[trace.operators["name"] == "aten::ones"]
    assert len(steps) == 3 and made["start_ns"].between(steps.iloc[0], steps.iloc[-1]).sum() == 2
    frame = trace.operators[trace.operators["name"] == "aten::mul"]["frame"].iloc[-1]
    assert tuple(trace.frames.iloc[frame][["file", "line", "function"]]) == ("helper.py", 2, "twice")
    assert not trace.operators["name"].str.contains("gapline").any()
