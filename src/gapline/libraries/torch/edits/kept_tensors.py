"""Tensors that a model's layers keep as attributes, for the file that the graph's edit adds."""

import threading
from typing import Any

import torch

from gapline.edits.graphs.replaying import GraphKey
from gapline.libraries.torch.edits.cuda_graph import EXTRAS, TorchGraphs
from gapline.libraries.torch.edits.surroundings import is_copied


class KeepingTensors(TorchGraphs):
    """An attribute that the function sets, as in `self.attention = ...`, counts as an argument and as a result."""

    def __init__(self) -> None:
        super().__init__()
        self.kept: dict[tuple[int, str], Any] = {}  # the namespace of each
        self.slots: list[tuple[Any, str]] = []  # those of them that this call carries

    def call(self, function: Any, *arguments: Any) -> Any:
        if threading.get_ident() != self.thread:
            return function(*arguments)
        known = ((space, name) for (_, name), space in self.kept.items() if name in space)
        slots = self.slots = [(space, name) for space, name in known if space[name] is None or is_copied(space[name])]
        values = swapped(slots, [None] * len(slots))
        try:
            results, new = super().call(function, *arguments, *values)
            values = [new.get(at, each) for at, each in enumerate(values)]
            return results
        finally:
            swapped(slots, values)

    def carrying(self, function: Any) -> Any:
        slots = self.slots

        def with_its_attributes(*given: Any) -> Any:
            count = len(given) - len(slots)
            swapped(slots, given[count:])
            try:
                results = function(*given[:count])
            finally:
                now = swapped(slots, [None] * len(slots))
            return results, {at: each for at, each in enumerate(now) if each is not given[count + at]}

        return with_its_attributes

    def run(self, function: Any, arguments: Any) -> Any:
        return super().run(self.carrying(function), arguments)

    def record(self, function: Any, arguments: Any) -> Any:
        return super().record(self.carrying(function), arguments)

    def trial_run(self, key: GraphKey, function: Any, arguments: Any) -> Any:
        layers = [each for each in self.surroundings.dicts + self.surroundings.spaces if "_buffers" in each]
        spaces = [(each, dict(each)) for layer in layers for each in (layer, layer["_buffers"])]
        results = super().trial_run(key, function, arguments)
        for space, before in spaces:
            for name, value in space.items():
                if value is not before.get(name) and type(value) is torch.Tensor and is_copied(value):
                    self.kept[id(space), name] = space
        return results


def swapped(slots: list[tuple[Any, str]], values: Any) -> list[Any]:
    """Gives what they held. One that has been deleted stays so."""
    before = [space.get(name) for space, name in slots]
    for (space, name), value in zip(slots, values, strict=True):
        if name in space:
            space[name] = value
    return before


EXTRAS.append(KeepingTensors)
