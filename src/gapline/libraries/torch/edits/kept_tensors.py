"""Attributes and globals that get a new tensor in each step, for the file that the graph's edit adds."""

import threading
import weakref
from typing import Any

import torch

from gapline.edits.graphs.replaying import GraphKey
from gapline.libraries.torch.edits.cuda_graph import EXTRAS, TorchGraphs
from gapline.libraries.torch.edits.surroundings import is_copied


class KeepingTensors(TorchGraphs):
    """Each counts as an argument, and as a result where the function sets it, as in `self.attention = ...`."""

    most_kept = 512  # which only objects that are themselves new in each step would reach

    def __init__(self) -> None:
        super().__init__()
        self.kept: dict[tuple[int, str], Any] = {}  # the namespace of each
        self.last_seen: list[tuple[Any, dict[Any, Any]]] = []
        self.slots: list[tuple[Any, str]] = []  # those of them that this call carries

    def call(self, function: Any, *arguments: Any) -> Any:
        if threading.get_ident() != self.thread:
            return function(*arguments)
        self.note_new_tensors()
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
        spaces = [each for each in self.surroundings.dicts + self.surroundings.spaces if isinstance(each, dict)]
        self.last_seen = [(space, {name: weakref.ref(each) for name, each in tensors_in(space)}) for space in spaces]
        return super().trial_run(key, function, arguments)

    def note_new_tensors(self) -> None:
        """Since the last trial began, by the names that the function can read."""
        read_whole = set(map(id, self.surroundings.dicts)) if self.last_seen else ()
        for space, seen in self.last_seen:
            for name, tensor in tensors_in(space):
                is_read = self.surroundings.names & {name, f"{name}."} or "_buffers" in space or id(space) in read_whole
                if is_read and not (name in seen and seen[name]() is tensor) and len(self.kept) < self.most_kept:
                    self.kept[id(space), name] = space
        self.last_seen = []


def tensors_in(space: dict[Any, Any]) -> list[tuple[Any, Any]]:
    return [(name, each) for name, each in space.items() if type(each) is torch.Tensor and is_copied(each)]


def swapped(slots: list[tuple[Any, str]], values: Any) -> list[Any]:
    """Gives what they held. One that has been deleted stays so."""
    before = [space.get(name) for space, name in slots]
    for (space, name), value in zip(slots, values, strict=True):
        if name in space:
            space[name] = value
    return before


EXTRAS.append(KeepingTensors)
