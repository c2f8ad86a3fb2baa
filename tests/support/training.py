"""A small training program, with places for what a test of the graph's edit puts in."""

import re
import textwrap

import pytest

from support.editing import Program

TITLE = "Run the step as one CUDA graph"
TRAINING = """
import random, torch
from torch import nn
from torch.optim import lr_scheduler
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0), random.seed(0)
SCALE = 1.0
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Dropout(0.2), nn.Linear(16, 1))
        self.temperature, self.calls = 1.0, 0
    def forward(self, x):
        {forward}
        return self.layers(x) / self.temperature * SCALE
model = Model().to(device)
optimizer = {optimizer}
batches, kept = list(torch.randn(100, 4, device=device).split(8)), []
{before}
for epoch in range(4):
    for number, x in enumerate(batches):  # step
{step}
    {after_epoch}
print([float(each.sum()) for each in (*kept, *model.parameters())])
"""
STEP = """
optimizer.zero_grad()
output = model(x)  # launch_bound
loss = (output - x[:, :1]).square().mean()
loss.backward()
optimizer.step()
"""
WAITING = STEP.replace("loss.backward()", "if loss.item() < 1e9:\n    loss.backward()")
SCRIPTED = "export = lambda: torch.jit.script(model)"  # so the model's own code must stay as it is
USUAL = {"forward": "", "before": "", "after_epoch": "", "optimizer": "torch.optim.Adam(model.parameters(), 0.01)"}


def training(folder, step=STEP, **parts):
    return Program(folder, TRAINING.format(step=textwrap.indent(step.strip(), " " * 8), **USUAL | parts))


def numbers(printed):
    return [float(each) for each in re.findall(r"-?\d+\.?\d*(?:e-?\d+)?", printed)]


def assert_the_same_results(program):
    """Of the program as it is and with its graph. Gives the edited source."""
    expected, edited = numbers(program.printed()), program.edited(TITLE)
    source = edited.text("main.py")
    assert numbers(program.printed(edited)) == pytest.approx(expected, rel=2e-3, abs=2e-4), source
    return source
