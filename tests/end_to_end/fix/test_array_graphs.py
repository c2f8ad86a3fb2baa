"""CuPy's and Numba's steps as CUDA graphs: each trap is handled over a whole run, or refused.

With a GPU they run on it, and else on an emulation.
"""

import re
import textwrap

import pytest
from support.editing import Program

from gapline.edits.model import Refusal

TITLE = "Run the step as one CUDA graph"
START = {
    "cupy": """
import cupy as cp
import numpy as np
upload, download = cp.asarray, lambda array: array.get()
def advance(old, new, rate):
    {inside}
    new[1:-1] = old[1:-1] + cp.sin(old[2:] - old[:-2]) * rate  # launch_bound
""",
    "numba": """
from numba import cuda
import numpy as np
upload, download = cuda.to_device, lambda array: array.copy_to_host()
def advance(old, new, rate):
    {inside}
    kernel[1, 16](old, new, rate)  # launch_bound
@cuda.jit
def kernel(old, new, rate):
    at = cuda.grid(1)
    if 0 < at < old.size - 1:
        new[at] = old[at] + (old[at + 1] - old[at - 1]) * rate
""",
}
LOOP = """
class State: pass
state, table, rate, late, kept = State(), np.ones(16), 0.01, False, []
u, v = upload(np.arange(16.0) ** 2), upload(np.zeros(16))
{before}
for number in range(60):  # step
{step}
    if number == 40:
        late = True
        {later}
print([download(each).tolist() for each in (u, v, *kept)])
"""
THERE_AND_BACK = "advance(u, v, rate)\nadvance(v, u, rate)"
HANDLED = {
    "nothing changes": {},
    "a coefficient that changes later": {"later": "rate = 0.02"},
    "a time that begins to run later": {"step": THERE_AND_BACK + "\nif late:\n    rate += 0.001"},
    "buffers that take turns": {"step": "advance(u, v, rate)\nu, v = v, u"},
    "attributes that take turns": {
        "before": "state.a, state.b = u, v",
        "step": "advance(state.a, state.b, rate)\nstate.a, state.b = state.b, state.a",
    },
    "a swap between the launches": {"step": "advance(u, v, rate)\nu, v = v, u\nadvance(u, v, rate * 2)"},
    "an inner loop": {"step": "for _ in range(3):\n    advance(u, v, rate)\n    u, v = v, u"},
    "an array that is bound anew": {"later": "kept.append(u); u = upload(np.ones(16))"},
    "a shorter view of the same memory": {"later": "kept += [u, v]; u, v = u[:8], v[:8]"},
    "a view that is a result": {"step": "advance(u, v, rate)\npart = v[2:]\nadvance(v, u, rate)\nkept.append(part)"},
    "a host array that changes later": {"inside": "rate = rate * float(table[3])", "later": "table[3] = 2"},
    "an attribute that later hides its class's": {
        "before": "State.scale = 1",
        "inside": "rate = rate * state.scale",
        "later": "state.scale = 2; late = False",
    },
    "a time among the settings, which the step does not read": {
        "before": "settings = {'scale': 1, 'time': 0.0}",
        "inside": "rate = rate * settings['scale']",
        "step": THERE_AND_BACK + "\nsettings['time'] += 0.5",
        "later": "settings['scale'] = 2",
    },
    "a setting that is read with no name": {
        "before": "settings = {'scale': 1}",
        "inside": "rate = rate * sum(settings.values())",
        "later": "settings['scale'] = 2",
    },
    "a setting that is read with no name later": {
        "before": "settings = {'time': 0}",
        "inside": "rate = rate * 2 if late and any(each == 50 for each in settings.values()) else rate",
        "step": THERE_AND_BACK + "\nsettings['time'] += 1",
    },
    "a setting that is set with no name later": {
        "before": "settings = {'count': 0}",
        "inside": "late and settings.update(count=0)",
        "step": THERE_AND_BACK + "\nsettings['count'] += 1\nprint(settings)",
    },
    "an upload that begins later": {"inside": "old = upload(table) if late else old"},
    "a download that begins later": {"inside": "rate = rate / (1 + download(old)[3] ** 2) if late else rate"},
    "a count that begins later": {"inside": "if late: table[0] += 1; rate = rate / table[0]"},
    "a swap in a callee that begins later": {
        "before": "pair = [u, v]",
        "inside": "old, new = pair; late and pair.reverse()",
        "step": THERE_AND_BACK + "\nadvance(u, v, rate)",
    },
}
ONLY_IN = {
    "cupy": {
        "a new array in each step": {"step": "u = u + cp.sin(u) * rate  # launch_bound"},
        "a new array beside the last": {
            "step": "w = u + v * rate  # launch_bound\nv, u = u, w\nv += 1  # launch_bound"
        },
        "a new array in an attribute": {
            "before": "state.u = u",
            "step": "state.u = state.u + cp.sin(state.u) * rate  # launch_bound\nu = state.u",
        },
        "attributes that a method binds anew": {
            "before": "state.u, state.v = u, v\ndef move(self):\n    self.v = self.u * 0.5  # launch_bound\n"
            "    self.u = self.v + cp.sin(self.u) * rate  # launch_bound\nState.move = move",
            "step": "state.move()\nif number % 25 == 0:\n    kept.append(state.u)",
        },
        "an attribute that is a view of a new array": {
            "before": "state.u = u\ndef move(self):\n    self.u = self.u + cp.sin(self.u) * rate  # launch_bound\n"
            "    self.part = self.u[2:]\nState.move = move",
            "step": "state.move()\nstate.part += number\nif number % 25 == 0:\n    kept.append(state.u)",
        },
        "inputs at many places": {
            "before": "ring = [upload(np.arange(16.0) + at) for at in range(12)]",
            "step": "w = ring[number % 12]\nw = w + cp.sin(w) * rate + u  # launch_bound\nkept.append(w)",
        },
        "an output that is kept": {"step": THERE_AND_BACK + "\ntotal = u.sum()  # launch_bound\nkept.append(total)"},
        "results that share memory": {
            "step": "w = u * 2  # launch_bound\npart = w[3:]\nadvance(w, u, rate)\npart += number\nkept.append(w)"
        },
        "random numbers that begin later": {
            "before": "from cupy.random import rand, seed\nseed(0); draw = rand",
            "inside": "old = old + draw(16) if late else old",
        },
    },
    "numba": {
        "a copy on the GPU": {"step": "advance(u, v, rate)\nu.copy_to_device(v)  # launch_bound"},
        "a host array as an argument later": {"inside": "old = table if late else old", "later": "table[5] = 3"},
        "a temporary array later": {
            "inside": "if late: spare = cuda.device_array(16); spare.copy_to_device(old); old = spare",
            "step": THERE_AND_BACK + "\nif late:\n    kept.append(upload(table))",
        },
    },
}
CASES = {
    f"{library}: {name}": (library, parts) for library in START for name, parts in (HANDLED | ONLY_IN[library]).items()
}


def program_of(folder, library, step=THERE_AND_BACK, inside="", before="", later=""):
    loop = LOOP.format(step=textwrap.indent(step, "    "), before=before, later=later)
    return Program(folder, START[library].format(inside=inside) + loop, library)


def assert_the_same_results(program):
    expected = program.printed()
    assert program.printed(program.edited(TITLE)) == expected
    assert program.replays >= 30


def is_left_to_a_gpu(name):
    """Numba's emulation would only run again the code that it shares with CuPy."""
    library, _, case = name.partition(": ")
    return library == "numba" and case in HANDLED and not re.search("view|load|buffers", case)


@pytest.mark.parametrize(
    ("library", "parts"),
    [pytest.param(*case, id=name, marks=[pytest.mark.gpu] * is_left_to_a_gpu(name)) for name, case in CASES.items()],
)
def test_a_whole_run_gives_the_same_results(tmp_path, library, parts):
    assert_the_same_results(program_of(tmp_path, library, **parts))


ONLY_ON_A_GPU = {
    "a product that the trace did not show": ("cupy", {"inside": "old = cp.eye(16) @ old if late else old"}),
    "cuSOLVER": ("cupy", {"inside": "old = cp.linalg.solve(cp.eye(16), old) if late else old"}),
    "cuFFT": (
        "cupy",
        {"inside": "old = cp.fft.ifft(cp.fft.fft(old)).real", "later": "cp.fft.config.clear_plan_cache()"},
    ),
    "a mask": ("cupy", {"inside": "old = old + old[old > 50].sum() * 1e-6 if late else old"}),
    "a sort": ("cupy", {"inside": "old = cp.sort(old) if late else old"}),
    "a list as an index": ("cupy", {"inside": "old = old + old[[1, 2]].sum() * 1e-6 if late else old"}),
    "a generator": ("cupy", {"before": "draws = cp.random.default_rng(0)", "inside": "old = old + draws.random(16)"}),
    "another stream": (
        "cupy",
        {
            "before": "def aside(x):\n    with cp.cuda.Stream():\n        x += 1",
            "inside": "late and (f := extra[0])(old)",
            "later": "extra = [aside]",
        },
    ),
    "the same step on two streams at once": (
        "cupy",
        {
            "before": "sides = [(cp.cuda.Stream(), cp.arange(2e6) + at) for at in range(2)]\n"
            "def move(x):\n    y = cp.sin(x) * 2  # launch_bound\n    x += cp.sin(y) * 3  # launch_bound",
            "step": "for side, x in sides:\n    with side:\n        move(x)\n        kept.append(x[-9:])",
        },
    ),
    "a launch on another stream": (
        "numba",
        {"before": "side = cuda.stream()", "inside": "late and kernel[1, 16, side](new, old, rate)"},
    ),
    "a wait": ("numba", {"inside": "late and wait[0]()", "later": "wait = [cuda.synchronize]"}),
    "forall": ("numba", {"inside": "kernel.forall(16)(new, old, rate)"}),
    "CuPy's arrays": (
        "numba",
        {"before": "import cupy\nu, v, download = cupy.asarray(u).copy(), cupy.zeros(16), cupy.asnumpy"},
    ),
    "CuPy's work": (
        "numba",
        {
            "before": "import cupy\nu, v, download = cupy.asarray(u).copy(), cupy.zeros(16), cupy.asnumpy",
            "inside": "late and old.fill(2)",
        },
    ),
}


@pytest.mark.gpu
@pytest.mark.parametrize(("library", "parts"), ONLY_ON_A_GPU.values(), ids=ONLY_ON_A_GPU)
def test_what_only_the_real_libraries_do(tmp_path, library, parts):
    assert_the_same_results(program_of(tmp_path, library, **parts))


@pytest.mark.parametrize(
    ("library", "parts", "reason"),
    [
        ("cupy", {"step": "advance(u, v, number / 100)"}, "reads rate, a number that changes"),
        ("numba", {"step": "advance(u, v, rate)\nrate = rate + 0.001\nadvance(v, u, rate)"}, "reads rate, a number"),
        ("cupy", {"step": "u = u + cp.random.rand(16)  # launch_bound"}, "main.py:13 draws random numbers"),
        (
            "cupy",
            {"step": "u = u + upload(table)  # launch_bound pageable_copy"},
            "main.py:13 works on the host's memory",
        ),
        ("numba", {"step": "kernel[1, 16](table, v, rate)  # launch_bound"}, "main.py:18 gives a kernel table"),
        (
            "numba",
            {"before": "side = cuda.stream()", "step": "kernel[1, 16, side](u, v, rate)  # launch_bound"},
            "main.py:18 launches on a stream of its own",
        ),
        ("numba", {"step": "kernel.forall(16)(table, v, rate)  # launch_bound"}, "main.py:18 gives a kernel table"),
        (
            "numba",
            {"before": "side = cuda.stream()", "step": "kernel.forall(16, stream=side)(u, v, rate)  # launch_bound"},
            "main.py:18 launches on a stream of its own",
        ),
        ("numba", {"before": "import threading"}, "main.py has threads"),
    ],
)
def test_a_step_that_no_graph_can_hold_is_refused_at_its_line(tmp_path, library, parts, reason):
    with pytest.raises(Refusal, match=reason):
        program_of(tmp_path, library, **parts).edited(TITLE)


@pytest.mark.parametrize("library", START)
def test_the_added_file_needs_nothing_but_its_library(tmp_path, library):
    added = program_of(tmp_path, library).edited(TITLE).text("cuda_graph.py")
    imported = set(re.findall(r"(?m)^ *(?:import|from) (\w+)", added))
    assert imported & {"gapline", "torch", *START} == {library}
