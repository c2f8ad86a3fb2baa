"""Each switch, put into a real PyTorch program by the probe, against a program that asks for the opposite."""

import json
import os
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from gapline.capture import probe
from gapline.patterns import host_bound, patterns
from gapline.patterns.shared.pattern import Switch

pytestmark = pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")

PROGRAM = """
import importlib.util, json, os, sys
importlib.util.find_spec("torch")
seen = {"imported early": "torch" in sys.modules}
import torch
from torch.utils.data import DataLoader

try:
    torch.distributions.Normal(0.0, -1.0, True)
except ValueError:
    seen["validates"] = True

class Samples(list):
    def __getitem__(self, index):
        return torch.ones(2).to(torch.float64), os.getpid()

loader = DataLoader(Samples(range(6)), 2, False, None, None, 0, pin_memory=False)
seen |= {"workers": len({int(pids[0]) for _, pids in loader} - {os.getpid()}), "pins": loader.pin_memory}
seen["moves"] = [str(torch.ones(1).to(*given).dtype) for given in ([torch.half], ["cpu", torch.int8, True])]

torch.set_float32_matmul_precision("highest")
torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = False
seen |= {"precision": torch.get_float32_matmul_precision(), "tunes": torch.backends.cudnn.benchmark}

model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ConvTranspose2d(4, 4, 3))
optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
images = model.double().to(memory_format=torch.contiguous_format)(torch.ones(2, 3, 8, 8).double())
images.sum().backward()
optimizer.step()
seen |= {"channels last": not images.is_contiguous(), "fused": optimizer.defaults["fused"]}
torch.nn.Conv1d(1, 1, 1).half()
print(json.dumps(seen))
"""
AS_WRITTEN = {
    "imported early": False,
    "validates": True,
    "workers": 0,
    "pins": False,
    "precision": "highest",
    "tunes": False,
    "channels last": False,
    "fused": None,
    "moves": ["torch.float16", "torch.int8"],
}
SWITCHED = {"imported early": False, "workers": 3, "precision": "high", "moves": AS_WRITTEN["moves"]}
SWITCHED |= dict.fromkeys(["pins", "tunes", "channels last", "fused"], True)


def loop_with(workers, cpus):
    return SimpleNamespace(settings={"cpus": cpus, "torch": {"data_loaders": [{"num_workers": workers}]}})


def every_switch():
    modules = [import_module(type(pattern).__module__) for pattern in patterns().values()]
    fixed = [each for module in modules for each in vars(module).values() if isinstance(each, Switch)]
    return [*fixed, host_bound.more_workers(loop_with(0, cpus=3))]


def printed(tmp_path, program, switches):
    orders = probe.Orders(str(tmp_path), lines=False, switches=[(each.module, each.code) for each in switches])
    command, variables = [sys.executable, "-c", program], os.environ | probe.environment(orders)
    return json.loads(subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True).stdout)


def test_the_program_as_written(tmp_path):
    assert printed(tmp_path, PROGRAM, []) == AS_WRITTEN


def test_every_switch_overrules_the_program(tmp_path):
    assert printed(tmp_path, PROGRAM, every_switch()) == SWITCHED


@pytest.mark.parametrize(("workers", "cpus", "tried"), [(0, 16, 8), (2, 4, 4), (8, 32, 16), (4, 4, None)])
def test_more_workers_are_tried_up_to_the_cores(workers, cpus, tried):
    switch = host_bound.more_workers(loop_with(workers, cpus))
    assert (switch and switch.name) == (tried and f"`num_workers={tried}`")


@pytest.mark.gpu
def test_the_cache_is_kept_and_pinned_batches_reach_the_gpu(tmp_path):
    program = """
import torch
torch.ones(1 << 24, device="cuda")
torch.cuda.empty_cache()
(batch,) = torch.utils.data.DataLoader(range(4), 4, collate_fn=lambda rows: torch.tensor(rows).to(torch.half))
print([int(torch.cuda.memory_reserved() >= 1 << 26), int(batch.is_pinned()), int(batch.to("cuda").sum())])
"""
    assert printed(tmp_path, program, []) == [0, 0, 6]
    assert printed(tmp_path, program, every_switch()) == [1, 1, 6]
