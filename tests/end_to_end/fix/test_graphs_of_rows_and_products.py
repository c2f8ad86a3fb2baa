"""Graphs for steps whose inputs lie elsewhere each time, and for CuPy's matrix products, over whole runs.

With a GPU they run on it, and else on an emulation.
"""

import ast
import re
import textwrap
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from support.editing import Program

from gapline.edits.model import Refusal
from gapline.libraries import cupy
from gapline.libraries.cupy.edits.products import PRODUCTS

TITLE = "Run the step as one CUDA graph"
START = {
    "cupy": """
import cupy as cp
import numpy as np
upload, download = cp.asarray, lambda array: array.get()
def mix(source, target):
    target += cp.sin(source) * 0.5  # launch_bound
""",
    "numba": """
from numba import cuda
import numpy as np
upload, download = cuda.to_device, lambda array: array.copy_to_host()
def mix(source, target):
    kernel[1, 16](source, target)  # launch_bound
@cuda.jit
def kernel(source, target):
    at = cuda.grid(1)
    if at < target.size:
        target[at] = target[at] * 0.5 + source[at]
""",
}
LOOP = """
class State: pass
state, draws, kept = State(), np.random.default_rng(0), []
rows, u, matrix = (upload(draws.random(shape) / 8) for shape in [(300, 16), 16, (16, 16)])
{before}
for i in range(290):  # step
{step}
{after}
print([download(each).tolist() for each in (rows, u, *kept)])
"""


def program_of(folder, step, library="cupy", before="", after=""):
    loop = LOOP.format(step=textwrap.indent(step, "    "), before=before, after=after)
    return Program(folder, START[library] + loop, library)


def assert_the_same_results(program, rtol=0):
    expected, printed = program.printed(), program.printed(program.edited(TITLE))
    if not rtol:
        assert printed == expected
    for own, wanted in zip(ast.literal_eval(printed), ast.literal_eval(expected), strict=True):
        np.testing.assert_allclose(own, wanted, rtol=rtol, atol=rtol)


IN_BOTH = {
    "a row that is read": {"step": "x = rows[i]\nmix(x, u)"},
    "a row that is written to": {"step": "x = rows[i]\nmix(u, x)\nmix(x, u)"},
    "a row that is written to only later": {
        "before": "late = False",
        "step": "x = rows[i]\nmix(x, u)\nmix(*((u, x) if late else (x, u)))\nif i == 150:\n    late = True",
    },
    "a row that the last step wrote": {"step": "x, y = rows[i], rows[i + 1]\nmix(x, y)"},
    "rows at random": {"step": "x = rows[int(draws.integers(300))]\nmix(u, x)\nmix(x, u)"},
    "a new upload that is kept": {"step": "x = upload(draws.random(16))  # pageable_copy\nmix(u, x)\nkept.append(x)"},
    "two rows that are the same now and then": {"step": "x, y = rows[i], rows[i + i % 20]\nmix(u, x)\nmix(y, u)"},
    "a row that is another variable's now and then": {
        "before": "fixed = rows[200]",
        "step": "x = rows[i]\nmix(u, x)\nmix(fixed, u)",
    },
    "a layer that keeps its input": {
        "before": "def forward(x):\n    state.x = x\n    mix(state.x, u)",
        "step": "x = rows[i]\nforward(x)\nkept.append(state.x)",
        "after": "mix(u, state.x)",
    },
    "a layer that knows its last input": {
        "before": "state.x = u\ndef forward(x):\n    mix(x, u)\n"
        "    if x is state.x:\n        mix(u, x)\n    state.x = x",
        "step": "x = x if i % 30 == 29 else rows[i]\nforward(x)",
    },
}
IN_CUPY = {
    "a row that becomes another argument later": {"step": "x = rows[i]\nmix(*((u, x) if i > 150 else (x, u)))"},
    "a batch": {"step": "x = rows[i : i + 4]\nx += cp.sin(x) * u  # launch_bound"},
    "a last batch that is shorter": {"step": "x = rows[i : i + 14]\nx += cp.sin(x) * u  # launch_bound"},
    "a column that is written to": {
        "before": "table = upload(draws.random((16, 300)))\nkept.append(table)",
        "step": "x = table[:, i]\nmix(u, x)\nmix(x, u)",
    },
    "a row backwards": {"step": "x = rows[i, ::-1]\nmix(u, x)\nmix(x, u)"},
    "rows of two alignments": {"step": "x = rows[i, i % 2 :][:9]\nmix(u[:9], x)\nmix(x, u[:9])"},
    "a result that is a view of the row": {
        "step": "x = rows[i]\nmix(x, u)\npart = x[9:2:-2]\nmix(u, x)\npart += i\nkept.append(part)"
    },
    "a result that is the row": {"step": "x = rows[i]\nmix(x, u)\nsame = x\nmix(u, x)\nsame += i"},
    "a sum that begins as a number": {
        "before": "total = 0",
        "step": "x = rows[i]\ntotal += (cp.sin(x) * u).sum()  # launch_bound\n"
        "if i % 50 == 49:\n    kept.append(total)\n    total = 0",
    },
    "a list that the step makes and that is read later": {
        "step": "x = rows[i]\nvalues = [x]\nfor k in range(2):\n"
        "    values.append(cp.sin(values[k]) + u)  # launch_bound\n"
        "values.reverse()\nmix(values[0], u)\nvalues[2] += i\nkept.extend(values)\nvalues.clear()"
    },
}
CASES = {f"cupy: {name}": parts for name, parts in (IN_BOTH | IN_CUPY).items()}
CASES |= {f"numba: {name}": parts | {"library": "numba"} for name, parts in IN_BOTH.items()}


@pytest.mark.parametrize("parts", CASES.values(), ids=CASES)
def test_an_input_that_lies_elsewhere_in_each_step_is_replayed(tmp_path, parts):
    assert_the_same_results(program := program_of(tmp_path, **parts))
    assert program.replays >= 250


TRAPS = {
    "the table is read as well": {"step": "x = rows[i]\nmix(u, x)\nu += rows.sum() * 1e-4  # launch_bound"},
    "the table is read through an object that cannot be watched": {
        "before": "class Box:\n    __slots__ = ['table']\n    __reduce__ = lambda self: (int, ())\n"
        "box = Box()\nbox.table = rows",
        "step": "x = rows[i]\nmix(u, x)\nu += box.table.sum() * 1e-4  # launch_bound",
    },
    "windows that overlap": {"step": "x, y = rows[i : i + 3], rows[i + 1 : i + 4]\nmix(u, x)\nmix(u, y)"},
    "a layer that reads its last input": {
        "before": "state.x = u\ndef forward(x):\n    mix(state.x, x)\n    state.x = x",
        "step": "x = rows[i]\nforward(x)",
    },
    "a layer that passes its last input on": {
        "before": "state.x = state.last = u\ndef forward(x):\n    mix(u, x)\n    state.last, state.x = state.x, x",
        "step": "x = rows[i]\nforward(x)\nkept.append(state.last)",
    },
    "a layer that tries to read its last input": {
        "before": "state.x = None\ndef forward(x):\n    try:\n        last = 0.5 * state.x\n"
        "    except TypeError:\n        last = x\n    mix(last, u)\n    state.x = x",
        "step": "x = rows[i]\nforward(x)",
    },
    "a layer that goes on after any error": {
        "before": "def forward(x):\n    try:\n        mix(state.x[:], u)\n"
        "    except Exception:\n        mix(x, u)\n    state.x = x",
        "step": "x = rows[i]\nforward(x)",
    },
    "a list that is another's by then": {
        "before": "def choose(own):\n    return kept",
        "step": "values = [u]\nvalues = choose(values)\n"
        "values.append(cp.sin(u) * 2)  # launch_bound\nmix(values[-1], u)",
    },
    "a list with two names": {
        "step": "values = [cp.sin(u) * 2]  # launch_bound\nsame = values\nmix(values[0], u)\n"
        "values.append(u * i)\nkept.extend(same)"
    },
    "a result that is an older list": {
        "before": "state.values = [u]",
        "step": "mix(u, u)\nvalues = state.values\nmix(u, u)\nif i % 99 == 98:\n    values.append(u * i)",
        "after": "kept += state.values",
    },
    "a view of a row, with Numba": {
        "library": "numba",
        "step": "x = rows[i]\nmix(x, u)\npart = x[2:]\nmix(u, x)\nkept.append(part)",
    },
}


@pytest.mark.parametrize("parts", TRAPS.values(), ids=TRAPS)
def test_what_a_copy_would_spoil_keeps_its_results(tmp_path, parts):
    assert_the_same_results(program_of(tmp_path, **parts))


NOTE_THE_LATEST_GRAPH = """
import gc
for graphs in [each.graphs for each in gc.get_objects() if type(each).__name__ == "CupyGraphs"]:
    open("latest", "w").write(type(max(graphs.values(), key=lambda each: each.last_used)).__name__)
"""


@pytest.mark.parametrize(("places", "latest"), [(3, "Rebinding"), (12, "Rebinding"), (40, "OnBuffers")])
def test_arrays_that_take_turns_are_worked_on_where_they_lie(tmp_path, places, latest):
    program = program_of(tmp_path, f"x = rows[i % {places}]\nmix(u, x)", after=NOTE_THE_LATEST_GRAPH)
    assert_the_same_results(program)
    assert (tmp_path / "latest").read_text() == latest and program.replays >= 280


NETWORK = {
    "before": "weights = [upload(draws.random(shape) - 0.5) for shape in [(16, 5), (5, 16)]]\n"
    "kept += weights\nloss = 0",
    "step": """x = rows[i]
layers = [x.reshape(1, -1)]
for k in range(2):
    layers.append(1 / (1 + cp.exp(-cp.dot(layers[k], weights[k]))))  # launch_bound product
errors = [x - layers[-1]]  # launch_bound
loss += cp.sum(cp.square(errors[0]))  # launch_bound
errors.append(errors[0] @ weights[1].T)  # launch_bound product
errors.reverse()
for k in range(2):
    weights[k] += 0.1 * cp.dot(layers[k].T, errors[k])  # launch_bound product""",
    "after": "kept += [loss, weights[0] @ weights[1]]",
}


def test_a_small_network_s_whole_step_is_one_graph(tmp_path):
    program = program_of(tmp_path, **NETWORK)
    assert re.search(r"x = rows\[i\]\n\n.*\n.*_with_products\n.*\n +layers = ", program.edited(TITLE).text("main.py"))
    assert_the_same_results(program, rtol=1e-11)
    assert program.replays >= 280


def test_only_a_step_with_a_product_gets_the_part_for_them(tmp_path):
    assert "cublas" not in program_of(tmp_path, "mix(u, u)").edited(TITLE).text("cuda_graph.py")


def test_a_recording_that_fails_leaves_cublas_as_it_was(tmp_path):
    program = program_of(
        tmp_path,
        "u = cp.sin(matrix @ u) * scale(u)  # launch_bound product\nif i == 99:\n    late = True",
        before="late, wrapper = False, cp.cuda.cublas.gemmEx\nscale = lambda u: 1 + float(u.sum()) / 99 if late else 1",
        after="assert cp.cuda.cublas.gemmEx is wrapper",
    )
    assert_the_same_results(program, rtol=1e-11)
    assert 90 <= program.replays <= 100


def test_numba_s_graphs_hold_no_product(tmp_path):
    with pytest.raises(Refusal, match="has a matrix product"):
        program_of(tmp_path, "kernel[1, 16](u, u)  # launch_bound product", "numba").edited(TITLE)


@pytest.mark.parametrize(
    ("kernel", "is_a_product"),
    [
        ("void gemmk1_kernel<int, double, cublasGemvTensorStridedBatched<const double>>", True),
        ("void dot_kernel<double, 128, cublasDotParams<cublasGemvTensorStridedBatched<const double>>>", True),
        ("void cublasLt::splitKreduce_kernel<32, 16, int, float>", True),
        ("nvjet_sm90_hsh_64x8_64x16_1x1_v_bz_NNT", True),
        ("void trsm_left_kernel<int, double, cublasTrsmParams<double>>", False),
        ("void nrm2_kernel<cublasNrm2Params<int, double, double>>", False),
        ("void cusparse::spgemm_kernel<int, double>", False),
    ],
)
def test_a_dense_product_is_told_by_its_kernel(kernel, is_a_product):
    assert re.search(cupy.CANNOT_CAPTURE, kernel) and bool(re.search(cupy.DENSE_PRODUCT, kernel)) == is_a_product


def test_each_product_is_called_as_cublas_s_header_declares_it():
    folders = getattr(find_spec("nvidia"), "submodule_search_locations", ())
    headers = [header for folder in folders for header in Path(folder).glob("*/include/cublas_api.h")]
    if not headers:
        pytest.skip("cuBLAS's header is not installed")
    for name, types in PRODUCTS.values():
        parameters = re.search(rf"CUBLASWINAPI\s+{name}\((.*?)\)", headers[0].read_text(), re.S)[1].split(",")[1:]
        declared = ["p" if "*" in each else "l" if "long long" in each else "i" for each in parameters]
        assert "".join(declared) == types.replace(" ", ""), name


ON_A_GPU = {
    "a matrix and a vector": "a @ y[:, 0]",
    "a vector and a matrix": "y[0].dot(a)",
    "transposed": "cp.dot(a.T, y.T)",
    "a long sum": "wide.T @ (wide * y[0])",
    "batched": "cp.matmul(batch, batch * y)",
    "batched with broadcasting": "batch @ y",
    "tensordot": "cp.tensordot(batch, y, axes=(2, 0))",
    "einsum": "cp.einsum('bij,jk->bik', batch, y)",
    "cupy.cublas": "gemm('N', 'T', a, y, alpha=0.5)",
}


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-4), ("float64", 1e-11)])
def test_real_products_and_those_outside_the_graph(tmp_path, dtype, rtol):
    shapes = "[(16, 16), (3, 16, 16), (20000, 16)]"
    program = program_of(
        tmp_path,
        f"x = rows[i]\ny = (matrix * x).astype('{dtype}')  # launch_bound\n"
        + "".join(f"sums[{at}] += {each}  # launch_bound product\n" for at, each in enumerate(ON_A_GPU.values()))
        + "if i % 50 == 9:\n    aside(i)",
        before="from cupy.cublas import gemm\n"
        f"a, batch, wide = (upload(draws.random(shape).astype('{dtype}')) for shape in {shapes})\n"
        f"y, side = a, cp.cuda.Stream(non_blocking=True)\nsums = [{', '.join(ON_A_GPU.values())}]\nkept += sums\n"
        "cp.cuda.Device().synchronize()\n"
        "def aside(i):\n    kept.append(wide.T @ wide * i)\n    with side:\n        kept.append(wide.T @ wide)",
        after="cp.cuda.Device().synchronize()",
    )
    assert_the_same_results(program, rtol)
    assert program.replays >= 280


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("late_work", "is_recorded"),
    [
        ("(matrix.astype('float16') @ u.astype('float16')).astype(float)", True),
        ("((matrix * 1j) @ u).imag", True),
        ("((matrix * 1j)[None] @ matrix[None]).imag[0, 0]", True),
        ("cp.linalg.inv(matrix + cp.eye(16)) @ u", False),
        ("u * cp.cublas.nrm2(u)", False),
    ],
)
def test_other_types_are_recorded_and_the_rest_of_cublas_runs_as_written(tmp_path, late_work, is_recorded):
    program = program_of(
        tmp_path,
        "u = cp.sin(matrix @ more(u)) + 0.1  # launch_bound product\nif i == 99:\n    late = True",
        before="import cupy.cublas\nlate = False\n"
        f"def more(u):\n    if late:\n        return {late_work}\n    return u",
    )
    assert_the_same_results(program, rtol=1e-3 if "float16" in late_work else 1e-11)
    assert program.replays >= 280 if is_recorded else 90 <= program.replays <= 100
