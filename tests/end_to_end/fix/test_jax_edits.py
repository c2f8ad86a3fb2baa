"""JAX's steps as one compiled call: each trap is handled over a whole run, or refused. They run on the CPU too."""

import re
import textwrap
from contextlib import suppress

import numpy as np
import pytest
from support.editing import Program
from support.needs import needs

from gapline.edits.model import Refusal

pytestmark = needs("jax")

TITLE = "Compile the step"
SOURCE = """
import argparse, functools, jax, numpy as np
import jax.numpy as jnp
options, draws = argparse.Namespace(scale=1.0, size=4), np.random.default_rng(0)
weights, key, rate, late, time, count = jnp.ones(4), jax.random.key(0), 0.1, False, 0.0, 4
def loss(weights, target):
    {inside}
    return ((weights - target) ** 2).sum()
{before}
for number in range(24):  # step
{step}  # launch_bound
    if number == 16:
        {later}
print(weights.tolist(), time)
"""
DESCEND = "slope = jax.grad(loss)(weights, 3.0)\nweights = weights - rate * slope"
HANDLED = {
    "a rate that changes later": ({"later": "rate /= 2"}, "weights = step(weights, rate)"),
    "a setting that changes later": (
        {"step": "weights = jnp.tanh(weights) * options.scale + 1", "later": "options.scale = 2.0"},
        "step(weights, options.scale)",
    ),
    "a shape that changes later": (
        {
            "step": "key, own = jax.random.split(key)\nweights += jax.random.normal(own, (count, 4)).sum(0)",
            "later": "count = 2",
        },
        "static_argnames",
    ),
    "a flag and an axis that JAX must know": (
        {
            "before": "axis = 0",
            "step": "weights = weights + jax.random.choice(key, jnp.eye(4), (3,), replace=late, axis=axis).sum()"
            "\nweights = jnp.sin(weights) + jax.random.choice(key, weights, (4,), replace=late)",
            "later": "late, axis = True, 1",
        },
        "static_argnames=['late', 'axis']",
    ),
    "a flag that becomes an array": (
        {"step": "weights = jnp.sin(weights) + late", "later": "late = weights.sum() > 0"},
        "@jax.jit",
    ),
    "an entry that a call of the host's replaces later": (
        {
            "before": "state = {'rate': jnp.ones(4), 'name': ''}\n"
            "def cool(given):\n    if late:\n        given['rate'] = given['rate'] / 2\n    return 1",
            "step": "weights = jnp.sin(weights) * cool(state)\nweights = jnp.cos(weights) + state['rate']",
            "later": "late = True",
        },
        "@jax.jit",
    ),
    "a time that stays Python's": (
        {"step": "weights = jnp.sin(weights) + time\ntime += 1e-9 + 1 / 3\nweights = weights * 2 + 1"},
        "\n    time += 1e-9",
    ),
    "two draws of the host's": (
        {"step": "weights = weights * draws.random() + draws.random()"},
        "step(weights, draws.random(), draws.random())",
    ),
    "batches from a generator": (
        {
            "before": "def stream():\n    while True:\n        yield draws.random(4)\nbatches = stream()",
            "step": "weights -= 0.1 * jax.grad(loss)(weights, next(batches))",
        },
        "step(weights, next(batches))",
    ),
    "a seed that grows": (
        {"step": "own = jax.random.key(number * 10**8)\nweights += jax.random.normal(own, (4,))"},
        "step(weights, own)",
    ),
    "a call of the host's that rebinds the key later": (
        {
            "before": "def batch():\n    global key\n    if late:\n        key = jax.random.key(9)\n    return 1",
            "step": "key, own = jax.random.split(key)\nweights += jax.random.normal(own, (4,)) * batch()",
            "later": "late = True",
        },
        "@jax.jit",
    ),
    "a result that is read later": ({"later": "print(slope.tolist())"}, "slope, weights = step("),
    "a dict whose order is read later": (
        {
            "step": DESCEND + "\nboth = {'z': weights * 2, 'a': slope}",
            "later": "print(*both.values())",
        },
        "\n    both = {",
    ),
    "attributes, in a method that also counts": (
        {
            "before": "class Model:\n    def fit(self):\n        self.count += 1\n"
            "        self.weights = jnp.tanh(self.weights) + self.count\n"
            "model = Model()\nmodel.weights, model.count = weights, 0",
            "step": "model.fit()\nweights = model.weights",
        },
        "self.weights = step(self.weights, self.count)",
    ),
    "a function that is called with other things later": (
        {
            "before": "def move(x):\n    x += 1\n    return x * 0.5",
            "step": "weights = move(weights)",
            "later": "time = move(1 + 1e-9)",
        },
        "\ndef move",
    ),
}


def program_of(folder, step=DESCEND, inside="", before="", later="pass"):
    source = SOURCE.format(step=textwrap.indent(step, "    "), inside=inside, before=before, later=later)
    return Program(folder, source, "jax")


def assert_the_same_results(program, sources):
    """All but Python's own last number may differ by rounding."""
    old, new = (list(map(float, re.findall(r"-?[\d.]+(?:e-?\d+)?", program.printed(each)))) for each in (None, sources))
    assert np.allclose(old, new, rtol=1e-4) and old[-1] == new[-1]


@pytest.mark.parametrize(("parts", "written"), HANDLED.values(), ids=HANDLED)
def test_a_whole_run_gives_the_same_results(tmp_path, parts, written):
    program = program_of(tmp_path, **parts)
    sources = program.edited(TITLE)
    assert written in sources.text("main.py"), sources.text("main.py")
    assert_the_same_results(program, sources)


def test_a_loop_that_each_epoch_calls_is_compiled_once(tmp_path):
    source = """
    import jax, jax.numpy as jnp
    def epoch(weights, squash, rate):
        for _ in range(12):  # step
            weights = squash(weights) * rate + 1  # launch_bound
        return weights
    weights = jnp.ones(4)
    for squash in (jnp.tanh, jnp.sin):
        weights = epoch(weights, squash, 0.5)
    print(weights.tolist(), 0)
    """
    program = Program(tmp_path, source, "jax")
    sources = program.edited(TITLE)
    assert "\ndef step(weights, squash, rate):" in sources.text("main.py")
    assert_the_same_results(program, sources)


@pytest.mark.parametrize("change", ["solver.rate = 2", "scale = 2"])
def test_what_changes_between_two_runs_of_the_loop_is_not_compiled_in(tmp_path, change):
    source = f"""
    import jax.numpy as jnp
    scale = 1
    class Solver:
        def __init__(self):
            self.u, self.rate = jnp.ones(4), 1
        def slope(self, u):
            return jnp.sin(u) * self.rate * scale
        def advance(self):
            self.u = self.u + self.slope(self.u) / 100  # launch_bound
    def run():
        for _ in range(12):  # step
            solver.advance()
    solver = Solver()
    run()
    {change}
    run()
    """
    with pytest.raises(Refusal, match="may change"):
        Program(tmp_path, source, "jax").edited(TITLE)


WARM = "def warm(x, {}):\n    {}\n    return x * jnp.minimum(1, tokens / 1e9) + 1\n"
GROWING = {
    "by an array's size": ("", "weights = weights + number * weights.size * 30_000_000 / 1e9"),
    "in a seed": ("", "weights += jax.random.normal(jax.random.key((7 + number * len(weights) * 10**8) % 9), (4,))"),
    "in a comprehension": ("", "weights = weights + sum([number * each / 1e9 for each in (1, 10**8)])"),
    "under another name": (WARM.format("done", "count = done + 1; tokens = count * 10**8"), "warm(weights, number)"),
    "under its own name": (WARM.format("tokens", "tokens = jnp.float32(tokens * 10**8)"), "warm(weights, number)"),
    "by a length": (WARM.format("done", "tokens = done * len(x) * 30_000_000"), "warm(weights, done=number)"),
    "by a sum": (WARM.format("done", "tokens = done + (2**31 - 20)"), "warm(weights, number)"),
    "by pow": (WARM.format("done", "tokens = pow(done, 7)"), "warm(weights, number)"),
    "only in a later epoch": (WARM.format("done", "tokens = done * 10**9"), "warm(weights, count // 2)"),
    "as a function's result": (
        "def after(done):\n    return done + 1\n" + WARM.format("done", "tokens = after(done) * 10**8"),
        "warm(weights, number)",
    ),
    "in a lambda": ("warm = lambda x, done: x + done * 10**8 / 1e9", "warm(weights, number)"),
    "as a default": ("", "jax.tree.map(lambda x, done=number: x + done * 10**8 / 1e9, weights)"),
    "in a function under another name": (
        WARM.format("done", "tokens = done * len(x) * 30_000_000") + "move = warm",
        "move(weights, number)",
    ),
    "in a dict": (WARM.format("state", "tokens = state['done'] * 10**8"), "warm(weights, {'done': number})"),
    "as NumPy's number": (WARM.format("done", "tokens = done * 10**8"), "warm(weights, np.int64(number))"),
    "before it is passed": (WARM.format("tokens", "pass"), "warm(weights, number * 10**8)"),
    "as a running sum": (WARM.format("tokens", "pass") + "seen = 0", "seen += 10**8\nweights = warm(weights, seen)"),
    "in the caller": (
        "def warm(x, tokens):\n    x = x + jnp.float32(tokens) / 1e9\n    return x",
        "warm(weights, number * 10**8)",
    ),
    "in a seed's variable": ("", "seed = number * 10**8\nweights += jax.random.normal(jax.random.key(seed), (4,))"),
}


@pytest.mark.parametrize(("before", "step"), GROWING.values(), ids=GROWING)
def test_a_whole_number_that_outgrows_32_bits_stays_pythons(tmp_path, before, step):
    step = step if re.search(r" \+?= ", step) else f"weights = {step}"
    program = program_of(tmp_path, f"{step}\nweights = jnp.sin(weights) + weights", before=before, later="count = 8")
    assert_the_same_results(program, program.edited(TITLE))


BOUNDED = {
    "in Adam's correction": ("def move(x, done):\n    return x * 2 * (1 - 0.9 ** (done + 1))", "move(weights, number)"),
    "in a schedule": ("def move(x, done):\n    return x + 0.5 * done * 3 + (done - 4) / 9", "move(weights, number)"),
    "beside a product of sizes": (
        "def move(x, done, heads):\n    return x[: heads * 2] * 2 + done * x.mean() * 2",
        "move(weights, number, 2)",
    ),
    "in a seed": ("", "weights + jax.random.normal(jax.random.fold_in(key, number), (4,))"),
    "in a method": (
        "class Model:\n    def move(self, x, done):\n        x = x * 2\n        return x + done\nmodel = Model()",
        "model.move(weights, number)",
    ),
    "beside a tree's arithmetic": (
        "def move(x, done):\n    return jax.tree.map(lambda each: each * each * 2 / (done + 1), x)",
        "move(weights, number)",
    ),
    "beside a batch that the host scales": (
        "def move(x, batch, done):\n    batch = batch * 2 - 1\n    return x + batch + done",
        "move(weights, draws.random(4) * 2, number)",
    ),
    "in a product with an array": ("", "number * 3 * jnp.sin(weights) * 2"),
    "in a slice of the host's": (
        "rows = np.ones(200)\ndef move(x, batch):\n    return x + batch * 2",
        "move(weights, rows[number * 4 : number * 4 + 4])",
    ),
}


@pytest.mark.parametrize(("before", "value"), BOUNDED.values(), ids=BOUNDED)
def test_a_count_that_cannot_outgrow_32_bits_is_passed_in(tmp_path, before, value):
    sources = program_of(tmp_path, f"weights = {value}", before=before).edited(TITLE)
    assert re.search(r"weights = step\(.*number", sources.text("main.py"))


LOADED = """
import jax, numpy as np, torch
import jax.numpy as jnp
class Table:
    def __init__(self, values):
        self.values, self.shape = np.asarray(values), tuple(values.shape)
    def __array__(self, dtype=None, copy=None):
        return self.values
def noise(key, rows):
    return jax.random.normal(key, (rows, 4))
def pull(weights, batch, how="mean"):
    return getattr(jnp, how)(jnp.asarray(batch), 0) - weights
def run(key):
    state = {{"weights": jnp.ones(4), "speed": jnp.zeros(4), "name": "first"}}
    same, pair = state, [jnp.ones(4), jnp.ones(4)]
    def peek():
        return float(state["weights"][0])
    for epoch in range(3):
        total, how = 0, "max" if epoch else "mean"
        for batch in torch.utils.data.DataLoader(torch.arange(180.0).reshape(45, 4) / 99, 4):  # step
            key, own = jax.random.split(key)  # launch_bound
{step}
            total += jnp.sin(state["weights"]).sum()
        print(total, state["weights"].tolist(), pair[0].tolist(), len(batch))
run(jax.random.key(0))
"""
MOVE = "state['weights'] = state[\"weights\"] * 0.9 + {}"
UPLOAD = "batch = jnp.array(batch.numpy())\n"
ONE_RUN = {
    "a tensor's name that is bound anew": UPLOAD + MOVE.format("batch.mean(0)"),
    "a tensor that is uploaded as it is": MOVE.format("jnp.asarray(batch).mean(0)"),
    "its shape": "moved = jax.random.normal(own, shape=(batch.shape[0], 4))\n"
    + UPLOAD
    + MOVE.format("(moved * batch).sum(0)"),
    "its length, in a function": MOVE.format("noise(own, len(batch)).sum(0) / batch.size(0)"),
    "text that changes later": UPLOAD + MOVE.format("pull(state['speed'], batch, how)"),
    "two entries": "state['speed'] -= state['weights'] / 99\n" + MOVE.format("state['speed']"),
    "a list's items": "pair[0], pair[1] = pair[1] / 2, pair[0] + 1\n" + MOVE.format("pair[0]"),
}
SEVERAL_RUNS = {
    "its length in a variable": "rows = batch.shape[0]\n" + MOVE.format("noise(own, rows).sum(0)"),
    "another library's array": "table = Table(batch)\ntable = jnp.asarray(table)\n" + MOVE.format("table.sum(0)"),
    "a tensor that a function uploads": MOVE.format("pull(state['speed'], batch * 2)"),
    "a dict with text": "both = {'x': batch.numpy(), 'path': 'a'}\n"
    + MOVE.format("(lambda given: jnp.sin(given['x']))(both).sum(0)"),
    "a number that becomes an array": "rows = own.size * 3\nmoved = jnp.ones(4) * float(rows)\nrows = jnp.sin(rows)\n"
    + MOVE.format("moved * rows"),
    "an entry that is read by a variable key": "name = 'weights'\n" + MOVE.format("1\npair[0] = jnp.sin(state[name])"),
    "an entry that is read under another name": MOVE.format("1\npair[0] = jnp.sin(same['weights'])"),
    "an entry that a method reads": MOVE.format("1\npair[0] = jnp.sin(same.get('weights'))"),
    "an entry that the host reads": MOVE.format("1\npair[0] = pair[1] * peek()"),
    "an item that is read from the end": "pair[1] = pair[0] / 2 + 1\n" + MOVE.format("pair[-1]"),
    "an item that is read with the rest": "pair[0] = pair[0] / 2 + 1\n" + MOVE.format("sum(pair)"),
    "a list that gets another name": "both = jax.tree.map(jnp.sin, pair), pair\npair[0] = pair[0] / 2 + 1\n"
    + MOVE.format("both[1][0]"),
}


@pytest.mark.parametrize("name", ONE_RUN | SEVERAL_RUNS)
def test_a_loaders_batches_and_a_dicts_entries_give_the_same_results_in_every_epoch(tmp_path, name):
    step = textwrap.indent((ONE_RUN | SEVERAL_RUNS)[name], " " * 12)
    program = Program(tmp_path, LOADED.format(step=step), "jax")
    sources = program.edited(TITLE)
    if name in ONE_RUN:
        assert re.search(r"# step\n.* = step\(.*\n +print", sources.text("main.py")), sources.text("main.py")
    assert_the_same_results(program, sources)


PATH = """
import jax.numpy as jnp
DEPTH, LIMIT = 2, jnp.ones(())
class Path:
    def __init__(self, method):
        self.method, self.order, self.mask, self.gain = method, 2, None, jnp.ones(())
    def at(self, x, rate):
        if self.method == "straight":
            return jnp.sin(x) * rate + self.order + DEPTH
        elif {test}:
            return jnp.cos(x) + rate
        raise NotImplementedError(self.method)
import os
path, x = Path(os.environ.get("METHOD", "straight")), jnp.ones(4)
for number in range(12):  # step
    x = path.at(x, number / 9)  # launch_bound
print(x.tolist(), 0)
"""


@pytest.mark.parametrize(
    "test",
    [
        'self.method in ["curved", "bent"]',
        "self.mask is None and not self.order > DEPTH",
        "x.ndim == 1 or x.shape[-1] == len(x) * 2",
    ],
)
def test_a_branch_that_a_trace_decides_alike_need_not_have_run(tmp_path, test):
    program = Program(tmp_path, PATH.format(test=test), "jax")
    sources = program.edited(TITLE)
    old, new = (re.findall(r"[\d.]+", program.printed(each, METHOD="curved")) for each in (None, sources))
    assert np.allclose(np.float32(old), np.float32(new))


@pytest.mark.parametrize(
    "test",
    [
        "rate > 0",
        "x[0] > 0",
        "self.gain > 0",
        "LIMIT > 0",
        'self.method == "bent" and x.max()',
        "isinstance(rate, float)",
    ],
)
def test_a_branch_that_did_not_run_and_may_need_a_traced_value_is_refused(tmp_path, test):
    with pytest.raises(Refusal, match="did not run"):
        Program(tmp_path, PATH.format(test=test), "jax").edited(TITLE)


ONE_CALL = "weights = weights - 0.1 * jax.grad(loss)(weights, 3.0)"
REFUSED = {
    "a global that changes later": ({"inside": "target = target * rate", "later": "rate = 0.2"}, "reads rate"),
    "a global that only a function binds": (
        {"inside": "target = target * heat", "before": "def cool(to):\n    global heat\n    heat = to\ncool(1)"},
        "reads heat",
    ),
    "a global of a lambda": (
        {"before": "own = lambda x, _: (x * rate).sum()", "later": "rate = 0.2"}
        | {"step": ONE_CALL.replace("loss", "own")},
        "reads rate",
    ),
    "settings that are handed on, and changed under another name": (
        {
            "before": "def move(x, given):\n    return x * given.scale\ndef cool(it):\n    it.scale /= 2",
            "step": "weights = move(weights, options)",
            "later": "cool(options)",
        },
        "may change scale",
    ),
    "a table that a function changes later": (
        {
            "before": "table = np.ones(4)\ndef cool(values):\n    values[:] = 0",
            "inside": "target = target * table",
            "later": "cool(table)",
        },
        "reads table",
    ),
    "a generator of the host's": ({"inside": "target = target + 1e-9 * draws.random()"}, "has a state"),
    "a branch that another option takes": (
        {"inside": "if late:\n        target = 0 if weights.max() > 9 else target"},
        "did not run",
    ),
    "a test that another option reaches": (
        {"inside": "if late and weights.max() > 9:\n        target = 0"},
        "needs a value",
    ),
    "a function that only another option calls": (
        {
            "before": "def clip(x):\n    return x / 2 if x.max() > 9 else x",
            "inside": "if late:\n        weights = clip(weights)",
        },
        "did not run",
    ),
    "a product of whole numbers that outgrows 32 bits": (
        {
            "before": "def move(x, done):\n    tokens = done * 10**8\n    return x * jnp.minimum(1, tokens / 1e9)",
            "step": "weights = move(weights, number)",
        },
        "32 bits",
    ),
    "a library's call for its effect": ({"before": "import gc", "inside": "gc.enable()"}, "has an effect"),
    "a library's object": (
        {"before": "import queue\nwaiting = queue.Queue()", "inside": "target = target + waiting.qsize()"},
        "has a state",
    ),
    "a print": ({"inside": "late and print(target)"}, "has an effect"),
}


@pytest.mark.parametrize(("parts", "reason"), REFUSED.values(), ids=REFUSED)
def test_a_call_that_a_trace_would_get_wrong_is_refused(tmp_path, parts, reason):
    with pytest.raises(Refusal, match=reason):
        program_of(tmp_path, **{"step": ONE_CALL} | parts).edited(TITLE)


def test_the_yardsticks_nudge_reaches_an_array_under_every_name(tmp_path):
    source = """
    import jax.numpy as jnp
    from gapline.capture.probe.results import nudge_all
    weights = jnp.array([0.3, 2.0])
    nudge_all([weights], 1e-3)
    print(0 < abs(float((weights * 2)[0]) - 0.6) - 1e-6 < 1e-3, weights[1], weights.dtype)
    """
    assert Program(tmp_path, source, "jax").printed() == "True 2.0 float32\n"


def test_a_step_that_is_one_compiled_call_is_left_alone(tmp_path):
    with pytest.raises(Refusal, match="not offered"):
        program_of(tmp_path, before="move = jax.jit(jnp.sin)", step="weights = move(weights)").edited(TITLE)


@pytest.mark.parametrize("is_reset", [True, False])
def test_only_a_sum_that_begins_anew_is_left_in_float32(tmp_path, is_reset):
    source = f"""
    total = 0.0
    for epoch in range(9):
        {"total = 0.0" * is_reset}
        for batch in batches:  # step
            total += float(loss(batch))  # readback_in_loop
        print(total)
    """
    program = Program(tmp_path, source, "jax", observed=False)
    if is_reset:
        assert "total += loss(batch).astype(float)" in program.edited("Read the value").text("main.py")
    else:
        with pytest.raises(Refusal, match="too few digits"):
            program.edited("Read the value")


@pytest.mark.parametrize("step", ["x = jnp.sin(x) * dt + 1", "x = move(x)"], ids=["in the step", "in a function"])
def test_an_imported_number_that_changes_late_is_not_frozen(tmp_path, step):
    (tmp_path / "settings.py").write_text("dt = 0.5\n")
    source = f"""
    import jax.numpy as jnp
    from settings import dt
    def move(x):
        return jnp.sin(x) * dt + 1
    x = jnp.ones(4)
    for number in range(30):  # step
        {step}  # launch_bound
        if number == 20:
            dt /= 2
    print(round(float(x.sum()), 3))
    """
    program = Program(tmp_path, source, "jax")
    expected = program.printed()
    with suppress(Refusal):
        assert program.printed(program.edited(TITLE)) == expected


SCHEDULER = """
class Scheduler:
    def __init__(self, target, name):
        self.target, self.name = target, name
    def on_epoch_end(self):
        {}
config, table = dict(scale=1.0), np.ones(4)
scheduler = Scheduler({}, "scale")
"""


def scheduled(given, change, read):
    before = SCHEDULER.format(change, given)
    return {"before": before, "inside": f"target = target * {read}", "later": "scheduler.on_epoch_end()"}


def in_another_mode(work, given="number"):
    return {
        "before": "import math\nhow, rates = 'plain', [0.5] * 99\ndef move(x, how, given):\n    if how == 'other':\n"
        f"        {work}\n    return jnp.sin(x) + given",
        "step": f"weights = move(weights, how, {given})",
        "later": "how = 'other'",
    }


LATE_CHANGES = {
    "a scheduler that sets an attribute by name": scheduled(
        "options", "setattr(self.target, self.name, 2.0)", "options.scale"
    ),
    "a scheduler that sets an entry by name": scheduled("config", "self.target[self.name] = 2.0", "config['scale']"),
    "a scheduler that updates a dict": scheduled("config", "self.target.update(scale=2.0)", "config['scale']"),
    "a scheduler that scales a table": scheduled("table", "self.target *= 2", "table"),
    "a scheduler that is a dataclass": {
        "before": "import dataclasses\n@dataclasses.dataclass\nclass Decay:\n    of: dict\n    def step(self):\n"
        "        self.of.update(scale=2.0)\nconfig = dict(scale=1.0)\ndecay = Decay(config)",
        "inside": "target = target * config['scale']",
        "later": "decay.step()",
    },
    "settings that a function overrides": {
        "before": "def override(given, **new):\n    vars(given).update(new)\n"
        "def cool(it):\n    override(it, scale=2.0)",
        "inside": "target = target * options.scale",
        "later": "cool(options)",
    },
    "imported settings": {
        "before": "from settings import config",
        "inside": "target = target * config['scale']",
        "later": "config.update(scale=2.0)",
    },
    "settings that their own file loads anew": {
        "before": "import settings",
        "inside": "target = target * settings.config['scale']",
        "later": "settings.load({'scale': 2.0})",
    },
    "a schedule of Python's in another mode": in_another_mode("x = x * math.cos(given / 9)"),
    "a loop in another mode": in_another_mode("for _ in range(given):\n            x = jnp.cos(x)"),
    "a size in another mode": in_another_mode("x = x + jnp.ones(given).sum()"),
    "a slice in another mode": in_another_mode("x = x + x[: given % 4].sum()"),
    "a list's item in another mode": in_another_mode("x = x * rates[given]"),
    "a mask in another mode": in_another_mode("x = x + x[x > 0].sum()"),
    "a named mask in another mode": in_another_mode("kept = x > 0\n        x = x + x[kept].sum()"),
    "a search in another mode": in_another_mode("x = x + jnp.unique(x).sum()"),
    "a filter in another mode": in_another_mode("x = x + sum([each for each in x if each > 0])"),
    "the other side of a choice": {
        "before": "how = 'plain'\ndef move(x, how):\n    return x / float(x.max()) if how == 'other' else jnp.sin(x)",
        "step": "weights = move(weights, how)",
        "later": "how = 'other'",
    },
    "None that becomes text": {
        "before": "how = None\ndef move(x, how):\n    return jnp.cos(x) if how == 'other' else jnp.sin(x)",
        "step": "weights = move(weights, how)",
        "later": "how = 'other'",
    },
    "None that becomes an axis": {
        "before": "axis = None",
        "step": "weights = jnp.sin(weights) + jnp.outer(weights, weights).mean(axis=axis)",
        "later": "axis = 0",
    },
    "an object that gets a second name": {
        "before": "online, target = (argparse.Namespace(weights=weights) for _ in 'ab')",
        "step": "online.weights = jnp.sin(online.weights) + number\nweights = weights * 0.9 + target.weights",
        "later": "target = online",
    },
    "a dict that gets a second name": {
        "before": "online, target = dict(w=weights), dict(w=weights)",
        "step": "online['w'] = jnp.sin(weights)\ntarget['w'] = target['w'] / 2\nweights = weights + online['w']",
        "later": "target = online",
    },
    "a dict that is stored to under both its names": {
        "before": "online, target = dict(w=weights), dict(w=weights)",
        "step": "online['w'] = jnp.sin(weights)\ntarget['w'] = weights / 2\nweights = weights + online['w']",
        "later": "target = online",
    },
    "a tree that gets a note": {
        "before": "tree = {'w': weights}\ndef move(x, tree):\n    return jnp.sin(x) + tree['w']",
        "step": "weights = move(weights, tree)",
        "later": "tree['saved_as'] = 'best.npz'",
    },
}


@pytest.mark.parametrize("parts", LATE_CHANGES.values(), ids=LATE_CHANGES)
def test_what_changes_after_the_compared_steps_is_followed_or_refused(tmp_path, capsys, parts):
    (tmp_path / "settings.py").write_text("config = {'scale': 1.0}\ndef load(new):\n    config.update(new)\n")
    program = program_of(tmp_path, **{"step": ONE_CALL} | parts)
    with suppress(Refusal):
        assert_the_same_results(program, program.edited(TITLE))
    assert "Traceback" not in capsys.readouterr().err  # an edit that fails is not offered either


def test_another_mode_that_needs_only_shapes_need_not_have_run(tmp_path):
    work = "rows, = x.shape\n        half = rows // 2\n"
    work += "        x = jnp.tile(x[:half], 2) / math.sqrt(rows) + jnp.ones(rows)"
    program = program_of(tmp_path, **in_another_mode(work))
    assert_the_same_results(program, program.edited(TITLE))


def test_an_imported_function_whose_other_mode_takes_the_same_size_is_compiled_with_the_step(tmp_path):
    drawing = """
    import jax
    def draw(key, rows, how):
        if how == 'flat':
            return jax.random.uniform(key, (rows,))
        return jax.random.normal(key, (rows,))
    """
    (tmp_path / "drawing.py").write_text(textwrap.dedent(drawing))
    step = "key, own = jax.random.split(key)\nweights = jnp.sin(weights) + draw(own, len(weights), how)"
    program = program_of(tmp_path, before="from drawing import draw\nhow = ''", step=step, later="how = 'flat'")
    edited = program.edited(TITLE)
    assert "key, weights = step(key, weights, how)" in edited.text("main.py"), edited.text("main.py")
    assert_the_same_results(program, edited)


MOVING_LATER = {
    "a window": {"step": "start = max(0, number - 12)\nweights = jnp.sin(weights) + rows[start : start + 4]"},
    "a cursor": {"step": "weights = jnp.sin(weights) + rows[count : count + 4]\nif late:\n    count += 1"},
    "a flag": {"step": "weights = jnp.sin(weights) + late\nif number > 12:\n    late = 1 / number"},
}


@pytest.mark.parametrize("parts", MOVING_LATER.values(), ids=MOVING_LATER)
def test_a_number_that_begins_to_move_later_is_not_compiled_for(tmp_path, capsys, parts):
    program = program_of(tmp_path, before="rows = jnp.arange(99.0)", **parts)
    with suppress(Refusal):
        assert "static_argnames" not in program.edited(TITLE).text("main.py")
    assert "Traceback" not in capsys.readouterr().err


GROUPS = "first = {'lr': 0.5}\ngroups = [{'lr': 0.5}, dict(lr=0.25)]\n"
EACH_GROUP = "for group in groups:\n        target = target * group['lr']"
OPTIMISER = """
class Optimiser:
    def __init__(self, *groups):
        self.groups = []
        self.groups.extend(groups)
    def rates(self):
        return [each['lr'] for each in self.groups]
    def last(self):
        return self.groups[-1]
optimiser = Optimiser(first)
"""
DECAY = """
class Decay:
    def __init__(self, all):
        self.all = all
    def step(self):
        self.all[0]['lr'] /= 2
"""
HEIR = "class Own(Decay):\n    def __init__(self, factor, given):\n        {}\ndecay = Own(2, groups)"
CHANGED_WITHIN = {
    "in a loop": ("", EACH_GROUP, "for each in groups: each['lr'] *= 0.5"),
    "by a method": ("", "target = target * groups[0]['lr']", "for each in groups: each.update(lr=2.0)"),
    "by an operator": ("", "target = target * groups[0]['lr']", "for each in groups: each |= {'lr': 2.0}"),
    "beside a count": ("", EACH_GROUP, "for at, each in enumerate(groups): each['lr'] = at + 1"),
    "in a comprehension": ("", EACH_GROUP, "[each.update(lr=2.0) for each in groups]"),
    "after unpacking": ("", EACH_GROUP, "one, _ = groups; one['lr'] = 2.0"),
    "in a function": ("def cool(all):\n    for each in all:\n        each['lr'] /= 2", EACH_GROUP, "cool(groups)"),
    "under the item's own name": ("groups = [first]", EACH_GROUP, "first['lr'] = 2.0"),
    "through another list": ("both = {'all': groups}", EACH_GROUP, "both['all'][0]['lr'] = 2.0"),
    "through a copy": ("", EACH_GROUP, "list(groups)[0]['lr'] = 2.0"),
    "in a dict of dicts": (
        "named = {'a': {'lr': 0.5}}",
        "target = target * named['a'].get('lr')",
        "for each in named.values(): each['lr'] = 2.0",
    ),
    "in an object's list": (OPTIMISER, "target = target * optimiser.rates()[0]", "first['lr'] = 2.0"),
    "in a method's result": (OPTIMISER, "target = target * optimiser.rates()[0]", "optimiser.last()['lr'] = 2.0"),
    "in a list of objects": (
        "groups = [argparse.Namespace(lr=0.5)]",
        EACH_GROUP.replace("['lr']", ".lr"),
        "for each in groups: each.lr /= 2",
    ),
    "in its own file": ("from tuning import groups, cool", EACH_GROUP, "cool()"),
    "under a function's other name": ("from tuning import groups, cool, cool as chill\ncool()", EACH_GROUP, "chill()"),
    "in a generator": (
        "def cooling():\n    for each in groups:\n        each['lr'] /= 2\n        yield\nstages = cooling()",
        EACH_GROUP,
        "next(stages)",
    ),
    "in a generator expression": ("stages = (each.update(lr=2.0) for each in groups)", EACH_GROUP, "next(stages)"),
    "in a constructor": (
        "class Stage:\n    def __init__(self, all):\n        all[0]['lr'] /= 2\nclass Last(Stage): pass",
        EACH_GROUP,
        "Last(groups)",
    ),
    "by an heir": (DECAY + "class Own(Decay): pass\ndecay = Own(groups)", EACH_GROUP, "decay.step()"),
    "by an heir that calls super": (DECAY + HEIR.format("super().__init__(given)"), EACH_GROUP, "decay.step()"),
    "by an heir that names its base": (DECAY + HEIR.format("Decay.__init__(self, given)"), EACH_GROUP, "decay.step()"),
    "in a callback that only its heir names": (
        DECAY + HEIR.format("super().__init__(given)\n    def step(self):\n        super().step()"),
        EACH_GROUP,
        "getattr(decay, 'step')()",
    ),
    "by an object that a class method makes": (
        DECAY + "    @classmethod\n    def of(cls, all):\n        return cls(all)\ndecay = Decay.of(groups)",
        EACH_GROUP,
        "decay.step()",
    ),
    "by loading an object's state": (
        "class Rate:\n    value = 0.5\n    def load(self, state):\n        self.__dict__.update(state)\nheat = Rate()",
        "target = target * heat.value",
        "heat.load({'value': 2.0})",
    ),
    "in an object's dict": (
        "def cool(given):\n    entries = vars(given)\n    entries.update(scale=2.0)",
        "target = target * options.scale",
        "cool(options)",
    ),
    "by calling an object": (
        "class Cooling:\n    def __call__(self, all):\n        all[0]['lr'] /= 2\n"
        "class Own(Cooling): pass\ncool = Own()",
        EACH_GROUP,
        "cool(groups)",
    ),
    "through partial": (
        "def cool(all):\n    all[0]['lr'] /= 2\nhook = functools.partial(cool, groups)",
        EACH_GROUP,
        "hook()",
    ),
    "through a view": (
        "table = np.ones((2, 2))\ndef cool(values):\n    flat = values.reshape(-1)\n    flat[0] = 2",
        "target = target * table.sum()",
        "cool(table)",
    ),
}


@pytest.mark.parametrize(("before", "inside", "later"), CHANGED_WITHIN.values(), ids=CHANGED_WITHIN)
def test_a_setting_that_changes_within_a_container_is_not_frozen(tmp_path, before, inside, later):
    tuning = "groups = [{'lr': 0.5}]\ndef cool():\n    for each in groups:\n        each['lr'] /= 2\n"
    (tmp_path / "tuning.py").write_text(tuning)
    before = before if "import" in before else GROUPS + before
    with pytest.raises(Refusal, match="may change"):
        program_of(tmp_path, ONE_CALL, inside, before, later).edited(TITLE)


def test_a_setting_that_the_step_itself_reads_from_a_list_of_dicts_is_passed_in(tmp_path):
    step = "weights = jnp.sin(weights) * groups[0]['lr'] + 1"
    program = program_of(tmp_path, step, before=GROUPS, later="for each in groups: each.update(lr=2.0)")
    sources = program.edited(TITLE)
    assert "step(weights, groups[0]['lr'])" in sources.text("main.py")
    assert_the_same_results(program, sources)


def test_a_list_of_dicts_that_is_only_set_up_and_read_is_compiled_in(tmp_path):
    before = GROUPS + OPTIMISER + "log = {'first': first, 'notes': []}"
    later = "log['notes'].append(first['lr']); log['end'] = dict(first)"
    program = program_of(tmp_path, ONE_CALL, "target = target * optimiser.rates()[0]", before, later)
    assert_the_same_results(program, program.edited(TITLE))


APART = {
    "keywords": ("def log(**given):\n    given.pop('lr')", "first['lr']", "log(**first)"),
    "before the steps": ("def fill(given):\n    given.setdefault('decay', 0)\nfill(first)", "first['lr']", "pass"),
    "another array of the same function's": ("table, seen = np.ones(4), np.ones(24)", "table", "seen[0] = 2"),
    "another object of the same class": (OPTIMISER, "optimiser.rates()[0]", "Optimiser({'lr': 1})"),
}


@pytest.mark.parametrize(("before", "read", "later"), APART.values(), ids=APART)
def test_a_change_of_something_else_leaves_a_setting_constant(tmp_path, before, read, later):
    program = program_of(tmp_path, ONE_CALL, f"target = target * {read}", GROUPS + before, later)
    assert_the_same_results(program, program.edited(TITLE))


SET_UP_IN_MAIN = """
import argparse, jax.numpy as jnp
def parse(seed):
    setattr(defaults, 'scale', 0.5 + seed)
def move(x):
    return jnp.sin(x) * options.scale + 1
def epoch(x):
    for _ in range(12):  # step
        x = move(x) * 2  # launch_bound
    return x
def main(seed=0):
    parse(seed)
    x = jnp.ones(4)
    for _ in range(2):
        x = epoch(x)
    print(x.tolist(), 0)
options = argparse.Namespace()
holder = [options]
defaults, = holder
{}
"""


@pytest.mark.parametrize(
    "start", ["main()", "app = argparse.Namespace(run=lambda it: it())\napp.run(main)"], ids=["as is", "absl"]
)
def test_settings_that_main_sets_up_are_compiled_in(tmp_path, start):
    program = Program(tmp_path, SET_UP_IN_MAIN.format(start), "jax")
    assert_the_same_results(program, program.edited(TITLE))


@pytest.mark.parametrize(
    "start", ["main(0)\nmain(1)", "for seed in range(2):\n    main(seed)", "list(map(main, [0, 1]))"]
)
def test_settings_that_each_run_of_main_sets_anew_are_not_compiled_in(tmp_path, start):
    program = Program(tmp_path, SET_UP_IN_MAIN.format(start), "jax")
    with suppress(Refusal):
        assert_the_same_results(program, program.edited(TITLE))


TREES = """
tree, layers, rates = {'w': weights, 'more': {}}, [weights], {'lr': 0.5}
def move(x, tree, layers, rates):
    return jnp.sin(x) * sum(rates.values()) + tree['w'] + layers[0]
def note(given, text):
    given['note'] = text
def layer():
    return {'w': jnp.ones(4)}
"""
WITH_TREES = "weights = move(weights, tree, layers, rates)"


@pytest.mark.parametrize(
    "later",
    [
        "tree.update(name='best')",
        "tree.update({'name': options.__class__.__name__})",
        "tree.setdefault('name', 'best')",
        "tree |= {'name': 'best'}",
        "tree = {**tree, 'name': 'best'}",
        "tree = dict(tree, name='best')",
        "tree['more'].update(name='best')",
        "tree['name'] = f'{weights.sum()}'",
        "same = tree; same['name'] = 'best'",
        "note(tree, 'best')",
        "layers.append('best')",
        "layers += ['best']",
        "rates.update(name='best')",
        "pass\n    if number == 20: tree.update(name='best')",
    ],
)
def test_a_tree_that_may_get_text_is_not_passed_in(tmp_path, later):
    with pytest.raises(Refusal, match="cannot take"):
        program_of(tmp_path, WITH_TREES, before=TREES, later=later).edited(TITLE)


def test_a_tree_that_another_option_gives_text_is_not_passed_in(tmp_path):
    with pytest.raises(Refusal, match="cannot take"):
        program_of(tmp_path, WITH_TREES, before=TREES + "if late:\n    tree.update(name='best')").edited(TITLE)


def test_trees_and_settings_that_functions_build_are_compiled(tmp_path):
    source = """
    import jax, jax.numpy as jnp, numpy as np
    def settings(**overrides):
        config = {'groups': [{'lr': 0.1}]}
        config.update(overrides)
        return config
    def build(sizes):
        layers = []
        for size in sizes:
            layers.append({'w': np.append(np.ones(size - 1), 2) * jnp.ones(size)})
        return layers
    def loss(layers):
        return sum(jnp.sin(each['w']).sum() for each in layers) * np.ones(())
    def train(layers):
        notes = []
        for number in range(24):  # step
            slope = jax.grad(loss)(layers)  # launch_bound
            layers = jax.tree.map(descend, layers, slope)
            if number == 16:
                notes.append('late')
        return layers, notes
    def descend(x, slope):
        return x - config['groups'][0]['lr'] * slope
    config = settings(name='first')
    layers, notes = train(build([2, 3]))
    notes.append('done')
    print(layers[0]['w'].tolist(), 0)
    """
    program = Program(tmp_path, source, "jax")
    sources = program.edited(TITLE)
    assert "layers = step(layers)" in sources.text("main.py")
    assert_the_same_results(program, sources)


@pytest.mark.parametrize(
    "later",
    [
        "tree.update(w=weights * 2, steps=3)",
        "layers.insert(0, jnp.zeros(4)); layers.append(layer())",
        "saved = {'tree': tree}; saved['name'] = 'best'",
        "saved = dict(tree); saved.update(name='best')",
    ],
)
def test_a_tree_that_gets_only_arrays_and_numbers_is_passed_in(tmp_path, later):
    program = program_of(tmp_path, WITH_TREES, before=TREES, later=later)
    sources = program.edited(TITLE)
    assert "step(weights, tree, layers" in sources.text("main.py")
    assert_the_same_results(program, sources)


def with_ids(folder, work, given="ids", dtype="int64"):
    before = f"ids = strides = np.arange(4, dtype='{dtype}')\ndef move(x, given):\n    {work}"
    later = "ids = ids + 2 * 10**9" if dtype == "int64" else "pass"
    return program_of(folder, f"weights = move(jnp.sin(weights), {given})", before=before, later=later)


IN_NUMPY = {
    "a product": ("return x + given * 3 % 7", "ids"),
    "a sum": ("return x + given.sum() / 1e9", "ids"),
    "a quotient under the same name": ("given = given / 1e9\n    return x + given", "ids * 2"),
    "a conversion": ("return x + given.astype('float32') / 1e9", "ids * 2"),
    "an upload as fractions": ("return x + jnp.asarray(given, jnp.float32) / 1e9", "ids * 2"),
    "a comparison": ("return x + (given > 5)", "ids * 2"),
    "a part": ("part = given.reshape(2, 2)[0]\n    return x + (part[0] + part[1]) / 1e9", "ids"),
    "an entry of a batch": ("return x + given['ids'] * 3 % 7", "{'ids': ids}"),
    "a constant and a count": ("return x + given * strides % 7", "number"),
}


@pytest.mark.parametrize(("work", "given"), IN_NUMPY.values(), ids=IN_NUMPY)
def test_what_numpy_computes_with_64_bits_is_not_traced(tmp_path, work, given):
    program = with_ids(tmp_path, work, given)
    with suppress(Refusal):
        sources = program.edited(TITLE)
        assert not re.search(r"def step\(.*\n.*move\(", sources.text("main.py"))
        assert_the_same_results(program, sources)


@pytest.mark.parametrize(
    ("work", "dtype"),
    [
        ("return x + jax.nn.one_hot(given[:2], 4).sum(0) / given.shape[0] * (given.size - 1)", "int64"),
        ("return x[given.reshape(-1)] + jnp.sin(jnp.asarray(given) * 2) * (given != 0)", "int64"),
        ("return x + jnp.asarray(given, dtype=jnp.int32)", "int64"),
        ("given = given / 255\n    return x + given", "uint8"),
    ],
    ids=["labels", "indices", "an upload as int32", "pixels"],
)
def test_whole_numbers_that_numpy_does_not_compute_on_with_64_bits_are_passed_in(tmp_path, work, dtype):
    program = with_ids(tmp_path, work, dtype=dtype)
    sources = program.edited(TITLE)
    assert "weights = step(weights, ids)" in sources.text("main.py")
    assert_the_same_results(program, sources)


def test_a_batchs_pixels_are_scaled_within_the_compiled_step(tmp_path):
    program = with_ids(tmp_path, "return x + given['image'] / 255", "{'image': ids}", "uint8")
    sources = program.edited(TITLE)
    assert re.search(r"def step\(.*\n.*move\(", sources.text("main.py"))
    assert_the_same_results(program, sources)
