"""CUDA graphs on the CPU, with their dangers: a replay repeats the recorded operations on the recorded tensors."""

import contextlib
import sys
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def count_a_replay():
    with Path("replays").open("a") as log:
        log.write(".")


class EmulatedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations, self.overwritten = [], []

    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        is_an_upload = "lift_fresh" in operator.name() and arguments[0].dim()
        if is_an_upload and torch._C._only_lift_cpu_tensors():  # the graph keeps it, and copies it in each replay
            operator, arguments = torch.ops.aten.clone.default, (arguments[0].clone(),)
        elif is_an_upload or torch.Tag.data_dependent_output in operator.tags:
            raise RuntimeError("operation not permitted when stream is capturing")
        for value, parameter in zip(arguments, operator._schema.arguments, strict=False):
            if operator._schema.is_mutable or "batch_norm" in operator.name():
                written = "running" in parameter.name or (parameter.alias_info and parameter.alias_info.is_write)
                tensors = [each for each in tree_leaves(value) if written and each is not None]
                self.overwritten += [(each.data, each.data.clone()) for each in tensors]
        result = operator(*arguments, **named or {})
        if not (operator.is_view or torch.Tag.inplace_view in operator.tags):
            self.operations.append((operator, *self.as_they_lie((arguments, named or {}, result))))
        return result

    @staticmethod
    def as_they_lie(values):
        return torch.utils._pytree.tree_map_only(torch.Tensor, lambda each: each.data, values)

    def pool(self):
        return None

    def replay(self):
        count_a_replay()
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for operator, arguments, named, recorded in self.operations:
                for old, new in zip(tree_leaves(recorded), tree_leaves(operator(*arguments, **named)), strict=True):
                    if torch.is_tensor(old) and torch.is_tensor(new) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)


@contextlib.contextmanager
def recording_that_runs_nothing(graph, **_):
    random_state = torch.get_rng_state()
    try:
        with graph:
            yield
    finally:
        for tensor, before in reversed(graph.overwritten):
            tensor.copy_(before)
        torch.set_rng_state(random_state)


class OnTheCpu:
    """torch, as cuda_graph.py sees it."""

    cuda = type(sys)("cuda")
    cuda.is_initialized, cuda.CUDAGraph, cuda.graph = lambda: True, EmulatedGraph, recording_that_runs_nothing
    cuda.stream, cuda.current_stream = contextlib.nullcontext, lambda: None
    cuda.current_device, cuda.mem_get_info = lambda: -1, lambda: (1, 1)
    cuda.memory_reserved = cuda.memory_allocated = int

    def __getattr__(self, name):
        return (lambda *_, **__: None) if name == "zeros" else getattr(sys.modules["torch"], name)


def on_gpu(item):
    return isinstance(item, sys.modules["torch"].Tensor)


def install(helper):
    """The CPU's generator is the GPU's here, which a graph may use. A real GPU's replays are only counted."""
    if torch.cuda.is_available():
        replay = torch.cuda.CUDAGraph.replay
        torch.cuda.CUDAGraph.replay = lambda graph: (count_a_replay(), replay(graph))
        return
    for optimizer in ("adam", "adadelta", "rmsprop"):
        sys.modules[f"torch.optim.{optimizer}"]._get_capturable_supported_devices = lambda **_: ["cpu"]
    helper.update(torch=OnTheCpu(), on_gpu=on_gpu, host_generator=lambda: b"")
