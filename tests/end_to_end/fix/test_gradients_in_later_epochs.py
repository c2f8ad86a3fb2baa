"""Code that begins to read gradients, or to ask for them, only after the compared steps."""

import textwrap

import pytest
from support.needs import needs
from support.training import STEP, assert_the_same_results, training

pytestmark = needs("torch")

LATER = "model.temperature += epoch == 1"
CLEARED_AMID = """
output = model(x)  # launch_bound
{}
optimizer.zero_grad()
loss = (output - x[:, :1]).square().mean() + model(x * 2).square().mean()
assert loss.item() < 1e9
loss.backward()
optimizer.step()
"""
HELPERS = """
import torch
def size_of_gradients(model, output):
    if model.temperature > 1:
        return torch.nn.utils.clip_grad_norm_(model.parameters(), 1e9).tanh()
    return output.detach().sum() * 0
def penalise(model, x):
    if model.temperature > 1:
        model(x).sum().backward()
def regularised(model, x):
    if model.temperature > 1:
        penalise(model, x)
    return x.sum() * 0
"""
DRAW = "if number % 9 == 8:\n    edge = torch.randn(8, 4, device=device)\n"
EDGE = "edge = torch.randn(8, 4, device=device)\n"
ON_THE_EDGE = STEP.replace("model(x)", "model(edge)").replace("x[:, :1]", "1")
TRAPS = {
    "their norm, before they are cleared": {
        "step": CLEARED_AMID.format("output = output + helpers.size_of_gradients(model, output)")
    },
    "another file's backward pass, before they are cleared": {
        "step": CLEARED_AMID.format("output = output + helpers.regularised(model, x)")
    },
    "a second optimizer's step, before they are cleared": {
        "before": "shift = torch.zeros(1, device=device, requires_grad=True)\n"
        "optimizer.add_param_group({'params': [shift]})\nsecond = torch.optim.SGD([shift], 0.5)\n"
        "def shifted():\n    if model.temperature > 1:\n        second.step()\n    return shift",
        "step": CLEARED_AMID.format("output = output + shifted()"),
    },
    "an input whose gradient a function asks for": {
        "before": EDGE + "def watch(given):\n    given.requires_grad = model.temperature > 1",
        "step": ON_THE_EDGE + "if edge.requires_grad:\n    print(edge.grad.sum().item())\n" + DRAW + "watch(edge)",
    },
    "an input that the model changes": {
        "before": EDGE,
        "forward": "self.temperature > 1 and x.mul_(0.9).shape",
        "step": ON_THE_EDGE + "kept.append(edge.sum())\n" + DRAW,
    },
    "an input that changes under a second name": {
        "before": EDGE + "other = edge.clone()",
        "step": ON_THE_EDGE.replace("output =", "other.mul_(0.9)\noutput =") + DRAW + "if epoch > 1:\n    other = edge",
    },
    "a table that an occasional update fills": {
        "before": "last = {}\ndef update(x, last):"
        + textwrap.indent(STEP + "last['loss'] = loss.detach()\nprint(end='')\nlast['sum'] = x.sum()", "    "),
        "step": "if number % 2:\n    update(x, last)\n    kept += last.values()",
    },
}


@pytest.mark.parametrize("parts", TRAPS.values(), ids=TRAPS)
def test_the_results_stay_the_same(tmp_path, parts):
    (tmp_path / "helpers.py").write_text(HELPERS)
    before = "import helpers\n" + parts.get("before", "")
    assert_the_same_results(training(tmp_path, **parts | {"before": before, "after_epoch": LATER}))
