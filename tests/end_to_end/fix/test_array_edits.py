"""Edits of CuPy, Numba and JAX programs. With no GPU, NumPy stands for CuPy and Numba's simulator for Numba."""

import pytest
from support.editing import Program
from support.needs import needs

from gapline.edits.evidence import FunctionFacts, Held
from gapline.edits.model import Refusal

CUPY = "import cupy as cp\nimport numpy as np\n"


def edited(folder, source, title, library, **held):
    """`held` has the kinds of the module's variables, as the probe would have seen them."""
    variables = {name: Held(kind, True) for name, kind in held.items()}
    program = Program(folder, source, library, observed=False)
    return program.edited(title, functions={"main.py:0": FunctionFacts(variables=variables)}).text("main.py")


@pytest.mark.parametrize(
    ("title", "body", "written"),
    [
        (
            "Keep the array",
            "for stage in stages:  # step\n    data = cp.asnumpy(stage(cp.asarray(data)))  # round_trip\nplot(data)",
            ["data = stage(cp.asarray(data))", "plot(cp.asnumpy(data))"],
        ),
        (
            "Keep the array",
            "def run(data, on_gpu):\n    for stage in stages:  # step\n"
            "        data = stage(data) if on_gpu else stage(cp.asarray(data)).get()  # round_trip",
            ["data = stage(data) if on_gpu else stage(cp.asarray(data))  #"],
        ),
        (
            "Fuse",
            "def price(a, b):\n    return a / cp.sqrt(b) * 2  # unfused_elementwise\n"
            "while True:  # step\n    price(x, y)\nprice(x, b=2)",
            ["return result_of_price(a, b)"],
        ),
        (
            "Reduce the array",
            "while error > 1:  # step\n    error = np.abs(new.get() - old.get()).max()  # pageable_copy",
            ["error = cp.abs(new - old).max().get()[()]"],
        ),
        (
            "Fuse",
            "def price(a, b):\n    root = 0.3 * cp.sqrt(b)  # unfused_elementwise\n    return a / root\n"
            "while True:  # step\n    price(x, y)",
            ["@cp.fuse()\ndef price(a, b):"],
        ),
        (
            "Fuse",
            "while True:  # step\n    u[1:-1] = 0.5 * (u[2:] + u[:-2]) + rate * u[2:]  # unfused_elementwise",
            [
                "def compute_u(u, u_2, rate):\n    return 0.5 * (u + u_2) + rate * u",
                "u[1:-1] = compute_u(u[2:], u[:-2], rate)",
            ],
        ),
        (
            "Read the value",
            "total = 0.0\nfor x in rows:  # step\n    total += float(x.sum())  # readback_in_loop\nprint(total)",
            ["total += x.sum().astype(float)", "print(float(total))"],
        ),
    ],
)
def test_cupy(tmp_path, title, body, written):
    text = edited(tmp_path, CUPY + body, title, "cupy")
    assert [each for each in written if each not in text] == [], text


def test_a_changing_global_is_handed_to_the_fused_function(tmp_path):
    body = (
        "def cool(a):\n    return cp.exp(-a / heat) * 2  # unfused_elementwise\n"
        "for heat in range(9):  # step\n    cool(x)"
    )
    assert "return result_of_cool(a, heat)" in edited(tmp_path, CUPY + body, "Fuse", "cupy")


NUMBA = """
import numpy as np
from numba import cuda
@cuda.jit
def add(rates, totals):
    totals[cuda.grid(1)] += rates[cuda.grid(1)]
rates, totals = np.arange(2.0), np.zeros(2)
for _ in range(3):  # step
    add[1, 2](rates, totals)  # pageable_copy
{more}
print(totals)
"""


def test_a_numba_kernels_host_arrays_are_copied_once_and_back_once(tmp_path):
    text = edited(tmp_path, NUMBA.format(more=""), "Keep the kernels'", "numba", rates="numpy", totals="numpy")
    assert "add[1, 2](rates_on_gpu, totals_on_gpu)  # pageable_copy\ntotals_on_gpu.copy_to_host(totals)" in text
    assert "rates_on_gpu.copy_to_host" not in text
    text = edited(
        tmp_path, NUMBA.format(more="    print(totals)"), "Keep the kernels'", "numba", rates="numpy", totals="numpy"
    )
    assert "add[1, 2](rates_on_gpu, totals)" in text


@pytest.mark.parametrize(
    ("old", "new", "written"),
    [
        ("totals[cuda.grid(1)] +=", "row = totals[0]\n    row[0] +=", "totals_on_gpu.copy_to_host(totals)"),
        ("{more}", "    if _ == 999:\n        print(first)", "add[1, 2](rates_on_gpu, totals)"),
        (
            "for _ in range(3):  # step\n    add[1, 2](rates, totals)  # pageable_copy\n",
            "try:\n  while True:  # step\n    add[1, 2](rates, totals)  # pageable_copy\nexcept: pass",
            "add[1, 2](rates_on_gpu, totals)",
        ),
    ],
    ids=["written by its rows", "read late under another name", "read after Ctrl-C"],
)
def test_a_numba_kernels_results_reach_all_that_read_them(tmp_path, old, new, written):
    source = NUMBA.replace(old, new).replace("zeros(2)\n", "zeros(2)\nfirst = totals[:1]\n").format(more="")
    assert written in edited(tmp_path, source, "Keep the kernels'", "numba", rates="numpy", totals="numpy")


@pytest.mark.parametrize(
    ("more", "reduced"),
    [
        ("", "grid_view"),
        ("    grid, old = old, grid", "cp.asarray(grid)"),
        ("cuda.external_stream", "cp.asarray(grid)"),
    ],
)
def test_a_numba_buffer_that_is_only_reduced_is_not_downloaded(tmp_path, more, reduced):
    source = f"""
    import numpy as np
    from numba import cuda
    host = np.zeros(4)
    grid = cuda.to_device(host)
    while error > 1:  # step
        assert host.dtype == np.float64
        grid.copy_to_host(host, stream)  # pageable_copy
        stream.synchronize()
        error = np.abs(host).max()
    {more}
    """
    text = edited(tmp_path, source, "Reduce the array", "numba")
    assert "import cupy as cp\n" in text and "copy_to_host" not in text
    assert f"error = cp.abs({reduced}).max().get()[()]" in text


JAX = """
import jax, numpy
import jax.numpy as jnp
points, rate = numpy.arange(4.0), 0.5
score = jax.jit(jnp.dot)
def update(weights):
    return weights - rate * jnp.tanh(weights)  # launch_bound
weights = jnp.ones(4)
for number in range(9):  # step
    weights = update(weights)
    print(round(float(score(points, weights)), 4))  # pageable_copy
{more}
"""


@pytest.mark.parametrize(
    ("title", "written"), [("Compile", "@jax.jit\ndef step"), ("Upload", "score(points_on_gpu, weights)")]
)
def test_jax(tmp_path, title, written):
    pytest.importorskip("jax")
    program = Program(tmp_path, JAX.format(more=""), "jax")
    expected, sources = program.printed(), program.edited(title)
    assert written in sources.text("main.py")
    assert program.printed(sources) == expected


@pytest.mark.parametrize(
    ("rate", "change"),
    [
        ("schedule.rate", "schedule.cool()"),
        ("schedule.current()", "schedule.cool()"),
        ("options['rate']", "schedule.lower(options)"),
        ("plan.current()", "plan.advance()"),
    ],
)
def test_a_function_whose_rate_another_file_changes_is_not_jitted(tmp_path, rate, change):
    (tmp_path / "schedule.py").write_text(
        "rate = 0.5\ndef current():\n    return rate\ndef cool():\n    global rate\n    rate /= 2\n"
        "def lower(given):\n    given['rate'] /= 2\n"
        "class Plan:\n    def current(self):\n        return self.now\n    def advance(self):\n        self.now /= 2\n"
    )
    source = "import schedule\noptions, plan = {'rate': 1}, schedule.Plan()" + JAX.replace("- rate", f"- {rate}")
    with pytest.raises(Refusal, match=r"may change"):
        Program(tmp_path, source.replace("{more}", f"    {change}"), "jax", observed=False).edited("Compile")


def test_a_function_that_reads_a_changing_rate_is_not_jitted(tmp_path):
    pytest.importorskip("jax")
    with pytest.raises(Refusal, match="reads rate"):
        Program(tmp_path, JAX.format(more="    if number == 500:\n        rate /= 2"), "jax").edited("Compile")


@needs("jax")
def test_jax_picks_a_batch_with_one_compiled_call_and_other_arrays_as_before(tmp_path):
    source = """
    import jax.numpy as jnp, numpy as np
    data = {"x": jnp.arange(40.0).reshape(20, 2), "y": np.arange(20) / 3}
    for number in range(12):  # step
        rows = np.array([number, -1, 3])
        batch = [data[name][rows, ...] for name in data]  # unexplained_time
        print(batch, [type(each) for each in batch])
    """
    program = Program(tmp_path, source, "jax", frames="jax/_src/numpy/indexing.py:rewriting_take")
    expected, changed = program.printed(), program.edited("Pick the rows")
    assert "[take(data[name], rows) for name in data]" in changed.text("main.py")
    assert program.printed(changed) == expected


@pytest.mark.parametrize(
    ("before", "value", "written"),
    [
        ("def draw():\n    return cp.random.rand(4)\n", "draw() * a + draw() * a", "compute_u(draw(), a, draw())"),
        ("", "cp.fft.fft(a * b / c)", "cp.fft.fft(input_of_fft(a, b, c))"),
        ("", "cp.sqrt(a, out=b) * c + a", "compute_u(cp.sqrt(a, out=b), c, a)"),
        ("", "cp.where(a > 0)[0] * b + c", "compute_u(cp.where(a > 0)[0], b, c)"),
        ("", "(a is None) * b + c", "compute_u((a is None), b, c)"),
        ("", "f(a\n    * b + c)", "return a * b + c"),
        ("xp = cp\n", "xp.exp(a) * b", "except ImportError:"),
    ],
)
def test_what_is_fused_and_what_is_handed_in(tmp_path, before, value, written):
    head, _, rest = value.partition("\n")
    body = f"{before}while True:  # step\n    u = {head}  # unfused_elementwise\n{rest}"
    assert written in edited(tmp_path, CUPY + body, "Fuse", "cupy")


def test_numbers_are_left_to_python(tmp_path):
    body = "while True:  # step\n    u = (n // 2 + 1) * a + b  # unfused_elementwise"
    assert "compute_u((n // 2 + 1), a, b)" in edited(tmp_path, CUPY + body, "Fuse", "cupy", n="int")


def test_an_expression_whose_call_changes_an_array_is_not_fused(tmp_path):
    body = "def wall(a):\n    if late:\n        a[0] = 0\n    return a\n"
    body += "while True:  # step\n    u = a * 2 + wall(a)  # unfused_elementwise"
    with pytest.raises(Refusal, match="not offered"):
        edited(tmp_path, CUPY + body, "Fuse", "cupy")


FUSED_ON_A_GPU = {
    "a number beside float32": "single * rate + single",
    "a literal beside float32": "single * 0.1 + 2",
    "NumPy's number beside float32": "single * np.float64(rate) + single",
    "whole numbers": "whole * number / 7 + whole // 3 - whole % 5",
    "a truth": "(1 - mask).astype(cp.float32) * rate + mask",
    "a complex number": "cp.exp(turn * cp.abs(single) ** 2)",
    "another type later": "single * (2j if number > 20 else 2) + single",
    "a mask and a number": "(single > 0) * 0.1 * single + mask * rate + cp.where(mask, 0.1, 0.3) * 2",
    "a number's power": "2 ** (single * rate / 8 + 1) + single",
    "functions for operators": "cp.divide(cp.subtract(single, rate), cp.add(cp.multiply(single, single), 1))",
    "rows and columns": "cp.where(mask[:, None], single * rate, single[:, None] - 1)",
}


@pytest.mark.gpu
@pytest.mark.parametrize("value", FUSED_ON_A_GPU.values(), ids=FUSED_ON_A_GPU)
def test_fused_operations_give_the_same_types_and_values(tmp_path, value):
    source = CUPY + "whole = cp.arange(-3, 3, dtype='int32')\nsingle, mask = whole.astype('float32'), whole > 0\n"
    source += "for number in range(30):  # step\n    rate, turn = number / 4, number * 0.125j\n"
    source += f"    u = {value}  # unfused_elementwise\n    print(u.dtype, (u.get().round(2) + 0).tolist())"
    program = Program(tmp_path, source, "cupy")
    expected = program.printed()
    assert program.printed(program.edited("Fuse")) == expected


UPLOADS = """
from numba import cuda
import numpy as np
@cuda.jit
def kernel(first, second, third):
    if first[0] > 1000:
        third[0] = first[0] + second[0]
first, second, third = np.ones(2), np.ones(2), np.ones(2)
def draw():
    a = cuda.to_device(first)  # pageable_copy
    b = cuda.to_device(second)  # pageable_copy
    c = cuda.to_device(third)  # pageable_copy
    kernel[1, 2](a, b, c)
while True:  # step
    draw()
"""


def test_a_functions_uploads_are_one_edit_but_for_one_that_a_kernel_may_write(tmp_path):
    text = edited(tmp_path, UPLOADS, "Make it once", "numba")
    assert "first_on_gpu = cuda.to_device(first)\nsecond_on_gpu = cuda.to_device(second)\n" in text
    assert "c = cuda.to_device(third)" in text


RESIDUAL = """
from numba import cuda
import cupy as cp, time
stream = {stream}
while error > 1:  # step
    kernel[1, 2, stream](grid)
    stream.synchronize()  # sync_in_loop
    {between}
    error = cp.abs(view).max().get()[()]  # readback_in_loop
    print(time.time())
"""


def test_a_wait_before_a_readback_is_dropped_though_the_step_has_a_stream_and_a_clock(tmp_path):
    assert "synchronize" not in edited(tmp_path, RESIDUAL.format(stream="cuda.stream()", between=""), "Drop", "numba")


@pytest.mark.parametrize(
    ("stream", "between"),
    [("cuda.external_stream(other)", ""), ("cp.cuda.Stream(True)", ""), ("cuda.stream()", "print(host[0])")],
)
def test_a_wait_that_a_readback_does_not_make_up_for_is_kept(tmp_path, stream, between):
    with pytest.raises(Refusal, match="keeps its work in order"):
        edited(tmp_path, RESIDUAL.format(stream=stream, between=between), "Drop", "numba")


def test_a_buffer_that_other_code_keeps_is_still_filled(tmp_path):
    source = """
    import numpy as np
    host = np.zeros(4)
    window = Window(host)
    while error > 1:  # step
        grid.copy_to_host(host)  # pageable_copy
        error = np.abs(host).max()
        window.draw()
    """
    with pytest.raises(Refusal, match=r"main\.py:3 needs the array"):
        edited(tmp_path, source, "Reduce the array", "numba")


def test_all_the_waits_of_a_step_go_in_one_edit(tmp_path):
    wait = "    kernel[1, 2](grid)\n    cuda.synchronize()  # sync_in_loop\n"
    source = f"from numba import cuda\nimport time\nfor _ in range(9):  # step\n{wait * 2}print(time.time())"
    text = edited(tmp_path, source, "Drop", "numba")
    assert text.count("synchronize") == 1 and "\ncuda.synchronize()  # once" in text


PLOTTED = """
from numba import cuda
import numpy as np, time
@cuda.jit
def kernel(old, new):
    new[cuda.grid(1)] = old[cuda.grid(1)] + 1
u, v, host = cuda.to_device(np.zeros(2)), cuda.to_device(np.zeros(2)), np.zeros(2)
for number in range(30):  # step
    {first}
    kernel[1, 2](u, v)
    u, v = v, u
    host = u.copy_to_host()  # pageable_copy
    {between}
    if number % 12 == 11:
        print(host)
        {rarely}
print(host)
"""


def plotting(folder, first="", between="", rarely=""):
    return Program(folder, PLOTTED.format(first=first, between=between, rarely=rarely), "numba")


def test_a_download_moves_to_the_steps_that_use_it_and_to_the_end(tmp_path):
    program = plotting(tmp_path)
    expected, sources = program.printed(), program.edited("Download")
    assert "\n    host =" not in sources.text("main.py") and program.printed(sources) == expected


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ({"between": "u, v = v, u"}, "may change u"),
        ({"between": "if number == 20:\n        kernel[1, 2](*pair)"}, "may change u"),
        ({"first": "if number == 20:\n        print(host)"}, "may need host"),
        ({"rarely": "host[0] = 0"}, "may need host"),
        ({"between": "if number == 20:\n        break"}, "may end a step"),
        ({"first": "began = time.time()"}, "reads a clock"),
    ],
)
def test_a_download_that_would_then_differ_stays(tmp_path, parts, reason):
    with pytest.raises(Refusal, match=reason):
        plotting(tmp_path, **parts).edited("Download")


@needs("jax")
def test_jax_takes_a_slice_with_one_compiled_call_also_past_the_end(tmp_path):
    source = """
    import jax.numpy as jnp
    data = jnp.arange(20.0).reshape(10, 2)
    for number in range(-6, 14):  # step
        print(data[number : number + 3], data[number // 2, :], data[:number], data[number::2])  # unexplained_time
    """
    program = Program(tmp_path, source, "jax", step_ns=1e6)
    expected, changed = program.printed(), program.edited("Pick the rows")
    assert "take(data, slice(number, number + 3)), take(data, number // 2)" in changed.text("main.py")
    assert program.printed(changed) == expected


ON_THE_HOST = """
from numba import cuda
import numpy as np
@cuda.jit
def kernel(old, new):
    new[cuda.grid(1)] = old[1 - cuda.grid(1)] + 1
u, v, frames = np.arange(2.0), np.zeros(2), []
first = u
for number in range(15):  # step
    kernel[1, 2](u, v)  # pageable_copy
    {exchange}
    if number % 12 == 11:
        {rarely}
print(u, v, first, frames)
"""


def on_the_host(folder, exchange="u, v = v, u", rarely="frames.append(u.copy())"):
    return Program(folder, ON_THE_HOST.format(exchange=exchange, rarely=rarely), "numba")


@pytest.mark.parametrize("exchange", ["u, v = v, u", "u[:] = v", "kernel.forall(2)(v, u)"])
def test_host_arrays_that_take_turns_stay_on_the_gpu_but_for_a_rare_look(tmp_path, exchange):
    program = on_the_host(tmp_path, exchange)
    expected, sources = program.printed(), program.edited("Keep the kernels'")
    assert "kernel[1, 2](u_on_gpu, v_on_gpu)" in sources.text("main.py")
    assert program.printed(sources) == expected


@pytest.mark.parametrize("rarely", ["v[0] = 0", "frames.append(u)", "reset(u)", "u = u * 2", "print(first)"])
def test_host_arrays_that_a_rare_branch_may_change_or_keep_stay_on_the_host(tmp_path, rarely):
    with pytest.raises(Refusal, match=r"main\.py:12 may"):
        on_the_host(tmp_path, rarely=rarely).edited("Keep the kernels'")


def test_a_step_that_is_timed_still_waits_for_its_kernel(tmp_path):
    program = on_the_host(tmp_path, exchange="import time; time.time()")
    assert "v_on_gpu)  # pageable_copy\n    cuda.synchronize()" in program.edited("Keep the kernels'").text("main.py")
