"""A forward pass that takes derivatives, with rare branches before its backward pass, as in solving an equation."""

import textwrap

import pytest
from support.needs import needs
from support.training import STEP, assert_the_same_results, training

pytestmark = needs("torch")

POINTS = """
def slope_of(y, x):
    return torch.autograd.grad(y, x, torch.ones_like(y), create_graph=True)[0]
def drawn():
    return torch.tensor([[random.random() for _ in range(4)] for _ in range(8)]).to(device)
points, edge = drawn().requires_grad_(), drawn()
schedule = lr_scheduler.MultiStepLR(optimizer, [20], 0.5)
"""
FORWARD = """
output = model(points)  # launch_bound
model.zero_grad()
slope = torch.autograd.grad(output, points, torch.ones_like(output), create_graph=True)[0]
bend = slope_of(slope[:, 0], points)
loss = (bend[:, 0] + slope.sum(1)).square().mean() + model(edge).square().mean()
"""
LOG = """
if number % 11 == 10:
    with torch.no_grad():
        error = float((output - points[:, :1]).norm())
    print(error, float(points.grad.sum()) if points.grad is not None else 0, file=open("log", "w"), flush=True)
    print(open("log").read())
"""
DRAW = """
if number % 9 == 8:
    points = drawn()
    points.requires_grad = True
    edge = drawn()
"""
UPDATE = "loss.backward()\noptimizer.step()\nschedule.step()\n"
SOLVING = FORWARD + LOG + DRAW + UPDATE
LATER = "model.temperature += epoch == 1"


def solver(folder, step=SOLVING, before="", **parts):
    return training(folder, step, before=POINTS + before, **parts)


IN_ONE_PAIR = {
    "branches before the backward pass": {},
    "branches after the update": {"step": FORWARD + UPDATE + LOG + DRAW},
    "new points in every step": {"step": "points = drawn().requires_grad_()" + FORWARD + UPDATE + LOG},
    "new points that a function makes ready": {
        "before": "ready = lambda: drawn().requires_grad_()",
        "step": "points = ready()" + FORWARD + UPDATE,
    },
    "a backward pass by a library": {
        "before": "finish = torch.Tensor.backward",
        "step": FORWARD + UPDATE.replace("loss.backward()", "finish(loss)") + DRAW,
    },
    "a loss in a function that is given the points": {
        "before": "def judged(points, edge):\n    print(end='')"
        + textwrap.indent(FORWARD + "return loss, output", "    "),
        "step": "loss, output = judged(points, edge)" + LOG + DRAW + UPDATE,
    },
    "a constant from the host": {
        "before": "def source(x):\n    return 2 * torch.ones(len(x))",
        "step": SOLVING.replace("loss = (", "term = source(points).to(device)\nloss = (term + "),
    },
    "points that a branch moves in place": {"step": SOLVING + "if number == 11:\n    points.data.mul_(0.5)"},
    "a further derivative that begins later": {
        "step": SOLVING.replace(
            LOG, "if epoch > 1:\n    loss = loss + torch.autograd.grad(bend.sum(), points, None, True, True)[0].mean()"
        )
    },
}


@pytest.mark.parametrize("parts", IN_ONE_PAIR.values(), ids=IN_ONE_PAIR)
def test_one_pair_of_graphs_serves_all_the_points(tmp_path, parts):
    program = solver(tmp_path, **parts)
    text = assert_the_same_results(program)
    assert text.count("@cuda_graph_with_backward") == 1 and "def step(points" in text, text
    assert program.replays >= 90


TRAPS = {
    "an input that comes from the points later": {
        "step": "edge = points * 2 if epoch > 1 else drawn().requires_grad_()\nprint(end='')"
        + SOLVING.replace("model(points)", "model(points + edge)")
    },
    "the points under a second name later": {
        "step": "edge = points if epoch > 1 else drawn().requires_grad_()\nprint(end='')"
        + SOLVING.replace("model(points)", "model(points + edge)")
    },
    "a hook on the points later": {"after_epoch": "points.register_hook(lambda gradient: gradient * 3)"},
    "a wait before the derivative": {"step": SOLVING.replace("slope =", "assert output.sum().item()\nslope =")},
    "a derivative by a result later": {
        "step": SOLVING.replace(LOG, "if epoch > 1:\n    loss = loss + slope_of(loss, slope).square().mean()")
    },
    "a gradient that is read before it is cleared": {
        "before": "model(edge).sum().backward()",
        "step": SOLVING.replace("model.zero", "last = model.layers[0].weight.grad.sum()\nmodel.zero")
        + "kept.append(last)",
    },
    "a gradient under another name that is zeroed in place": {
        "before": "model(edge).sum().backward()\nlast = model.layers[0].weight.grad",
        "step": SOLVING.replace("model.zero_grad()", "size = last.sum()\nmodel.zero_grad(False)") + "kept.append(size)",
    },
    "a hook that reads the gradients later": {
        "before": "def note(layer, *_):\n    print(layer.weight.grad is None and 1)",
        "after_epoch": "model.layers[0].register_forward_hook(note)",
    },
    "a backward pass in the model that begins later": {
        "forward": "self.temperature > 1 and self.layers(x.detach()).sum().backward(); x = x.sin().cos().tanh() * 2",
        "after_epoch": LATER,
        "step": SOLVING.replace(" + model(edge).square().mean()", ""),
    },
    "another model that is cleared": {
        "before": "net = nn.Linear(1, 1)",
        "step": SOLVING.replace("model.zero_grad()", "net = model\nnet.zero_grad()") + "net = nn.Linear(1, 1)",
    },
}


@pytest.mark.parametrize("parts", TRAPS.values(), ids=TRAPS)
def test_what_a_graph_of_the_derivatives_would_miss_still_happens(tmp_path, parts):
    program = solver(tmp_path, **parts)
    program.step_ns = 1e6  # so that a graph of the model alone is worth making
    assert_the_same_results(program)


REPLACED = {
    "by a branch": {},
    "and changed in place": {"step": STEP.replace("model(x)", "model(edge.mul_(0.9))") + DRAW + "kept.append(edge)"},
    "for a function that is given it": {
        "before": "def update(x):\n    print(end='')" + textwrap.indent(STEP, "    "),
        "step": "update(edge)" + DRAW,
    },
}


@pytest.mark.parametrize("parts", REPLACED.values(), ids=REPLACED)
def test_a_tensor_that_only_some_steps_replace_needs_no_new_graph(tmp_path, parts):
    step = parts.get("step", STEP.replace("model(x)", "model(edge)") + DRAW).replace("x[:, :1]", "1")
    program = solver(tmp_path, **parts | {"step": step})
    assert "@cuda_graph\n" in assert_the_same_results(program)
    assert program.replays >= 48


def test_a_tensor_that_a_called_function_replaces_later_is_read_anew(tmp_path):
    before = "def turn():\n    global edge\n    if SCALE > 1:\n        edge = -edge\n    return 1"
    step = STEP.replace("model(x)", "model(turn() * edge)").replace("x[:, :1]", "1") + DRAW
    assert_the_same_results(solver(tmp_path, step, before, after_epoch="SCALE += epoch == 1"))


def test_a_count_that_is_called_step_is_not_the_optimizers_method(tmp_path):
    program = training(tmp_path, STEP + "step += 1", before="step = 0")
    assert "            optimizer.step()\n" in assert_the_same_results(program)


def test_a_function_that_is_given_what_it_differentiates_gets_no_graph(tmp_path):
    step = SOLVING.replace("bend =", "print(random.random())\nbend =")
    text = assert_the_same_results(solver(tmp_path, step))
    assert "def slope_of(y, x):\n    return" in text, text
