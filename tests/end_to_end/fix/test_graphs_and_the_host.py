"""The host's work amid a step goes above the graph, below it or into it, and stays where that would change results."""

import textwrap
from dataclasses import replace

import msgspec
import pytest
from support.needs import needs
from support.training import STEP, TITLE, assert_the_same_results, numbers, training

from gapline.edits.evidence import LineFacts
from gapline.edits.model import Grade
from gapline.libraries.torch.edits import factories

pytestmark = needs("torch")

DATA = """
import numpy as np
np.random.seed(0)
labels, table = np.random.rand(13, 1).astype("f"), torch.rand(13, 1, device=device)
total = seen = 0
"""
LATER = "model.temperature += epoch == 1"
UPLOAD = "torch.from_numpy(labels[number]).to(device)"


def amid(code, loss="output", **parts):
    """The code stands between the forward pass and the loss."""
    step = STEP.replace("loss = (output", f"{code}\nloss = ({loss}")
    return parts | {"step": step + parts.get("step", ""), "before": DATA + parts.get("before", "")}


def with_a_method(body, **parts):
    """It does nothing until the second epoch has ended."""
    method = f"def later(self):\n    if self.temperature > 1:\n        {body}\nModel.later = later"
    return {"forward": "self.later()", "before": method, "after_epoch": LATER} | parts


def edited_alike(folder, parts):
    program = training(folder, **parts)
    return program, assert_the_same_results(program)


IN_ONE_GRAPH = {
    "an upload": amid(f"y = {UPLOAD}", "output - y"),
    "an upload within the loss": amid("", f"output - {UPLOAD}"),
    "noise from NumPy": amid(
        "noise = Tensor(np.random.normal(0, 1, (len(x), 1)))",
        "output + noise",
        before="Tensor = torch.cuda.FloatTensor if device == 'cuda' else torch.FloatTensor",
    ),
    "a slice by the step's number": amid("", "output - table[number : number + 1]"),
    "a weight that changes in every step": amid("weight = min(1.0, number / 9)", "(1 - weight) * output + weight * x"),
    "a running average that starts as None": amid(
        "size = output.abs().mean()\nif average is None:\n    average = size.item()\nelse:\n"
        "    average = 0.9 * average + 0.1 * size.item()\nprint(f'{average:.4f}')",
        before="average = None",
    ),
    "a weighted sum and a count": amid(
        "total += output.mean().item() * x.size(0)\nseen += len(x)", step="print(total / seen)"
    ),
    "a readback under no_grad": amid(
        "with torch.no_grad():\n    error = output.abs()\n    shares += [(error > 0.1).float().mean().item()]",
        before="shares = []",
        after_epoch="print(shares)",
    ),
    "a meter that is given a tensor": amid(
        "error = output.detach().abs().mean()\nmeter.update(error, len(x))\n"
        "if number % 4 == 3:\n    print(f'{error:.3f}')",
        before="class Meter:\n    total = count = 0\n    def update(self, value, size):\n"
        "        self.total += value * size\n        self.count += size\n"
        "        self.mean = self.total / self.count\nmeter = Meter()",
        after_epoch="print(float(meter.mean))",
    ),
    "a download that is kept": amid("kept.append(output.detach().cpu().numpy())"),
    "a log beside the model": amid(
        "run.log.append(output.mean().item())",
        "run.model(x) + output",
        before="class Run: pass\nrun = Run()\nrun.log, run.model = [], model",
        after_epoch="print(run.log)",
    ),
    "one name for two readbacks": amid("value = output.mean().item()\nprint(value)\nvalue = output.max().item()"),
    "a view of a weight that is read back": amid("print(model.layers[3].bias.view(()).item())"),
    "a distribution": amid("judge = torch.distributions.Normal(output, output.exp())", "judge.log_prob(x)"),
    "attention, which leaves its seed on the host": {
        "forward": "heads = self.layers[0](x)[None, None]; "
        "x = x + nn.functional.scaled_dot_product_attention(heads, heads, heads)[0, 0, :, :4]"
    },
    "an assertion": amid("assert output.shape == (len(x), 1)"),
    "a list and a dictionary that the step fills": {
        "step": "outputs = []\nparts = {}\nfor layer in model.layers:\n    x = layer(x)  # launch_bound\n"
        "    outputs.append(x.square().mean())\nparts['all'] = sum(outputs)\noutputs.append(x)\noptimizer.zero_grad()\n"
        "parts['all'].backward()\noptimizer.step()\nprint(len(outputs), float(parts['all']), float(outputs[1]))"
    },
    "a list as an index": {"forward": "x = x[:, [3, 0, 2, -3]]"},
    "a mask that NumPy builds, and that changes later": {
        "forward": "x = x @ torch.from_numpy(np.triu(np.ones((4, 4), 'f'), int(self.temperature))).to(device)",
        "before": DATA,
        "after_epoch": LATER,
    },
    "a constant that is changed once it is uploaded": {
        "forward": "x = torch.tensor([1.0, 2, 3, 4], device=device).div_(2) * x"
    },
    "a table on the host that changes later": {
        "forward": "x = x + torch.tensor(labels[:4, 0], device=device)",
        "before": DATA,
        "after_epoch": "labels[2] += epoch",
    },
    "a draw on the host that begins later": {
        "forward": "x = x + torch.tensor(drawn() if self.temperature > 2 else np.ones(4)).to(x)",
        "before": DATA + "def drawn():\n    return np.random.rand(4)",
        "after_epoch": "model.temperature += epoch > 0",
    },
}


@pytest.mark.parametrize("parts", IN_ONE_GRAPH.values(), ids=IN_ONE_GRAPH)
def test_one_graph_holds_the_step(tmp_path, parts):
    program, text = edited_alike(tmp_path, parts)
    assert text.count("@cuda_graph\n") == 1 and "with_backward" not in text, text
    assert program.replays >= 15


def test_rows_on_the_host_are_uploaded_once_and_a_table_of_each_epoch_needs_no_new_graph(tmp_path):
    step = """
optimizer.zero_grad()
rows = np.random.permutation(100)[:8]
output = model(inputs[rows])  # launch_bound
if SCALE:
    output = output - wanted.float()[rows]
output.square().mean().backward()
optimizer.step()
"""
    before = DATA + "inputs, wanted = torch.cat(batches), torch.zeros(100, 1, device=device)"
    program = training(tmp_path, step, before=before, after_epoch="inputs, wanted = inputs.flip(0), wanted + 1")
    expected, edited = numbers(program.printed()), program.edited(TITLE)
    assert edited.text("main.py").count("torch.as_tensor(rows).to(inputs.device, non_blocking=True)") == 1
    assert numbers(program.printed(edited)) == pytest.approx(expected, rel=2e-3, abs=2e-4)
    assert program.replays >= 48


def test_the_count_of_an_inner_loop_stays_out_of_the_graph_for_its_turns(tmp_path):
    step = """
for turn in range(6):
    place = turn + 1
    with torch.no_grad():
        output = model(x).tanh().sum(0)  # launch_bound
        table[place] = output
    print(random.random())
kept.append(table.clone())
"""
    program, text = edited_alike(tmp_path, {"step": step, "before": DATA})
    assert program.replays >= 300, text


def test_an_inner_loop_that_runs_in_some_steps_gets_a_graph(tmp_path):
    step = "if number % 2:\n    for _ in range(3):" + textwrap.indent(STEP + "print(random.random())", " " * 8)
    program, text = edited_alike(tmp_path, {"step": step})
    assert "@cuda_graph\n" in text and program.replays >= 60


def test_an_assertion_that_fails_later_still_does(tmp_path):
    program = training(tmp_path, **amid("assert model.temperature < 2, 'too hot'", after_epoch=LATER))
    with pytest.raises(AssertionError, match="too hot"):
        program.printed(program.edited(TITLE))
    assert program.replays >= 15


def test_a_graph_ends_before_a_scaler_notes_what_it_has_unscaled(tmp_path):
    update = "scaler.scale(loss).backward()\nscaler.unscale_(optimizer)\nscaler.step(optimizer)\nscaler.update()"
    step = STEP.replace("loss.backward()\noptimizer.step()", update)
    program, text = edited_alike(tmp_path, {"step": step, "before": "scaler = torch.amp.GradScaler(device)"})
    assert "@cuda_graph\n" in text and program.replays >= 30, text


STAYS_IN_ORDER = {
    "an upload of what the model changes later": amid(
        f"y = {UPLOAD}", "output - y", **with_a_method("labels[:] += 0.1")
    ),
    "an upload into a variable that is read above": amid(f"x = {UPLOAD}.expand(len(x), 4)"),
    "a slice of what the step has changed": amid("table.add_(0.1)", "output - table[number]"),
    "a slice of that under another name": amid("same.add_(0.1)", "output - table[number]", before="same = [table][0]"),
    "a slice of the weights after their update": amid(
        "", before="bias = model.layers[0].bias.data", step="kept.append(0 + bias[number])\nmodel(x)"
    ),
    "a draw behind one that the model makes later": amid(
        "noise = torch.from_numpy(np.random.rand(1)).to(device)", "output + noise", **with_a_method("np.random.rand()")
    ),
    "rows that the model changes later": amid("", "output - table[rows].sum()", **with_a_method("rows[0] = 3"))
    | {"step": "rows = np.arange(2) + number % 7" + amid("", "output - table[rows].sum()")["step"]},
    "a factor that the model changes later": amid(
        "", "model.calls * output", **with_a_method("self.calls *= 2", after_epoch=LATER)
    )
    | {"step": "model.calls = number / 9" + amid("", "model.calls * output")["step"]},
    "a factor of a number": amid("", "output * round(number * x.size(1) / 40)"),
    "a count that the loss reads later": amid(
        "seen += 1", "weighed(output)", before="def weighed(y):\n    return y * seen / 9 if SCALE > 1 else y"
    )
    | {"after_epoch": "SCALE += epoch == 1"},
    "a rate that follows a readback": amid(
        "size = output.abs().mean().item()\ngroup['lr'] = size * (number % 2) / 9",
        before="group = optimizer.param_groups[0]",
    ),
    "a layer's option that counts up": amid(
        "dropout.p += 0.02 * (epoch > 1)", "model(x) + output", before="dropout = model.layers[2]\ndropout.p = 0.0"
    ),
    "a log that looks at the weights": amid(
        "size = output.mean()\nwatch.update(size)",
        before="class Watch:\n    def update(self, _):\n"
        "        print(float(next(model.parameters()).sum()))\nwatch = Watch()",
    ),
    "a view of the weights in a dictionary": amid(
        "",
        before="parts = {'bias': model.layers[0].bias.data}",
        step="own = parts['bias'][number]\nkept.append(own + model(x).sum())",
    ),
    "a log of what a layer then changes in place": amid(
        "kept.append(output.detach().sum())", "clip(output)", before="clip = nn.Hardtanh(-0.1, 0.1, inplace=True)"
    ),
    "a sum into a buffer that is read above": amid(
        "output = output + spare\ny = torch.add(table[:1], number, out=spare)", before="spare = table[:1] * 0"
    ),
    "a readback that the next one needs": amid(
        "scale = output.mean().item()\nprint((output * scale).sum().item())", "model(x / 2) + output"
    ),
}


@pytest.mark.parametrize("parts", STAYS_IN_ORDER.values(), ids=STAYS_IN_ORDER)
def test_what_depends_on_its_place_keeps_it(tmp_path, parts):
    edited_alike(tmp_path, parts)


ROWS = "torch.arange(len(x))[:, None]"
ON_A_GPU = {
    "an index that the host counts": (f"x = x[{ROWS}, x.argsort(1)]", "torch.arange(len(x), device=x.device)"),
    "an order that the host draws": (
        "order = torch.randperm(4)\n        x = x + x[:, order].sum(1, True)",
        "torch.randperm(4, device=x.device)",
    ),
    "a mask in the type of the input": ("x = x @ torch.ones(4, 4).tril().type_as(x)", "type_as"),
    "a draw whose spread is checked": ("x = x + torch.distributions.Normal(x.tanh(), 0.5).sample()", "validate_args"),
    "a store of a number": ("x = x.clone(); x[0, 0] = 1.0; x[:, torch.LongTensor([1, 3])] = 0.5", "LongTensor"),
    "a table that is filled row by row": (
        "rows = torch.zeros(2, 4); rows[1] = torch.linspace(0, 1, 4).sin(); x = x + rows.to(x.device).sum(0)",
        "rows.to(x.device)",
    ),
}


@pytest.mark.gpu
@pytest.mark.parametrize("waits", [False, True], ids=["one graph", "two passes"])
@pytest.mark.parametrize(("forward", "written"), ON_A_GPU.values(), ids=ON_A_GPU)
def test_a_tensor_of_the_hosts_in_the_model_is_no_obstacle(tmp_path, forward, written, waits):
    step = STEP.replace("loss.backward()", "if loss.item() < 1e9:\n    loss.backward()") if waits else STEP
    before = "model.layers[2].p = 0"  # as a draw that moves to the GPU changes dropout's numbers
    program, text = edited_alike(tmp_path, {"forward": forward, "step": step, "before": before})
    assert written in text and ("with_backward" in text) == waits, text
    assert program.replays >= 30


MADE_THERE = {
    f"y = x[{ROWS}, x.argsort(1)]": "x[torch.arange(len(x), device=x.device)[:, None], ",
    "order = torch.randperm(4)\ny = x[:, order] + x.exp()[:, order]": "torch.randperm(4, device=x.device)",
    "noise = torch.randn(4) * 2\ny = x + noise.to(device)": "torch.randn(4, device=device) * 2",
    "order = torch.randperm(4)\ny = x[:, order] * order.tolist()[0]": None,
    "order = torch.randperm(4)\ny = labels[order]": None,
    "order = torch.randperm(4)\nz = x * 2\ny = z[:, order]": None,
    "noise = torch.randn(4)\nif device == 'cuda':\n    y = noise.cuda()": None,
    "noise = torch.randn(4)\ny = noise.to(device).add_(1) + noise.to(device)": None,
    "y = torch.zeros(4).uniform_().to(device)": None,
    "y = x[torch.arange(4).nonzero()]": None,
}


@pytest.mark.parametrize(("step", "written"), MADE_THERE.items())
def test_a_tensor_is_made_on_the_gpu_only_if_nothing_else_needs_it_on_the_host(tmp_path, step, written):
    program = training(tmp_path, f"{step}\nx * 2  # launch_bound", before=DATA)
    evidence = program.evidence()
    lines = program.source.splitlines()
    own = (f"main.py:{at}" for at, line in enumerate(lines, 1) if line.startswith(" " * 8) and "torch." in line)
    on_the_host = dict.fromkeys(own, LineFacts(5, 0, frozenset({"host"})))  # which the CPU alone does not show
    evidence = replace(evidence, observed=msgspec.structs.replace(evidence.observed, lines=on_the_host))
    edits = list(factories.offers(evidence))
    assert len(edits) == bool(written)
    for edit in edits:
        assert (edit.grade is Grade.OTHER_RANDOM_NUMBERS) == ("rand" in step)
        edited = edit.apply(evidence.sources)
        assert written in edited.text("main.py")
        program.printed(edited)
