"""The edit that makes a step one CUDA graph: each trap is handled, over whole epochs, or refused."""

import textwrap
from dataclasses import replace

import msgspec
import pytest
from support.editing import Program
from support.forked import in_a_fork, observe
from support.needs import needs
from support.training import SCRIPTED, STEP, TITLE, WAITING, assert_the_same_results, numbers, training

from gapline.edits.evidence import Evidence, Lead, Observed
from gapline.edits.model import Refusal
from gapline.edits.sources import SourceLine, Sources
from gapline.libraries.torch.edits import graph

pytestmark = needs("torch")

HANDLED = {
    "a last batch of another size": {},
    "a rate that changes with the epoch": {
        "optimizer": "torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)",
        "before": "schedule = lr_scheduler.StepLR(optimizer, 2, 0.1)",
        "after_epoch": "schedule.step()",
    },
    "a rate that changes in every step": {
        "before": "schedule = lr_scheduler.ExponentialLR(optimizer, 0.9)",
        "step": STEP + "schedule.step()",
    },
    "a momentum that changes in every step": {
        "before": "schedule = lr_scheduler.OneCycleLR(optimizer, 0.1, 60)",
        "step": STEP + "schedule.step()",
    },
    "a temperature that changes later": {"after_epoch": "model.temperature += epoch == 1"},
    "a global that changes later": {"after_epoch": "SCALE += epoch == 1"},
    "a setting behind __getattr__ that changes later": {
        "forward": "x = x * settings.scale",
        "before": "class Settings:\n    def __getattr__(self, name):\n        return self.values[name]\n"
        "settings = Settings()\nsettings.values = {'scale': 1.0}",
        "after_epoch": "settings.values['scale'] += epoch == 1",
    },
    "a large table on the host that changes later": {
        "forward": "x = x * float(table[7])",
        "before": "table = __import__('numpy').ones(10_000)",
        "after_epoch": "table[7] += epoch == 1",
    },
    "a store into the batch that begins later": {
        "forward": "x = self.take(x)",
        "before": "def take(self, batch):\n    if self.temperature > 1:\n        batch['seen'] = batch['x'] * 2\n"
        "    return batch['x']\nModel.take = take",
        "step": "batch = {'x': x, 'seen': x}\nprint(number)"
        + STEP.replace("model(x)", "model(batch)")
        + "print(float(batch['seen'].sum()))",
        "after_epoch": "model.temperature += epoch == 1",
    },
    "train and eval in turn": {"after_epoch": "model.train(epoch % 2 == 1)"},
    "a layer that is frozen later": {"after_epoch": "model.layers[0].requires_grad_(epoch < 1)"},
    "a checkpoint that is loaded later": {
        "after_epoch": "optimizer.load_state_dict(__import__('copy').deepcopy(optimizer.state_dict()))"
    },
    "an output that is kept": {"step": STEP + "kept.append(output.detach())"},
    "a sample that is kept with its history": {"before": "sample = model(batches[0])"},
    "an early stop": {"step": STEP + "if epoch == 2 and loss.item() > 0:\n    break"},
    "a readback in the middle": {
        "step": STEP.replace("loss.backward()", "value = loss.item()\nloss.backward()") + "print(value)"
    },
    "a log in the middle": {"step": STEP.replace("loss.backward()", "print(number, loss.item())\nloss.backward()")},
    "a state that is carried": {
        "before": "state = torch.zeros(1, device=device)",
        "step": STEP.replace("loss = (", "state = state.detach() / 2 + output.mean()\nloss = (state + "),
    },
    "a result in an attribute": {
        "before": "class Log: pass",
        "step": STEP.replace("loss", "Log.loss") + "print(Log.loss.item())",
    },
    "train and eval within the step": {
        "step": "model.train()" + STEP + "model.eval()\nscore = model(x).sum()\nprint(float(score))"
    },
    "a sparse tensor in reach that is replaced later": {
        "forward": "x = x @ links.to_dense() if self.temperature > 9 else x",
        "before": "links = torch.eye(4, device=device).to_sparse()",
        "after_epoch": "links = links * 2 if epoch == 1 else links",
    },
    "lists as indices, and a gradient of the input": {
        "forward": "points.requires_grad = True; y = self.layers[0](points); y[:, [1]].mul_(2); "
        "slope = torch.autograd.grad(y[:, [0]].sum(), points, create_graph=True)[0]; "
        "x = x + slope[:, [1, 2]].mean() + y.mean()",
        "before": "points = torch.ones(3, 4, device=device)",
    },
    "a loss that is summed in an inner loop": {
        "step": "state = torch.zeros(1, device=device)\nmodel.zero_grad()\nloss = 0\nfor c in range(3):\n"
        "    state = model(x * x[:, c, None] + state)  # launch_bound\n    loss += state.square().mean()\n"
        "loss.backward()\noptimizer.step()\nprint(loss.item())"
    },
    "a state that is carried in an attribute": {
        "before": "class Run: state = torch.zeros(1, device=device)",
        "step": STEP.replace("loss = (", "Run.state = Run.state.detach() / 2 + output.mean()\nloss = (Run.state + "),
    },
    "an upload in the model's call": {
        "before": "boards = __import__('numpy').arange(416, dtype='float32').reshape(13, 8, 4) / 400",
        "step": STEP.replace("model(x)", "model(torch.from_numpy(boards[number] * epoch).to(device))")
        .replace(" - x[:, :1]", "")
        .replace("optimizer.zero_grad()", "")
        + "optimizer.zero_grad()",
    },
    "the last step's gradient that is read first": {
        "before": "model(batches[0]).sum().backward()",
        "step": "last = model.layers[0].weight.grad.sum()" + STEP + "kept.append(last)",
    },
    "gradient accumulation": {
        "step": "loss = model(x).square().mean()  # launch_bound\nloss.backward()\n"
        "if number % 3 == 2:\n    optimizer.step()\n    optimizer.zero_grad()"
    },
    "a wait that begins later": {
        "forward": "self.temperature > 1 and float(x.sum())",
        "after_epoch": "model.temperature += epoch == 1",
    },
    "a layer that is thawed later, with the update outside": {
        "before": "model.layers[0].requires_grad_(False)",
        "step": STEP.replace("optimizer.zero_grad()", "").replace("optimizer.step()", "print(number)")
        + "optimizer.step()\noptimizer.zero_grad()",
        "after_epoch": "model.layers[0].requires_grad_(epoch > 0)",
    },
    "a longer view of the same memory later": {
        "forward": "x = x + part.sum()",
        "before": "whole = torch.rand(9, device=device)\npart = whole[:2]",
        "after_epoch": "part = whole[:5] if epoch == 1 else part",
    },
    "another of the model's own layers later": {
        "forward": "x = self.active(x)",
        "before": "model.soft, model.hard = nn.Tanh(), nn.ReLU()\nmodel.active = model.soft",
        "after_epoch": "model.active = model.hard if epoch else model.soft",
    },
    "another built-in function later": {
        "forward": "x = squash(x)",
        "before": "squash = torch.tanh",
        "after_epoch": "squash = torch.relu if epoch else squash",
    },
    "another member of an enumeration later": {
        "forward": "x = x * phase.value",
        "before": "import enum\nclass Phase(enum.Enum):\n    EARLY, LATE = 1, 3\nphase, late = Phase.EARLY, Phase.LATE",
        "after_epoch": "phase = late if epoch else phase",
    },
    "a text that is printed later": {
        "forward": "self.say()",
        "before": "def say(self):\n    if self.temperature > 1:\n        print(1)\nModel.say = say",
        "after_epoch": "model.temperature += epoch == 1",
    },
    "a batch that is changed in place later": {
        "forward": "self.temperature > 1 and x.mul_(0.5)",
        "after_epoch": "model.temperature += epoch == 0",
    },
    "a schedule of one's own that begins later": {
        "before": "class Falling(lr_scheduler.LRScheduler):\n    def get_lr(self):\n"
        "        return [0.01 / (1 + self.last_epoch)]\nschedule = Falling(optimizer)\n"
        "def update():\n    optimizer.step()\n    if SCALE > 1:\n        schedule.step()",
        "step": STEP.replace("optimizer.step()", "update()"),
        "after_epoch": "SCALE += epoch == 1",
    },
    "an optimizer of one's own that begins to count later": {
        "before": "class Shrinking(torch.optim.SGD):\n    count = 0\n    def step(self):\n"
        "        torch.optim.SGD.step(self)\n        self.count += SCALE > 1\n        if self.count % 9 == 8:\n"
        "            self.param_groups[0]['params'][0].data.mul_(0.5)\noptimizer = Shrinking(model.parameters(), 0.1)",
        "after_epoch": "SCALE += epoch == 1",
    },
    "a hook on a weight later": {
        "after_epoch": "epoch == 1 and model.layers[0].weight.register_hook(torch.zeros_like)"
    },
    "a mask that hangs on a weight, and is replaced": {
        "forward": "x = x * self.layers[0].weight.mask",
        "before": "model.layers[0].weight.mask = torch.ones(4, device=device)",
        "after_epoch": "model.layers[0].weight.mask = torch.rand(4, device=device)",
    },
    "a rate that the step itself lowers later": {
        "before": "def update():\n    optimizer.step()\n    if SCALE > 1:\n"
        "        optimizer.param_groups[0]['lr'] *= 0.9",
        "step": STEP.replace("optimizer.step()", "update()"),
        "after_epoch": "SCALE += epoch == 1",
    },
    "a helper object that each step makes anew": {
        "before": "class Scaler:\n    def __init__(self, by):\n        self.by = [by]\n"
        "    def scaled(self, x):\n        return x * self.by[0]",
        "step": "scaler = Scaler(1.5 + (epoch > 1))\nprint(number)" + STEP.replace("(x)", "(scaler.scaled(x))"),
    },
    "another of two objects that are alike later": {
        "forward": "x = x * 2 if phase is late else x",
        "before": "class Phase: pass\nphase, late = Phase(), Phase()",
        "after_epoch": "phase = late if epoch % 2 else Phase()",
    },
    "a count beside the options": {
        "forward": "x = x * options.scale",
        "before": "options = __import__('argparse').Namespace(scale=2, seen=0)",
        "step": STEP + "options.seen += 1",
    },
    "a count that begins later": {
        "forward": "x = x + self.count() if self.temperature > 1 else x",
        "before": "def count(self):\n    self.calls += 1\n    return self.calls / 50\nModel.count = count",
        "after_epoch": "model.temperature += epoch == 1",
    },
    "a coin that is thrown later": {
        "forward": "x = -x if self.temperature > 1 and coin() else x",
        "before": "def coin():\n    return random.random() < 0.3",
        "after_epoch": "model.temperature += epoch == 1",
    },
    "a batch that is changed through its data later": {
        "forward": "self.temperature > 1 and x.data.mul_(0.5)",
        "after_epoch": "model.temperature += epoch == 0",
    },
    "a batch that gets other data later": {
        "forward": "self.temperature > 1 and setattr(x, 'data', x.data * 0.5)",
        "after_epoch": "model.temperature += epoch == 1",
    },
    "a batch with a second name that is changed in place later": {
        "forward": "self.temperature > 1 and x.mul_(0.5); x = x + self.source",
        "before": "model.source = batches[0]",
        "step": "model.source = x\nprint(number)" + STEP,
        "after_epoch": "model.temperature += epoch == 1",
    },
    "a result that is changed later, and a view of it": {
        "step": STEP.replace("loss = (", "last = output.detach()[2:, 0]\nloss = (")
        + "print(random.random())\nif epoch > 1:\n    output.detach().clamp_(0, 0.01)\nprint(float(last.sum()))"
    },
    "results that are read through locals() later": {
        "step": STEP + "if epoch > 1:\n    print('{output.shape} {loss:.3f}'.format(**locals()))"
    },
    "a log in the middle of a result in an attribute": {
        "before": "class Log: pass",
        "step": STEP.replace("loss.backward()", "print(loss.item())\nloss.backward()").replace("loss", "Log.loss"),
    },
    "a readback in the middle of an attribute that had a value": {
        "before": "class Log: loss = torch.zeros((), device=device)",
        "step": STEP.replace("loss.backward()", "value = loss.item()\nloss.backward()").replace("loss", "Log.loss")
        + "print(value)",
    },
    "a list that is filled after the last launch of the forward pass": {
        "step": "losses = []"
        + STEP.replace("loss.backward()", "losses.append(loss)\nloss.backward()")
        + "print(len(losses), float(losses[0]))"
    },
    "a list that a hook fills later": {
        "before": "def note(layer, given, result):\n    features.append(result.mean())\nfeatures = []",
        "step": STEP.replace("output =", "features = []\noutput =").replace(".mean()", ".mean() + sum(features)"),
        "after_epoch": "epoch == 1 and model.layers[0].register_forward_hook(note)",
    },
    "a result that a lambda reads later": {
        "before": "penalty = lambda: output.mean() if SCALE > 1 else 0",
        "step": STEP.replace(".mean()", ".mean() + penalty()"),
        "after_epoch": "SCALE += epoch == 1",
    },
    "an assertion whose failure is caught": {
        "before": "state = torch.zeros(1, device=device)",
        "step": "try:"
        + textwrap.indent(STEP, "    ").replace(
            "loss = (", "state = state + output.detach().mean()\n    assert len(x) == 8\n    loss = ("
        )
        + "except AssertionError:\n    pass",
        "after_epoch": "print(float(state))",
    },
}


@pytest.mark.parametrize("parts", HANDLED.values(), ids=HANDLED)
def test_whole_epochs_give_the_same_results(tmp_path, parts):
    program = training(tmp_path, **parts)
    assert_the_same_results(program)
    assert program.replays >= 15


LATER = {"after_epoch": "model.temperature += epoch == 1"}
METRIC = """
class Metric(nn.Module):
    __module__, count = "torchmetrics.metric", 0
    def forward(self, x):
        self.count += 1
model.seen = Metric()
"""
IN_TWO_PASSES = {
    "a wait before the backward pass": {},
    "a temperature that changes later": LATER,
    "train and eval in turn": {"after_epoch": "model.train(epoch % 2 == 1)"},
    "a layer that is frozen later": {"after_epoch": "model.layers[0].requires_grad_(epoch < 1)"},
    "gradients that are kept, and added to": {
        "step": WAITING.replace("optimizer.zero_grad()", "").replace("optimizer.step()", "")
        + "kept.append(model.layers[0].weight.grad)\nif number % 3 == 2:\n    optimizer.step()\n"
        "    optimizer.zero_grad(set_to_none=epoch % 2 == 0)"
    },
    "two calls before one backward pass": {
        "before": "def judged(x):\n    return model(x).square().mean()  # launch_bound",
        "step": "optimizer.zero_grad()\nloss = judged(x)\nprint(number)\nloss = loss - judged(x.flip(1) / 2) / 3\n"
        "if loss.item() < 1e9:\n    loss.backward()\noptimizer.step()",
    },
    "two backward passes of one call": {
        "step": WAITING.replace(
            "    loss.backward()", "    output.sum().backward(retain_graph=True)\n    loss.backward()"
        )
    },
    "a result that gets no gradient, until later": {
        "before": "head = nn.Linear(4, 1).to(device)\noptimizer.add_param_group({'params': head.parameters(), "
        "'weight_decay': 0.5})",
        "step": WAITING.replace(
            "if loss",
            "extra = head(x).square().mean()\nprint(number)\nloss = loss + extra if epoch > 1 else loss\nif loss",
        )
        + "kept.append(head.weight.detach().clone())",
    },
    "a gradient that goes on to another model": {
        "before": "first = nn.Linear(4, 4).to(device)\noptimizer.add_param_group({'params': first.parameters()})",
        "step": "x = first(x.roll(number))" + WAITING + "kept.append(first.weight.detach().clone())",
    },
    "a penalty on the gradient that begins later": {
        "step": "x = x.clone().requires_grad_()\nprint(number)"
        + WAITING.replace(
            "if loss",
            "if epoch > 1:\n    (slope,) = torch.autograd.grad(output.square().sum(), x, create_graph=True)\n"
            "    loss = loss + slope.square().mean()\nif loss",
        )
    },
    "a hook that is added later": {
        **LATER,
        "forward": "x = self.layers[0](x)[:, :4]; self.temperature > 1 and x.register_hook(note)",
        "before": "def note(gradient):\n    kept.append(gradient.clone())",
    },
    "a checkpoint that begins later": {
        **LATER,
        "forward": "x = x + again(self.layers, x, use_reentrant=False) if self.temperature > 1 else x",
        "before": "from torch.utils.checkpoint import checkpoint as again",
    },
    "statistics of the batches": {
        "before": "model.layers.insert(1, nn.BatchNorm1d(16, device=device))\nkept.append(model.layers[1].running_var)",
        "after_epoch": "model.load_state_dict(model.state_dict())",
    },
    "a penalty that a function returns": {
        "before": "def penalty(x):\n    x = x.clone().requires_grad_()\n    print(end='')\n    y = model(x).sum()\n"
        "    (slope,) = torch.autograd.grad(y, x, create_graph=True)\n    return slope.square().mean()",
        "step": WAITING.replace("if loss", "loss = loss + penalty(x)\nif loss"),
    },
    "a closure that the optimizer calls": {
        "before": "def closure():\n    loss = model(x).square().mean()  # launch_bound\n    print(number)\n"
        "    loss.backward()\n    return loss",
        "step": "optimizer.zero_grad()\noptimizer.step(closure)",
    },
    "gradients that are kept from step to step": {"step": STEP + "kept.append(model.layers[0].weight.grad.data)"},
    "lists of gradients that are kept later": {
        "before": "history = []",
        "step": STEP + "if epoch > 1:\n    history.append([each.grad for each in model.parameters()])",
        "after_epoch": "print([float(each[0].sum()) for each in history])",
    },
    "a gradient that is compared with the last one later": {
        "step": STEP
        + "now = model.layers[0].weight.grad\nif epoch > 1:\n    print(float((now - last).norm()))\nlast = now"
    },
    "a gradient that is kept by way of a variable later": {
        "step": STEP + "if epoch > 1:\n    gradient = model.layers[0].weight.grad.detach()\n    kept.append(gradient)"
    },
    "a result whose retained gradient is read later": {
        "step": STEP.replace("loss = (", "output.retain_grad()\nloss = (model(x / 2) + ")
        + "if epoch > 1:\n    print(float(output.grad.sum()))"
    },
    "a later gradient of one result by another": {
        "step": WAITING.replace(
            "output = model(x)", "hidden = model.layers[0](x)[:, :4]\noutput = model(hidden)"
        ).replace(
            "if loss",
            "if epoch > 1:\n    loss = loss + torch.autograd.grad(output.sum(), hidden, retain_graph=True)[0].sum()\n"
            "if loss",
        )
    },
    "two results with a backward pass each": {
        "step": "optimizer.zero_grad()\nreal = model(x).mean()  # launch_bound\nfake = model(x * 2).square().mean()\n"
        "if real.item() < 1e9:\n    real.backward()\n    fake.backward()\noptimizer.step()"
    },
    "a metric beside the layers": {
        "before": "def judged(self, x):\n    output = self.layers(self.layers(x) * x)  # launch_bound\n"
        "    self.calls += 1\n    return output",
        "step": WAITING.replace("model(x)  # launch_bound", "judged(model, x)"),
    },
    "a metric among the layers": {
        "before": METRIC,
        "step": WAITING + "model.seen(output)",
        "after_epoch": "print(model.seen.count)",
    },
    "a metric that the model finds by a name that it builds, later": {
        "forward": "self.temperature > 1 and getattr(self, 'SEEN'.lower())(x)",
        "before": METRIC,
        "after_epoch": "model.temperature += epoch == 1; print(model.seen.count)",
    },
    "a parent's method": {
        "before": "class Child(Model):\n    def forward(self, x):\n        x = self.layers(self.layers(x) * x) * x\n"
        "        if self.temperature > 1:\n            x = x + super().forward(x)\n        y = self.layers(x)\n"
        "        print(end='')\n        return y\nmodel.__class__ = Child",
        **LATER,
    },
    "an earlier result that is changed in place": {
        "step": WAITING.replace("loss = (", "print(number)\noutput *= 2\nloss = (model(x / 2) + ")
    },
    "the host's work in the model": {"forward": "x = x + random.random()", "step": STEP},
}


@pytest.mark.parametrize("parts", IN_TWO_PASSES.values(), ids=IN_TWO_PASSES)
def test_a_step_that_one_graph_cannot_hold_gets_one_for_each_pass(tmp_path, parts):
    program = training(tmp_path, **{"step": WAITING} | parts)
    expected, edited = numbers(program.printed()), program.edited(TITLE)
    assert "@cuda_graph_with_backward" in edited.text("main.py")
    assert numbers(program.printed(edited)) == pytest.approx(expected, rel=2e-3, abs=2e-4)
    assert program.replays >= 20


KEEPING = {
    "what it has computed": {
        "forward": "self.hidden = self.layers[0](x).softmax(1); x = x + self.hidden[:, :4]",
        "after_epoch": "kept.append(model.hidden.detach())",
    },
    "a state, which is reset and deleted between epochs": {
        "forward": "self.state = x.mean(0) + (0 if getattr(self, 'state', None) is None else self.state / 2); "
        "x = x + self.state",
        "after_epoch": "delattr(model, 'state') if epoch == 1 else setattr(model, 'state', None)",
    },
    "a buffer that only training replaces": {
        "forward": "self.training and setattr(self, 'mean', self.mean * 0.9 + x.mean(0)); x = x - self.mean",
        "before": "model.register_buffer('mean', torch.zeros(4, device=device))",
        "after_epoch": "model.train(epoch != 1); kept.append(model.state_dict()['mean'])",
    },
    "a normalised weight": {
        "before": "nn.utils.spectral_norm(model.layers[0]); nn.utils.weight_norm(model.layers[3])\n"
        "optimizer = torch.optim.Adam(model.parameters(), 0.01)"
    },
    "an average that is changed through its data, and begins anew": {
        "forward": "self.last = x * 2; self.mean.data.add_(x.mean(0))",
        "before": "model.mean = torch.zeros(4, device=device)",
        "after_epoch": "kept.append(model.mean); model.mean = torch.zeros(4, device=device)",
    },
    "statistics of the batches that are moved between epochs": {
        "forward": "self.last = x * 2",
        "before": "model.layers.insert(2, nn.BatchNorm1d(16, device=device))",
        "after_epoch": "model.double().float(); print(float(model.layers[2].running_var.sum()))",
    },
}


@pytest.mark.parametrize("step", [STEP, WAITING], ids=["one graph", "two passes"])
@pytest.mark.parametrize("parts", KEEPING.values(), ids=KEEPING)
def test_a_tensor_that_a_layer_keeps_goes_in_and_out_of_the_graph(tmp_path, parts, step):
    program = training(tmp_path, step, **parts)
    assert_the_same_results(program)
    assert program.replays >= 25


def test_a_tensor_that_a_layer_keeps_still_carries_its_gradient(tmp_path):
    step = WAITING.replace("if loss", "print(random.random())\nloss = loss + model.penalty * (epoch > 1)\nif loss")
    program = training(tmp_path, step, forward="self.penalty = self.layers[0](x).square().mean()")
    assert_the_same_results(program)
    assert program.replays >= 25


SOLVER = """
class Solver:
    def take(self, x):
        self.real = x * 1
    def forward(self):
        self.fake = model(self.real)  # launch_bound
    def update(self):
        optimizer.zero_grad()
        self.forward()
        self.loss = (self.fake - self.real).square().mean()
        self.loss.backward()
        optimizer.step()
class Batch:
    def __init__(self, x):
        self.text, self.label, self.name = x * 1, x[:, :1] * 2, random.random()
def judged():
    return model(x).square().mean()
solver = Solver()
"""
NEW_IN_EACH_STEP = {
    "an attribute": "solver.take(x)\nprint(random.random())\nsolver.update()\n"
    "print(float(solver.loss), float(solver.fake.sum()))",
    "a field of the batch": "batch = Batch(x)" + STEP.replace("(x)", "(batch.text)").replace("x[:, :1]", "batch.label"),
    "a global": STEP.replace("loss = (", "loss = (judged() + "),
}


@pytest.mark.parametrize("step", NEW_IN_EACH_STEP.values(), ids=NEW_IN_EACH_STEP)
def test_a_new_tensor_that_is_no_variable_of_the_loop_is_copied_in_too(tmp_path, step):
    program = training(tmp_path, step, before=SOLVER)
    expected, edited = numbers(program.printed()), program.edited(TITLE)
    assert numbers(program.printed(edited)) == pytest.approx(expected, rel=2e-3, abs=2e-4)
    assert "@cuda_graph\n" in edited.text("main.py") and program.replays >= 40, edited.text("main.py")


@pytest.mark.parametrize("keeper", ["model", "solver"])
def test_a_kept_tensor_whose_backward_pass_begins_later_is_not_detached(tmp_path, keeper):
    step = STEP + f"print(random.random())\nif epoch > 1:\n    ({keeper}.penalty + side.bias.sum()).backward()\n"
    step += "    kept.append(+side.weight.grad)"
    parts = {"forward": f"{keeper}.penalty = side(x).sum()", "before": SOLVER + "side = nn.Linear(4, 1).to(device)"}
    program = training(tmp_path, step, **parts)
    assert_the_same_results(program)


def test_two_updates_with_the_host_between_them_get_a_graph_each(tmp_path):
    second = STEP.replace("model(x)", "model(x.flip(1))")
    program = training(tmp_path, f"{STEP}print(number, random.random()){second}")
    expected, edited = numbers(program.printed()), program.edited(TITLE)
    assert edited.text("main.py").count("@cuda_graph\n") == 2
    assert numbers(program.printed(edited)) == pytest.approx(expected, rel=2e-3, abs=2e-4)


def test_a_result_that_a_later_backward_pass_needs_is_not_detached(tmp_path):
    step = STEP.replace("loss.backward()\noptimizer.step()", "loss.backward(retain_graph=True)")
    step += "print(number, random.random())\nmore = output * 2 + model(x)\nif epoch > 1:\n    more.sum().backward()\n"
    program = training(tmp_path, step + "optimizer.step()")
    assert_the_same_results(program)


def test_a_result_that_an_inner_loop_trains_later_is_not_detached(tmp_path):
    step = STEP.replace("loss.backward()\noptimizer.step()", "loss.backward(retain_graph=True)\nprint(random.random())")
    step += "for output in [output * 2] * (epoch > 1):\n    output.sum().backward()\noptimizer.step()"
    program = training(tmp_path, step)
    assert_the_same_results(program)


def test_a_function_that_was_seen_with_no_gradients_still_gives_them(tmp_path):
    before = "def judged(x):\n    output = model(x).tanh()  # launch_bound\n    return output * 2"
    step = "with torch.set_grad_enabled(epoch > 1):\n    print(number)\n    loss = judged(x).sum()\n"
    step += "    if epoch > 1:\n        optimizer.zero_grad()\n        loss.backward()\n        optimizer.step()"
    program = training(tmp_path, step, before=before)
    expected, edited = numbers(program.printed()), program.edited(TITLE)
    assert "@cuda_graph_for_inference" in edited.text("main.py")
    assert numbers(program.printed(edited)) == pytest.approx(expected, rel=2e-3, abs=2e-4)
    assert program.replays >= 15


@pytest.mark.parametrize("with_backward", ["", "judged(x * (1 + number)).sum().backward()"], ids=["alone", "trained"])
def test_what_a_function_changes_in_place_under_inference_mode_reaches_its_caller(tmp_path, with_backward):
    before = "def judged(x):\n    x *= 0.9\n    return model(x).tanh()  # launch_bound"
    step = "with torch.inference_mode():\n    print(number)\n    own = x * (1 + number)\n"
    program = training(tmp_path, f"{step}    kept += [judged(own), own]\n{with_backward}", before=before)
    assert_the_same_results(program)
    assert program.replays >= 40


def test_a_returned_result_that_is_trained_only_later_is_not_detached(tmp_path):
    before = """
first = nn.Linear(4, 4).to(device)
optimizer.add_param_group({'params': first.parameters()})
def update(x):
    optimizer.zero_grad()
    fake = first(x)
    loss = model(fake.detach()).square().mean()  # launch_bound
    loss.backward()
    optimizer.step()
    return fake
"""
    step = (
        "fake = update(x)\nif epoch > 1:\n    (fake + first.bias).sum().backward()\n    kept.append(+first.weight.grad)"
    )
    program = training(tmp_path, step, before=before)
    assert_the_same_results(program)


def test_a_return_stays_in_the_graph_and_only_what_is_read_comes_out(tmp_path):
    before = "def update(x):\n    print(end='')" + textwrap.indent(STEP, "    ") + "    return loss * 2"
    assert "        return loss * 2\n\n    return step(x)\n" in training(
        tmp_path, "kept.append(update(x))", before=before
    ).edited(TITLE).text("main.py")
    step = STEP.replace("loss.backward()", "print(loss.item())\nloss.backward()")
    evaluation = "for x in batches:\n        output = model(x)\n        kept.append(output.detach())"
    edited = training(tmp_path, step, after_epoch=evaluation).edited(TITLE)
    assert "loss = step(x)\n        print(loss.item())\n" in edited.text("main.py")


def test_a_variable_that_only_a_branch_of_the_graph_binds_has_a_value_before_it(tmp_path):
    body = STEP.replace("loss = (", "if SCALE:\n    extra = output * 2\nif SCALE:\n    output = extra\nloss = (")
    before = "def update(x):\n    print(end='')" + textwrap.indent(body, "    ")
    program = training(tmp_path, "update(x)", before=before)
    assert_the_same_results(program)


def test_a_script_beside_an_init_file_can_still_be_imported_from_its_package(tmp_path):
    (tmp_path / "__init__.py").touch()
    edited = training(tmp_path).edited(TITLE).text("main.py")
    assert "if __package__:\n    from .cuda_graph import cuda_graph\nelse:\n    from cuda_graph import" in edited


def test_it_is_offered_for_another_finding_where_the_launches_are_much_of_the_step(tmp_path):
    evidence = training(tmp_path, STEP.replace("launch_bound", "host_bound")).evidence()
    for step_ns, is_offered in ((1e5, True), (1e9, False)):
        assert bool(list(graph.offers(replace(evidence, step_ns=step_ns)))) == is_offered


def test_an_equal_object_or_number_in_each_step_does_not_make_it_search_the_model_again(tmp_path):
    before = """
import sys
class Padder:
    def __init__(self, shape):
        self.sizes = [shape[1] * 1000.0, (1, "edge")]
searches = set()
"""
    step = "padder, size = Padder(x.shape), x.shape[1] * 1000\nprint(number)"
    step += STEP.replace("(x)", "(x * padder.sizes[0] / size)")
    step += "if helper := sys.modules.get('cuda_' + 'graph'):\n"
    step += "    searches.add(helper.TrainingGraphs.of(globals()['step'].args[0].__code__).surroundings)"
    program = training(tmp_path, step, before=before, after_epoch="print(len(searches))")
    printed = program.printed(program.edited(TITLE)).splitlines()
    assert 0 < int(printed[-2]) < 10 and program.replays >= 45


AS_WRITTEN = {
    "what cannot be watched": {"forward": "odd.layout", "before": "odd = torch.eye(4, device=device).to_sparse_bsr(2)"},
    "a replica of DataParallel's": {"before": "model = model._replicate_for_data_parallel()"},
    "a hook on a weight's accumulator": {
        "before": "node = torch.autograd.graph.get_gradient_edge(model.layers[0].weight).node\n"
        "node.register_prehook(lambda gradients: (gradients[0] * 0,))"
    },
    "a seed that is set in the step": {"forward": "torch.manual_seed(3)"},
    "a result that is the optimizer's own group": {
        "step": STEP.replace("loss = (", "group = optimizer.param_groups[0]\nloss = (")
        + "if epoch > 1:\n    group['lr'] *= 0.5"
    },
    "a result that is the program's own list": {
        "before": "history = {'train': []}",
        "step": STEP.replace("loss = (", "log = history['train']\nloss = (")
        + "if epoch > 1 and number == 9:\n    log.append(loss.item())",
        "after_epoch": "print(history)",
    },
    "two results that are one list": {
        "step": STEP.replace("loss = (", "means = []\nsame = means\nmeans.append(output.mean())\nloss = (")
        + "print(random.random())\nif epoch > 1:\n    means.append(1)\nprint(len(same))"
    },
    "a layer's result whose retained gradient is read later": {
        "forward": "x = self.layers[0](x)[:, :4]; x.retain_grad(); self.hidden = x",
        "step": STEP + "if epoch > 1:\n    print(float(model.hidden.grad.sum()))",
    },
    "a GPU that is not the current one": {
        "before": "import sys, unittest.mock\nif helper := sys.modules.get('cuda_' + 'graph'):\n"
        "    unittest.mock.patch.object(helper.torch.cuda, 'current_device', lambda: 1).start()"
    },
}


@pytest.mark.parametrize("parts", AS_WRITTEN.values(), ids=AS_WRITTEN)
def test_what_no_graph_would_repeat_runs_as_written(tmp_path, parts):
    program = training(tmp_path, **parts)
    expected = program.printed()
    assert program.printed(program.edited(TITLE)) == expected
    assert not program.replays


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ({"forward": "x = x * float(x.sum() > 0)"}, "main.py:13 waits for the GPU"),
        ({"forward": "x = x + random.random()"}, "main.py:13 does other work"),
        ({"forward": "x = x[:, random.sample(range(4), 4)]"}, "main.py:13 uploads a Python list"),
        ({"forward": "x = x[:, [0, 1, 2, 3]] + x[:, [*random.sample(range(4), 4)]]"}, "main.py:13 uploads a Python"),
        (
            {
                "forward": "x = torch.mm(links, self.layers[0].weight[:8])[: len(x)]",
                "before": "links = torch.eye(8, device=device).to_sparse().t()",
            },
            "sparse product",
        ),
        ({"forward": "print('forward')"}, "main.py:13 has an effect"),
        ({"step": STEP.replace("model(x)", "model(x.roll(number))")}, "from step to step"),
        (
            {
                "step": STEP.replace("loss = (", "if epoch > 1:\n    extra = output.mean()\nloss = (")
                + "if 'extra' in globals():\n    print(extra)"
            },
            "asks whether extra has a value",
        ),
    ],
)
def test_a_step_that_no_graph_can_hold_is_refused_at_its_line(tmp_path, parts, reason):
    with pytest.raises(Refusal, match=reason):
        training(tmp_path, **parts | {"before": f"{parts.get('before', '')}\n{SCRIPTED}"}).edited(TITLE)


def test_the_patch_keeps_the_layout_and_a_variable_that_other_options_leave_unbound(tmp_path):
    source = """
    import torch
    def train(model, optimizer, recurrent):
    \tif recurrent:
    \t\thidden = torch.ones(4, device=model.weight.device)
    \tfor _ in range(30):  # step
    \t\tx = torch.ones(4) * _
    \t\tx = x.to(model.weight.device)

    \t\t# forward
    \t\toutput = model(x)  # launch_bound
    \t\tif recurrent:
    \t\t\thidden = output = output * hidden.detach()
    \t\toutput.sum().backward()
    \t\toptimizer.step()
    model = torch.nn.Linear(4, 4, device="cuda" if torch.cuda.is_available() else "cpu")
    train(model, torch.optim.SGD(model.parameters(), 1e-9), True)
    train(model, torch.optim.SGD(model.parameters(), 1e-9), False)
    """
    program = Program(tmp_path, source)
    edited = program.edited(TITLE)
    assert "\t\t@cuda_graph\n\t\tdef step(x, hidden):\n\t\t\t# forward\n\t\t\toutput = model(x)  #" in edited.text(
        "main.py"
    )
    assert program.printed(edited) == ""


@pytest.mark.gpu
def test_what_the_model_makes_on_the_host_is_made_on_the_gpu(tmp_path):
    made = "torch.arange(4).float().to(x.device) / torch.tensor([8.0], device=x.device) + (torch.ones(4) / 3).cuda()"
    program = training(tmp_path, forward=f"x = x + {made}")
    expected, edited = numbers(program.printed()), program.edited(TITLE)
    assert "torch.arange(4, device=x.device).float() / torch.full((1,), 8.0, device=x.device)" in edited.text("main.py")
    assert "@cuda_graph\n" in edited.text("main.py")
    assert numbers(program.printed(edited)) == pytest.approx(expected, rel=2e-3, abs=2e-4)
    assert program.replays >= 15


def test_a_step_that_a_librarys_loop_calls_gets_its_graphs(tmp_path):
    source = """
    import torch
    from support.trainer import steps
    torch.manual_seed(0)
    class Model(torch.nn.Sequential):
        def training_step(self, x):
            loss = self(x).tanh().square().mean() + self(x / 2).sin().mean()
            return loss
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = Model(torch.nn.Linear(4, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)).to(device)
    steps(model, torch.optim.Adam(model.parameters()), torch.randn(40, 4, device=device))
    print([float(each.sum()) for each in model.parameters()])
    """
    program = Program(tmp_path, source)
    in_a_fork(observe, tmp_path, 8, "support.trainer")
    observed = msgspec.json.decode((tmp_path / "observed.json").read_bytes(), type=Observed)
    leads = [Lead("launch_bound", "", "torch", (SourceLine("main.py", 6),), "", 1e6)]
    evidence = Evidence(Sources(tmp_path), leads, "@trainer.py:8", 1e9, msgspec.structs.replace(observed, memory=0))
    expected, edited = numbers(program.printed()), next(graph.offers(evidence)).apply(evidence.sources)
    assert numbers(program.printed(edited)) == pytest.approx(expected, rel=2e-3, abs=2e-4)
    assert program.replays >= 60
