"""Statements that become one kernel, and those that must not. With no GPU, `cupy.fuse` is emulated."""

import textwrap

import pytest
from support.editing import Program

from gapline.edits.evidence import FunctionFacts, Held
from gapline.edits.model import Refusal

START = "import cupy as cp\na, b, w, rate = cp.ones(4) * 0.5, cp.ones(4) * 3, cp.ones(4), 0.25\n"


def program(folder, step, before="", after="print(w.get().round(6))", **options):
    lines = [line if line.endswith(":") else f"{line}  # launch_bound" for line in step.splitlines()]
    loop = "for number in range(12):  # step\n" + textwrap.indent("\n".join(lines), "    ")
    return Program(folder, f"{START}{before}\n{loop}\n{after}\n", "cupy", **options)


def fused(made):
    try:
        return made.edited("Fuse").text("main.py")
    except Refusal:
        return made.source


SPY = """
import cupy
def spy(function, fuse=cupy.fuse):
    print('fused')
    return fuse()(function)
cupy.fuse = lambda: spy
"""


def runs_a_fused_kernel(made):
    """Of a program that has been patched."""
    main = made.folder / "main.py"
    main.write_text(SPY + main.read_text())
    return "fused" in made.printed().split()


FUSED = {
    "a mask and a number": ("wet = a > 0", "w = cp.where(wet, w * rate, b)", "compute_w(wet, w, rate, b)"),
    "an update where NumPy may stand in": ("xp = cp", "w += a * rate", "w = update_w(w, a, rate)"),
    "a variable that is bound again": (
        "",
        "e = cp.subtract(a, cp.dot(a, w))\ne = cp.where(b > 1, e, a)\nw = cp.sin(e)\nprint(e.get().round(6))",
        "e = compute_e(a, cp.dot(a, w), b)",
    ),
    "variables that nothing else reads": ("", "s = a * w\nt = s + b\nw = cp.sin(t) * s", "w = compute_w(a, w, b)"),
    "a variable that is built up": ("", "t = a * w\nt = t + b\nw = cp.sin(t)", "w = compute_w(a, w, b)"),
    "a function amid them": (
        "def slope(x):\n    return x * (x - 1)",
        "t = w + a\nw = cp.sin(slope(t))",
        "    t = w + a\n    return cp.sin(slope(t))\n",
    ),
    "a callback that runs before them all": (
        "hooks = [cp.sin]",
        "w = a + rate * cp.dot(a, hooks[0](w))",
        "compute_w(a, rate, cp.dot(a, hooks[0](w)))",
    ),
    "a function that only reads": (
        "def total(x):\n    return cp.dot(x, x.reshape(-1)).sum()",
        "t = a * w\nw = cp.sin(t + total(w))",
        "compute_w(a, w, total(w))",
    ),
    "an update of a row": (
        "grid = cp.ones((2, 4))",
        "for k in range(2):\n    grid[k] += a * rate\nw = cp.sin(grid[0])",
        "update_grid(grid[k], a, rate)",
    ),
    "an update": ("", "w += cp.dot(a, w) * 0.01", "update_w(w, cp.dot(a, w))"),
    "an update by itself": ("", "t = w * rate\nw += t", "update_w(w, rate)"),
    "an update of a slice": ("", "w[1:] += a[:-1] * rate", "update_w(w[1:], a[:-1], rate)"),
    "an update of a list's item": (
        "layers = [w, cp.ones(4)]",
        "steps = [cp.sin(a)]\nsteps.append(cp.sin(b))\nfor k in range(2):\n    layers[k] += steps[k] * rate",
        "update_layers(layers[k], steps[k], rate)",
    ),
    "an update of an attribute": (
        "class Model: pass\nmodel = Model()\nmodel.w = cp.ones(4)",
        "model.w += cp.dot(a, w) * rate\nw = cp.sin(model.w)",
        "update_w(model.w, cp.dot(a, w), rate)",
    ),
}


@pytest.mark.parametrize(("before", "step", "written"), FUSED.values(), ids=FUSED)
def test_fused_statements_give_the_same(tmp_path, before, step, written):
    made = program(tmp_path, step, before)
    expected, sources = made.printed(), made.edited("Fuse")
    assert written in sources.text("main.py")
    assert made.printed(sources) == expected
    assert runs_a_fused_kernel(made)


OTHER = """
import os
import numpy as np
other = 'OTHER' in os.environ
class Sparse:
    def __mul__(self, vector):
        return cp.dot(cp.ones((4, 4)), vector)
"""
OF_ANOTHER_KIND = {
    "a sparse matrix": ("m = Sparse() if other else a", "w = cp.sin(m * w + b)"),
    "a sparse matrix for a whole function": (
        "m = Sparse() if other else a\ndef relax(m, x):\n    return cp.sin(m * x + x)  # launch_bound",
        "w = relax(m, w)",
    ),
    "a number beside a mask": ("level = 0.1 if other else a", "w = (b > 1) * level + w"),
    "a number beside a mask, in a function": (
        "level = 0.1 if other else a\ndef wet(x, y):\n    return (x > 1) * y",
        "w = wet(b, level) + w",
    ),
    "a mask": ("weights = [a, b > 1][other]", "w = weights * 0.1 + w"),
    "a mask from a later step on": ("kinds = [a] * 10 + [b > 1] * 2", "m = kinds[number]\nw = m * 0.1 + w"),
    "NumPy's arrays": (
        "class Host(np.ndarray):\n    get = np.ndarray.copy\nif other:\n    a, b, w = np.ones((3, 4)).view(Host)",
        "w = a * w + b",
    ),
}


@pytest.mark.parametrize(("before", "step"), OF_ANOTHER_KIND.values(), ids=OF_ANOTHER_KIND)
def test_an_operand_of_another_kind_gives_the_same(tmp_path, before, step):
    made = program(tmp_path, step, OTHER + before)
    expected = made.printed(OTHER="1")
    assert made.printed(made.edited("Fuse"), OTHER="1") == expected
    assert runs_a_fused_kernel(made)


@pytest.mark.parametrize("total", ["total", "meter.total", "totals[0]"])
@pytest.mark.parametrize("zero", ["0", "np.sum(np.zeros(2))", "np.zeros(2)[0]"])
def test_a_sum_that_begins_anew_as_a_number_goes_on(tmp_path, total, zero):
    before = f"import numpy as np\nclass Meter: pass\nmeter, totals = Meter(), [cp.ones(4)]\n{total} = cp.ones(4)"
    step = f"{total} += a * b\nif number == 9:\n    {total} = {zero}"
    made = program(tmp_path, step, before, f"print({total}.get().tolist())")
    assert made.printed(made.edited("Fuse")) == "[3.0, 3.0, 3.0, 3.0]\n"
    assert runs_a_fused_kernel(made)


def test_a_fused_update_is_seen_under_the_arrays_other_names(tmp_path):
    made = program(tmp_path, "w += a * b", "same = w", "print(same.get().tolist())")
    assert made.printed(made.edited("Fuse")) == "[19.0, 19.0, 19.0, 19.0]\n"


STILL_NEEDED = {
    "in a rare branch": {"step": "t = a * w\nw = t + b\nif number == 999:\n    print(t)"},
    "after the loop": {"after": "print(t)"},
    "by the next step": {"before": "t = a", "step": "b = cp.sin(t)\nt = a * w\nw = t + b"},
    "by the next step, unless it binds it anew": {
        "step": "if number < 999:\n    t = a\nb = cp.sin(t)\nt = a * w\nw = t + b"
    },
    "by a function": {"before": "def late():\n    return t", "step": "t = a * w\nt = t + cp.sin(late())"},
    "by a lambda": {"before": "late = lambda: t", "step": "t = a * w\nt = t + cp.sin(late())"},
    "by another operand": {"step": "t = a * w\nw = t + t.sum()"},
    "by the rest of the statement": {"step": "t = a * w\nw = cp.dot(t + b, t)"},
    "by another file": {"after": "import plots"},
    "even where the rest does not run": {"step": "t = a * w\nw = t + b if number < 999 else w"},
    "before a call changes its operand": {
        "before": "def wall(x):\n    if number == 999:\n        x[0] = 0\n    return x",
        "step": "t = a * w\nw = cp.dot(wall(a), t + b)",
    },
    "before a kernel changes its operand": {
        "before": "def wall(x):\n    if number == 999:\n        kernel((1,), (4,), (x,))\n    return x",
        "step": "t = a * w\nw = t + wall(a)",
    },
    "before a function writes its result there": {
        "before": "def wall(x):\n    return cp.minimum(x, 1, x) if number == 999 else x",
        "step": "t = a * w\nw = t + wall(a)",
    },
    "before a filter writes its result there": {
        "before": "def smooth(x):\n    if number == 999:\n        from cupyx.scipy import ndimage\n"
        "        ndimage.uniform_filter(x, output=x)\n    return x",
        "step": "t = a * w\nw = t + smooth(a)",
    },
    "before a function changes it through a view": {
        "before": "def wall(x):\n    if number == 999:\n        edge = x[:1]\n        edge *= 0\n    return x",
        "step": "t = a * w\nw = t + wall(a)",
    },
    "before a callback": {"before": "hooks = [cp.sin]", "step": "t = a * w\nw = t + hooks[0](a)"},
    "when the input has run out": {
        "before": "inputs = [b] * 11",
        "step": "try:\n    t = a * w\n    t = t + inputs[number]\nexcept IndexError:\n    break",
        "after": "print(t)",
    },
}


@pytest.mark.parametrize("parts", STILL_NEEDED.values(), ids=STILL_NEEDED)
def test_a_value_that_is_still_needed_is_still_computed(tmp_path, parts):
    if "plots" in parts.get("after", ""):
        (tmp_path / "plots.py").write_text("from main import t\n")
    assert "t = a * w  #" in fused(program(tmp_path, **{"step": "t = a * w\nw = t + b"} | parts))


NOT_IN_PLACE = {
    "its neighbours": ("", "w[1:] += w[:-1] * rate"),
    "a view under another name": ("back = w[::-1]", "w += back * rate"),
    "a view from a later step on": ("", "w += a * rate\nif number == 999:\n    a = w[::-1]"),
    "a view in a list": ("views = [a]\nviews.append(w[::-1])", "w += views[0] * rate"),
    "a view from a function": ("def back():\n    return w[::-1]", "w += back() * a"),
    "a view that an object holds": ("class Box: pass\nbox = Box()\nbox.back = w[::-1]", "w += box.back * rate"),
    "a view of an attribute": (
        "class Box: pass\nbox = Box()\nbox.w = cp.ones(4)\na = box.w[::-1]",
        "box.w += a * rate",
    ),
    "a view that a caller passes": (
        "def push(x, y):\n    x += y * rate  # launch_bound",
        "push(w, a)\nif number == 999:\n    push(w[1:], w[:-1])",
    ),
    "indices under another option": (
        "grid = cp.ones((3, 4))\nsource = 1 if rate < 9 else cp.asarray([1, 2])",
        "grid[source] += a * rate",
    ),
    "a number that becomes an element of an attribute": (
        "class Box: pass\nbox = Box()\nbox.w = cp.ones(4)",
        "box.w -= cp.dot(a, a) * rate\nif number == 999:\n    rate = box.w[0]",
    ),
    "a copy that indices pick": ("rows = slice(2)", "w[rows] += a[:2] * rate"),
    "a target that would be picked twice": ("ends = [2] * 12", "w[: ends.pop()] += a[:2] * rate"),
}


@pytest.mark.parametrize(("before", "step"), NOT_IN_PLACE.values(), ids=NOT_IN_PLACE)
def test_an_update_that_one_kernel_would_get_wrong_stays(tmp_path, before, step):
    assert "update_" not in fused(program(tmp_path, step, before))


def test_a_sum_that_another_file_begins_anew_goes_on(tmp_path):
    (tmp_path / "meters.py").write_text("class Meter:\n    def reset(self):\n        self.total = 0\n")
    before = "from meters import Meter\nmeter = Meter()\nmeter.total = cp.ones(4)"
    step = "meter.total += cp.dot(a, a) * rate\nif number == 9:\n    meter.reset()"
    made = program(tmp_path, step, before, "print(float(meter.total))")
    sources = made.edited("Fuse")
    assert "update_total" in sources.text("main.py") and made.printed(sources) == "0.5\n"


@pytest.mark.parametrize(
    ("parameters", "after"),
    [("x, y", "model = {'activation': soft}"), ("x, y=b", "if rate > 9:\n    soft(a)")],
    ids=["a checkpoint may pickle it", "an array is a default"],
)
def test_a_function_that_a_fused_one_cannot_stand_for_is_fused_within(tmp_path, parameters, after):
    before = f"def soft({parameters}):\n    return x * y + 1  # launch_bound"
    text = fused(program(tmp_path, "w = soft(cp.dot(w, a), a)", before, after))
    assert ")\ndef soft" not in text and "return result_of_soft(x, y)" in text


@pytest.mark.parametrize(
    "value",
    [
        "(a > 0) * 0.1",
        "cp.where(a > 0, 0.1, 0.2)",
        "(pixels - 1) / 255",
        "pixels.T * rate * 2",
        "(pixels > 127.99) * a",
        "(pixels & 3) * a",
        "2 ** (a + b)",
        "wet(a) * 0.1",
        "cp.greater(a, 1) * 0.1 * 2",
        "a.any(axis=0) * 0.1 * 2",
        "a.astype(cp.uint8) * 0.1 * 2",
        "a * 0.1 * 2\nif number == 999:\n    a = cp.dot(a, a) > 0",
    ],
)
def test_what_a_fused_kernel_would_give_in_another_type_is_left(tmp_path, value):
    made = program(tmp_path, f"w = {value}", "def wet(x):\n    return x > 0", observed=False)
    held = {"a": Held("cupy", True), "x": Held("cupy", True), "pixels": Held("cupy", True, dtype="uint8")}
    facts = FunctionFacts(variables=held | {"rate": Held("float", True)})
    with pytest.raises(Refusal, match="not offered"):
        made.edited("Fuse", steps=4, functions={"main.py:0": facts, "main.py:3": facts})


def test_a_function_under_a_decorator_of_the_users_is_not_taken_for_a_fused_one(tmp_path):
    before = "def diffuse(steps):\n    return lambda f: lambda x: f(x)[::-steps]\n"
    before += "@diffuse(1)\ndef spread(x):\n    return x * x"
    assert "compute_w(spread(w), a, b)" in fused(program(tmp_path, "w = spread(w) * a + b", before))


def test_the_comments_of_fused_statements_stay(tmp_path):
    text = fused(program(tmp_path, "# The force:\nt = a * w\nw = t + b"))
    assert "    # The force:\n    # launch_bound\n    w = compute_w(a, w, b)" in text


def test_a_finding_on_the_head_of_a_branch_leaves_the_other_lines_to_be_fused(tmp_path):
    made = program(tmp_path, "if number:\n    w = a * w + b\nelif float(w.sum()) > 0:  \n    pass")
    assert "compute_w(a, w, b)" in fused(made)


def test_only_a_variable_that_keeps_an_earlier_value_is_not_compared(tmp_path):
    step = "t = cp.dot(a, w)\ns = a * t\nt = s + b\nw = cp.sin(t)\nw = w * a"
    assert program(tmp_path, step).edited("Fuse").retired == {"t"}
