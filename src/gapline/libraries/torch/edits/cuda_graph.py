"""`@cuda_graph` replays a function's GPU work as one CUDA graph, so that Python need not launch each kernel.

A graph repeats exactly what it recorded. So there is one for each shape of the arguments and each state of all else
that the function can read, such as `train()` or `eval()` and any number that a schedule sets. Until a state has come
a few times, and whenever the function cannot be recorded, it runs as written. Its results are detached copies.
"""

import argparse
import collections
import contextlib
import dis
import functools
import itertools
import operator
import pickle
import random
import sys
import types
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._pytree import tree_flatten, tree_unflatten

MOST_GRAPHS = 4  # of one function, as each keeps its own memory
CALLED_UNNAMED = ("forward", "backward", "__call__", "__getitem__", "__getattr__", "__iter__", "__len__")
PLAIN = (type(None), int, float, complex, str, bytes, range, torch.Size, torch.dtype, torch.device)


def cuda_graph(function: Any) -> Callable[..., Any]:
    return functools.partial(graphs_of(function.__code__).call, function) if torch.cuda.is_available() else function


@functools.cache
def graphs_of(code: types.CodeType) -> "Graphs":
    return Graphs()


class Graphs:
    def __init__(self) -> None:
        self.graphs: dict[Any, RecordedGraph] = {}
        self.runs, self.runs_needed = collections.Counter[Any](), 2
        self.optimizers: list[Any] = []  # that the function steps
        self.surroundings: Surroundings | None = None

    def call(self, function: Any, *arguments: Any) -> Any:
        leaves, layout = tree_flatten(arguments)
        key = self.key(function, leaves)
        if key not in self.graphs and self.runs[key] >= self.runs_needed:
            self.record(key, function, leaves, layout)
        if key in self.graphs:
            self.graphs[key] = self.graphs.pop(key)  # the least recently used stays first
            return self.graphs[key].replay(leaves)
        before = key[0], random_state()
        stepped: dict[Any, None] = {}
        with register_optimizer_step_pre_hook(lambda optimizer, *_: stepped.setdefault(optimizer)):
            results, result_layout = tree_flatten(function(*arguments))
        self.optimizers = list(stepped)
        # A replay runs no Python, so the function must change nothing there.
        only_arrays = all(isinstance(each, PLAIN) or on_gpu(each) for each in results)
        untouched = are_the_same(leaves, tree_flatten(arguments)[0])
        if only_arrays and untouched and before == (self.key(function, leaves)[0], random_state()):
            self.runs[key] += 1
        if len(self.runs) > 1000:
            self.runs.clear()
        return tree_unflatten([each.detach() if on_gpu(each) else each for each in results], result_layout)

    def key(self, function: Any, leaves: list[Any]) -> Any:
        roots = [*closure(function), *(each for each in leaves if not on_gpu(each)), *self.optimizers]
        if not (self.surroundings and self.surroundings.are_those_of(roots)):
            self.surroundings = Surroundings(function, roots, self.optimizers)
        shapes = tuple((each.shape, each.dtype, each.device) if on_gpu(each) else None for each in leaves)
        modes = torch.is_grad_enabled(), torch.is_autocast_enabled() and torch.get_autocast_dtype("cuda")
        return self.surroundings.now(), shapes, modes, tuple(each.grad is None for each in self.surroundings.weights)

    def record(self, key: Any, function: Any, leaves: list[Any], layout: Any) -> None:
        assert self.surroundings
        del self.runs[key]
        if len(self.graphs) == MOST_GRAPHS and self.graphs.pop(next(iter(self.graphs))).replays < 100:
            self.runs_needed *= 2  # recording cost more than that graph saved
        attributes = self.surroundings.attributes_now()
        try:
            graph = RecordedGraph(function, leaves, layout, self.surroundings.weights, self.optimizers)
            self.graphs[self.key(function, leaves)] = graph
            graph.surroundings = self.surroundings  # so that no other tensor can take the place of one that it uses
        except RuntimeError:  # as when it waits for the GPU
            self.runs_needed *= 4
            self.surroundings.go_back_to(attributes)  # as the function stopped halfway, and now runs from its start
            with torch.cuda.graph(torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
                torch.zeros(1, device="cuda")  # only a recording that ends well frees the random generator again


class RecordedGraph:
    def __init__(
        self, function: Any, leaves: list[Any], layout: Any, weights: list[Any], optimizers: list[Any]
    ) -> None:
        if any(on_gpu(each) and each.requires_grad for each in leaves):
            raise RuntimeError("a gradient cannot leave a graph")
        self.graph, self.weights, self.replays = torch.cuda.CUDAGraph(), weights, 0
        self.surroundings: Surroundings | None = None
        self.inputs = [each.clone() if on_gpu(each) else each for each in leaves]
        self.gradients_before = [each.grad for each in weights]
        recording = torch.cuda.graph(self.graph, capture_error_mode="thread_local")
        try:
            torch.clear_autocast_cache()
            with capturable(optimizers) as self.rates, torch.cuda.stream(torch.cuda.current_stream()), recording:
                outputs, self.layout = tree_flatten(function(*tree_unflatten(self.inputs, layout)))
            self.outputs = [each.detach() if on_gpu(each) else each for each in outputs]
            self.gradients_after = [each.grad for each in weights]
        finally:
            torch.clear_autocast_cache()
            self.set_gradients(self.gradients_before)

    def replay(self, leaves: list[Any]) -> Any:
        gradients = [each.grad for each in self.weights]
        for recorded, given in ((self.inputs, leaves), (self.gradients_before, gradients)):
            if pairs := [
                (old, new) for old, new in zip(recorded, given, strict=True) if old is not new and on_gpu(old)
            ]:
                torch._foreach_copy_(*zip(*pairs, strict=True))
        for group, rate in self.rates:
            rate.fill_(group["lr"])
        self.graph.replay()
        self.replays += 1
        self.set_gradients(self.gradients_after)
        return tree_unflatten([each.clone() if on_gpu(each) else each for each in self.outputs], self.layout)

    def set_gradients(self, gradients: list[Any]) -> None:
        for weight, gradient in zip(self.weights, gradients, strict=True):
            if weight.grad is not gradient:
                weight.grad = gradient


@contextlib.contextmanager
def capturable(optimizers: list[Any]) -> Iterator[list[tuple[dict[str, Any], Any]]]:
    """Moves the optimizers' counts and learning rates to the GPU, where a graph reads them afresh."""
    groups = [(each, group, dict(group)) for each in optimizers for group in each.param_groups if "capturable" in group]
    for optimizer, group, _ in groups:
        for weight in filter(optimizer.state.get, group["params"]):
            state = optimizer.state[weight]
            state.update({name: each.to(weight.device) for name, each in state.items() if torch.is_tensor(each)})
        group.update(capturable=True, lr=torch.empty((), device=group["params"][0].device).fill_(group["lr"]))
    try:
        yield [(group, group["lr"]) for _, group, _ in groups]
    finally:
        for _, group, before in groups:
            group.update(before)


class Surroundings:
    """All that a function can read: its globals and closure, what those hold, and so on into your own code."""

    def __init__(self, function: Any, roots: list[Any], optimizers: list[Any]) -> None:
        self.function, self.roots, self.optimizers = function.__code__, roots, list(optimizers)
        self.names: set[str] = set()
        known = None
        while known != self.names:  # each function that is found reads more attributes
            known, seen, items = set(self.names), set(), [function, *roots]
            self.fixed: list[Any] = []
            self.tensors: list[Any] = []
            self.opaque: list[Any] = []
            self.views: list[Iterable[Any]] = []
            self.slots: list[tuple[Any, str]] = []
            self.dicts: list[dict[Any, Any]] = []
            for item in items:
                if isinstance(item, PLAIN):
                    self.fixed.append((type(item), item))
                elif id(item) not in seen:
                    seen.add(id(item))
                    parts = self.parts_of(item)
                    self.fixed.append((type(item), len(parts)))
                    items += parts
        self.constants = frozenset([tuple(self.fixed)])  # which remembers its hash
        self.values = self.read()
        self.weights = [each for each in self.tensors if each.requires_grad and each.is_leaf]

    def parts_of(self, item: Any) -> list[Any]:
        if on_gpu(item):
            self.tensors.append(item)
            return []
        if isinstance(item, (dict, list, tuple, set, collections.deque)):
            self.dicts += [item] if isinstance(item, dict) else []
            self.views.append(item.values() if isinstance(item, dict) else item)
            return list(self.views[-1])
        if isinstance(item, Graphs):
            return []
        if isinstance(item, torch.optim.Optimizer):
            return self.parts_of_optimizer(item)
        if callable(item) and not isinstance(item, torch.nn.Module) and (parts := self.parts_of_code(item)) is not None:
            return parts
        if isinstance(item, types.ModuleType):
            return self.attributes(item) if is_yours(item.__name__) else []
        if not hasattr(item, "__dict__") or isinstance(item, (torch.Tensor, random.Random)):
            self.opaque.append(item)
            return []
        by_name = is_yours(type(item).__module__) or isinstance(item, (argparse.Namespace, types.SimpleNamespace))
        whole = isinstance(item, torch.nn.Module) or not by_name
        return [type(item), *(self.parts_of(vars(item)) if whole else self.attributes(item))]

    def parts_of_optimizer(self, optimizer: Any) -> list[Any]:
        self.views.append(optimizer.param_groups)
        state, stepped = self.take(vars(optimizer), ["param_groups", "state"])[1], optimizer in self.optimizers
        if stepped:  # its state changes in place, so only a tensor's replacement counts
            self.views += [state.values(), *(each.values() for each in state.values())]
            self.fixed += [id(tensor) for each in state.values() for tensor in each.values()]
        parts = []
        for group in optimizer.param_groups:
            parts += self.take(group, set(group) - {"lr" * ("capturable" in group)} if stepped else ["params"])
        return parts

    def parts_of_code(self, item: Any) -> list[Any] | None:
        module = getattr(item, "__module__", None) or "builtins"
        if module.startswith("torch._dynamo") or hasattr(item, "_torchdynamo_orig_callable"):
            return [getattr(item, "_torchdynamo_orig_callable", None)]
        if isinstance(item, (types.MethodType, functools.partial)):
            return [getattr(item, name, None) for name in ("__self__", "__func__", "func", "args", "keywords")]
        if isinstance(item, types.FunctionType):
            names = names_in(item.__code__) if is_yours(module) else frozenset()
            self.names |= names
            named = [name[:-1] for name in names if name.endswith(".")]
            self.fixed.append(item.__code__)
            self.views += [Closure(item)] * (item.__code__ is not self.function)
            return [*self.take(item.__globals__, named), *closure(item), item.__defaults__]
        if isinstance(item, type):
            self.fixed.append(item)
            methods = self.attributes(item) + self.take(vars(item), CALLED_UNNAMED)
            found = [getattr(each, "fget", None) or getattr(each, "__func__", each) for each in methods]
            return [*found, *item.__bases__] if is_yours(module) else []
        return [] if isinstance(item, (types.BuiltinFunctionType, types.WrapperDescriptorType)) else None

    def attributes(self, item: Any) -> list[Any]:
        """Those that your code names. `optimizer.step()` does not read a count that is called `step` too."""
        held = vars(item)
        return self.take(
            held,
            [
                name
                for name in held
                if name in self.names or (f"{name}()" in self.names and type(held[name]) not in PLAIN)
            ],
        )

    def take(self, namespace: Any, names: Iterable[str]) -> list[Any]:
        present = sorted(name for name in names if name in namespace)
        self.slots += [(namespace, name) for name in present]
        return [namespace[name] for name in present]

    def read(self) -> list[Any]:
        return [*itertools.chain.from_iterable(self.views), *(space.get(name) for space, name in self.slots)]

    def are_those_of(self, roots: list[Any]) -> bool:
        """Whether no name has been bound anew, which is much quicker to tell than what they all hold."""
        return are_the_same(roots + self.read(), self.roots + self.values)

    def attributes_now(self) -> Any:
        slots = [space.get(name) for space, name in self.slots]
        return [dict(each) for each in self.dicts], slots, [each.requires_grad for each in self.tensors]

    def go_back_to(self, attributes: Any) -> None:
        dicts, slots, trained = attributes
        for each, before in zip(self.dicts, dicts, strict=True):
            if each.keys() != before.keys() or not all(map(operator.is_, each.values(), before.values())):
                each.clear()
                each.update(before)
        for (space, name), before in zip(self.slots, slots, strict=True):
            if space.get(name) is not before and isinstance(space, dict):
                space[name] = before
        for tensor, before in zip(self.tensors, trained, strict=True):
            if tensor.is_leaf and tensor.requires_grad != before:
                tensor.requires_grad_(before)

    def now(self) -> Any:
        memory = tuple(map(torch.Tensor.data_ptr, self.tensors)), tuple(each.requires_grad for each in self.tensors)
        return self.constants, memory, tuple(map(value_of, self.opaque))


class Closure:
    def __init__(self, function: Any) -> None:
        self.function = function

    def __iter__(self) -> Iterator[Any]:
        return closure(self.function)


def closure(function: Any) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it has no value yet
            yield cell.cell_contents


@functools.cache
def names_in(code: types.CodeType) -> frozenset[str]:
    """A global's is marked by a dot after it, and a called method's by brackets. `getattr` may be given any string."""
    names: set[str] = set()
    for each in dis.get_instructions(code):
        if isinstance(each.argval, types.CodeType):
            names |= names_in(each.argval)
        elif each.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.add(f"{each.argval}.")
        elif isinstance(each.argval, str) and "FAST" not in each.opname and "DEREF" not in each.opname:
            is_method = each.opname == "LOAD_METHOD" or "NULL|self" in each.argrepr
            names.add(each.argval + "()" * is_method)
    return frozenset(names)


def is_yours(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return module.partition(".")[0] not in (*sys.stdlib_module_names, "torch") and "-packages" not in file


def are_the_same(these: list[Any], those: list[Any]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))


def value_of(item: Any) -> Any:
    with contextlib.suppress(Exception):
        if torch.is_tensor(item):
            return item.shape, value_of(item.detach().contiguous().view(-1).view(torch.uint8).numpy())
        if isinstance(item, numpy.ndarray) and not item.dtype.hasobject:
            return item.shape, zlib.crc32(numpy.ascontiguousarray(item).data)
        return pickle.dumps(item)
    return id(item)


def random_state() -> Any:
    return random.getstate(), pickle.dumps(numpy.random.get_state()), torch.get_rng_state().numpy().tobytes()


def on_gpu(item: Any) -> bool:
    return isinstance(item, torch.Tensor) and item.is_cuda
