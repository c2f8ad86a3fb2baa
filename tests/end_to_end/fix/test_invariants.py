"""What every step computes alike is computed once, and nothing that a later step or another run could change."""

import textwrap
from dataclasses import replace

import pytest
from support.editing import Program
from support.needs import needs

from gapline.edits.evidence import LineFacts
from gapline.edits.model import Refusal
from gapline.experiments.offers import from_libraries

STARTS = {
    "cupy": "import cupy as xp\n",
    "torch": "import torch as xp\nxp.set_default_device('cuda' if xp.cuda.is_available() else 'cpu')\n",
}
SOURCE = """\
def load():
    table = xp.ones(4)
    table[1:2] = 3
    return 4, table
{above}
def train(table, w, steps, rate=0.5):
{before}
    for number in range(steps):  # step
{step}
        if number == 999:
{rarely}
    return w
size, data = load()
start = xp.ones(size)
{outside}
print(float(train(data, start, 12).sum()))
"""
INDENTS = {"before": 4, "step": 8, "rarely": 12}
STEP = "scale = xp.sin(table)\nw += scale * number"


def program(folder, library="cupy", **parts):
    parts = {"above": "", "before": "", "step": STEP, "rarely": "pass", "outside": ""} | parts
    parts = {name: textwrap.indent(text, " " * INDENTS.get(name, 0)) for name, text in parts.items()}
    return Program(folder, STARTS[library] + SOURCE.format(**parts), library)


def computed_once(made, share=0.2, **overruled):
    """Each line with a sine was traced, and took that share of the step."""
    lines = [number for number, line in enumerate(made.source.splitlines(), 1) if "xp.sin" in line]
    traced = {f"main.py:{number}": LineFacts(launches=2, gpu_ns=share * made.step_ns) for number in lines}
    evidence = replace(made.evidence(**overruled), traced=traced)
    edits = [edit for edit in from_libraries(evidence) if edit.title.startswith("Compute it once")]
    return edits[0].apply(evidence.sources) if edits else None


MOVED = {
    "a statement": ({}, "    scale = xp.sin(table)\n    for"),
    "a part of one": ({"step": "w = w * 0.5 + xp.sin(table * rate)"}, "w = w * 0.5 + sin_table_rate\n"),
    "a value that is bound again": ({"step": "x = xp.sin(table)\nx = x * number\nw += x"}, "x = fixed_x\n"),
    "an array that a function only reads": (
        {"above": "def mean(x):\n    return float(x.sum()) / 4", "rarely": "print(mean(table))"},
        "    scale = xp.sin(table)\n    for",
    ),
}


@pytest.mark.parametrize("library", ["cupy", pytest.param("torch", marks=needs("torch"))])
@pytest.mark.parametrize(("parts", "written"), MOVED.values(), ids=MOVED)
def test_it_is_computed_before_the_loop(tmp_path, library, parts, written):
    made = program(tmp_path, library, **parts)
    expected, sources = made.printed(), computed_once(made)
    assert written in sources.text("main.py")
    assert made.printed(sources) == expected


STAYS = {
    "a store": {"rarely": "table[0] = 0"},
    "an update": {"rarely": "table *= 2"},
    "another array": {"rarely": "table = w"},
    "a store through a view": {"rarely": "table.reshape(2, 2)[0] = 0"},
    "a view from before": {"before": "row = table[:2]", "rarely": "row += 1"},
    "arrays that take turns": {"before": "old, new = w, table", "rarely": "old, new = new, old\nold[0] = 0"},
    "a view in a list": {"before": "rows = [w]\nrows.append(table[:2])", "rarely": "rows[1][0] = 0"},
    "lists that are joined": {"before": "rows = [table]\nmore = rows + rows", "rarely": "more[1].fill(0)"},
    "each of its rows": {"rarely": "for row in table:\n    row *= 2"},
    "a result written into it": {"rarely": "xp.add(w, w, table)"},
    "a result written there by keyword": {"rarely": "xp.add(w, w, out=table)"},
    "a function that is given it": {"above": "def clear(x):\n    x[0] = 0", "rarely": "clear(x=table)"},
    "a function that has it as a global": {"above": "def clear():\n    data[0] = 0", "rarely": "clear()"},
    "a callback": {"above": "def clear():\n    data[0] = 0\nhooks = [clear]", "rarely": "hooks[0]()"},
    "a method": {"above": "class Reset:\n    def run(self):\n        data[0] = 0", "rarely": "Reset().run()"},
    "a kernel": {"rarely": "kernel((1,), (4,), (table,))"},
    "an object that keeps it": {"above": "class Box: pass", "before": "Box.held = table", "rarely": "Box.held[0] = 0"},
    "a caller that passes it twice": {"outside": "if size > 9:\n    train(data, data[::-1], 9)"},
    "two names for one array": {"outside": "if size > 9:\n    data = start = xp.ones(4)"},
    "an array from other code": {"outside": "if size > 9:\n    data = inbox.get()"},
    "another file": {"rarely": "import resets"},
    "a number that changes late": {"rarely": "rate /= 2", "step": "w += xp.sin(table * rate)"},
    "a result that is changed": {"rarely": "scale *= 2"},
    "a result that is changed through a view": {"rarely": "part = scale[:2]\npart[0] = 0"},
    "a result that is kept": {"before": "log = []", "rarely": "log.append(scale)"},
    "a result that other code gets": {"rarely": "plot(scale)"},
    "a condition": {"step": "if steps:\n    w += xp.sin(table)"},
    "a context": {"above": "import contextlib", "step": "with contextlib.nullcontext():\n    w += xp.sin(table)"},
    "random numbers": {"step": "w += xp.sin(table + xp.random.rand(4))"},
    "no array for no steps": {"outside": "if size > 9:\n    train(None, start, 0)"},
    "an array only for some steps": {"before": "if steps:\n    own = xp.ones(4)", "step": "w += xp.sin(own)"},
    "a division by the steps": {"step": "w += xp.sin(table * (1 / steps))"},
    "no array under another option": {"outside": "if size > 9:\n    data = None"},
    "a step that may end early": {"step": "if rate > 9:\n    continue\nw += xp.sin(table)"},
    "an index into what may be empty": {"step": "w += xp.sin(table[0, ...])"},
}


@pytest.mark.parametrize("parts", STAYS.values(), ids=STAYS)
def test_it_stays_in_the_loop(tmp_path, parts):
    if "resets" in parts.get("rarely", ""):
        (tmp_path / "resets.py").write_text("from main import data\ndata[0] = 0\n")
    assert computed_once(program(tmp_path, **parts)) is None


def test_an_imported_number_that_changes_late_stays_in_the_loop(tmp_path):
    (tmp_path / "settings.py").write_text("dt = 0.1\n")
    parts = {"above": "from settings import dt", "before": "global dt", "step": "w += xp.sin(table * dt)"}
    assert computed_once(program(tmp_path, **parts))
    assert computed_once(program(tmp_path, **parts, rarely="dt /= 2")) is None


@pytest.mark.parametrize(
    ("first", "after"),
    [("if epoch and not number: show()", "pass"), ("if epoch == 2: break", "show()")],
    ids=["in a function", "after no steps"],
)
def test_what_the_last_epoch_left_in_a_variable_can_still_be_read(tmp_path, first, after):
    source = f"""
        import cupy as xp
        def show():
            print(float(scale.sum()))
        w = xp.ones(4)
        for epoch in range(3):
            table = xp.ones(4) * epoch
            for number in range(12):  # step
                {first}
                scale = xp.sin(table)
                w += scale
            {after}
        """
    made = Program(tmp_path, source, "cupy")
    expected = made.printed()
    assert made.printed(computed_once(made)) == expected


@needs("torch")
@pytest.mark.parametrize(
    "parts",
    [
        {"before": "own = xp.ones(4, requires_grad=True)", "step": "xp.sin(own).sum().backward()"},
        {"rarely": "table.data.mul_(2)"},
        {"rarely": "table.view(-1).zero_()"},
        {"rarely": "xp.nn.functional.relu(scale, True)"},
        {"before": "same = table.float().to(table.device)", "rarely": "same += 1"},
    ],
    ids=["a gradient", "its data", "a method in place", "a function in place", "a conversion that is none"],
)
def test_a_tensors_work_stays_in_the_loop(tmp_path, parts):
    assert computed_once(program(tmp_path, "torch", **parts)) is None


def test_a_small_share_of_the_step_is_not_worth_an_edit(tmp_path):
    assert computed_once(program(tmp_path), share=0.02) is None


def test_results_are_not_kept_on_a_full_gpu(tmp_path):
    with pytest.raises(Refusal, match="no memory"):
        computed_once(program(tmp_path), memory=0.6)
