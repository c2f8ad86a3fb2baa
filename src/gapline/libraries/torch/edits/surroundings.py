"""What a function can read of PyTorch's, for the file that the graph's edit adds."""

import contextlib
import dis
import functools
import inspect
import itertools
import operator
import types
from collections.abc import Iterator
from typing import Any

import torch

from gapline.edits.graphs.replaying import PLAIN, Surroundings, is_yours, names_in

SPARSE_PARTS = {
    torch.sparse_coo: ("_indices", "_values"),
    torch.sparse_csr: ("crow_indices", "col_indices", "values"),
    torch.sparse_csc: ("ccol_indices", "row_indices", "values"),
}
FIND_ANY_LAYER = {"getattr.", "_modules", "children()", "modules()", "named_children()", "named_modules()"}
HOOKS_OF = operator.attrgetter("_backward_hooks"), operator.attrgetter("_post_accumulate_grad_hooks")


class TorchSurroundings(Surroundings):
    plain = (*PLAIN, torch.Size, torch.dtype, torch.device)

    def __init__(self, function: Any, roots: list[Any], optimizers: list[Any]) -> None:
        self.optimizers, self.weights = list(optimizers), list[Any]()
        super().__init__(function, roots)
        self.arrays = list({id(each): each for each in self.arrays}.values())
        self.dense = list(filter(is_copied, self.arrays))
        self.sparse = [each for each in self.arrays if not is_copied(each)]
        self.weights = [each for each in self.arrays if each.is_leaf and can_have_a_gradient(each)]  # frozen ones too
        self.devices, self.identities = {each.get_device() for each in self.arrays}, list(map(id, self.arrays))
        self.values = self.read()

    def is_array(self, item: Any) -> bool:
        return on_gpu(item)

    def parts_of_array(self, array: Any, seen: dict[int, int]) -> list[Any]:
        """With its hooks, and what your code has hung on it, such as a mask."""
        is_new, strides = id(array) not in seen, array.stride() if is_copied(array) else None
        self.fixed.append((seen.setdefault(id(array), len(seen)), array.shape, strides, array.dtype))
        return [*self.attributes(array), *(hooks(array) for hooks in HOOKS_OF)] if is_new else []

    def read(self) -> list[Any]:
        values = super().read()
        values += itertools.chain(map(HOOKS_OF[0], self.weights), map(HOOKS_OF[1], self.weights))
        return values

    def parts_of(self, item: Any) -> list[Any]:
        if isinstance(item, torch.Tensor):
            self.opaque.append(item)
            return []
        if isinstance(item, torch.nn.Module):
            return self.parts_of_model(item)
        if type(item).__module__ == "torch.cuda.streams":
            raise RuntimeError("a graph would not time an event, and may miss another stream's work")
        return self.parts_of_optimizer(item) if isinstance(item, torch.optim.Optimizer) else super().parts_of(item)

    def parts_of_model(self, model: Any) -> list[Any]:
        """All that it holds, as PyTorch reads that too, but for a trainer or a metric that no code asks for."""
        held, layers = vars(model), model._modules
        if "_is_replica" in held or (isinstance(model, torch.nn.DataParallel) and len(model.device_ids) > 1):
            raise RuntimeError("a graph would miss the work of the other GPUs")
        own = (held | layers).items() if is_yours(type(model).__module__) else ()
        if not (unread := {name for name, each in own if is_of_a_library(each)}):
            return [type(model), *self.contents(held)]
        reads_any_layer = self.names & FIND_ANY_LAYER or hasattr(type(model), "__getitem__")
        unread -= names_behind(type(model), self.names) | (layers.keys() if reads_any_layer else set())
        return [
            type(model),
            *self.take(held, held.keys() - unread - {"_modules"}),
            *self.take(layers, layers.keys() - unread),
        ]

    def parts_of_optimizer(self, optimizer: Any) -> list[Any]:
        self.views.append(optimizer.param_groups)
        state, stepped = self.take(vars(optimizer), ["param_groups", "state"])[1], optimizer in self.optimizers
        if stepped:  # its state changes in place, so only a tensor's replacement counts
            self.views += [state.values(), *(each.values() for each in state.values())]
            self.fixed += [id(tensor) for each in state.values() for tensor in each.values()]
        parts = self.take(vars(optimizer), ["_optimizer_step_pre_hooks", "_optimizer_step_post_hooks"])
        if not type(optimizer).__module__.startswith("torch."):  # it may count steps, or wrap another
            others = vars(optimizer).keys() - {"param_groups", "state", "defaults"}
            parts += [type(optimizer), *self.take(vars(optimizer), others)]
        for group in optimizer.param_groups:
            if stepped:
                parts += self.take(group, group.keys() - ({"lr"} if "capturable" in group else set()))
            else:
                parts += self.take(group, group.keys() if "param_groups" in self.names else ["params"])
        return parts

    def parts_of_code(self, item: Any) -> list[Any] | None:
        if isinstance(item, torch.nn.Module):
            return None
        module = getattr(item, "__module__", None) or ""
        if module.startswith("torch._dynamo") or hasattr(item, "_torchdynamo_orig_callable"):
            return [getattr(item, "_torchdynamo_orig_callable", None)]
        return super().parts_of_code(item)

    def now(self) -> Any:
        parts = [getattr(each, name)() for each in self.sparse for name in SPARSE_PARTS[each.layout]]
        memory = tuple(map(torch.Tensor.data_ptr, self.dense + parts)), tuple(each.shape for each in parts)
        trained = itertools.compress(self.identities, map(operator.attrgetter("requires_grad"), self.arrays))
        return super().now(), memory, tuple(trained)

    def value_of(self, item: Any) -> Any:
        if torch.is_tensor(item):
            with contextlib.suppress(Exception):
                return item.shape, super().value_of(item.detach().contiguous().view(-1).view(torch.uint8).numpy())
        return super().value_of(item)

    def attributes_now(self) -> Any:
        return super().attributes_now(), [each.requires_grad for each in self.arrays]

    def go_back_to(self, attributes: Any) -> None:
        super().go_back_to(attributes[0])
        for tensor, before in zip(self.arrays, attributes[1], strict=True):
            if tensor.is_leaf and tensor.requires_grad != before:
                tensor.requires_grad_(before)


def read_from_closure(function: Any) -> Iterator[Any]:
    """Of a model that it uses only as in `self.net(x)`, just those parts. A metric beside them changes in each step."""
    for cell, names in zip(function.__closure__ or (), attributes_read(function.__code__), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            kind = type(value := cell.cell_contents)
            is_a_plain_model = getattr(kind, "__getattr__", None) is torch.nn.Module.__getattr__
            if is_a_plain_model and names and not any(hasattr(kind, name) for name in names):
                yield from (getattr(value, name, None) for name in names)
            else:
                yield value


@functools.cache
def attributes_read(code: types.CodeType) -> list[list[str]]:
    """For each variable of its closure. One that is used in any other way has none."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    uses: dict[str, set[str]] = {name: set() for name in code.co_freevars}
    for each, following in itertools.pairwise(instructions):
        if each.opname == "LOAD_DEREF" and each.argval in uses and following.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            uses[each.argval].add(following.argval)
        elif each.opcode in (*dis.hasfree, *dis.haslocal):
            for name in uses.keys() & (each.argval if isinstance(each.argval, tuple) else [each.argval]):
                uses[name].add("")
    return [[] if "" in names else sorted(names) for names in uses.values()]


def can_have_a_gradient(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def is_of_a_library(item: Any) -> bool:
    if any(kind.__module__.startswith("torchmetrics.") for kind in type(item).__mro__):
        return True
    is_data = callable(item) or isinstance(item, (torch.Tensor, dict))
    return hasattr(item, "__dict__") and not is_data and not is_yours(type(item).__module__)


def names_behind(kind: type, names: set[str]) -> set[str]:
    """Those, and all that the methods and properties of the class by those names go on to name."""
    found = list({name.removesuffix("()") for name in (*names, "forward")})
    for name in found:
        for member in (vars(base)[name] for base in kind.__mro__ if name in vars(base)):
            if code := getattr(inspect.unwrap(getattr(member, "fget", member)), "__code__", None):
                found += {each.removesuffix("()") for each in names_in(code)}.difference(found)
    return set(found)


def on_gpu(item: Any) -> bool:
    return isinstance(item, torch.Tensor) and item.is_cuda


def is_copied(item: Any) -> bool:
    """A sparse tensor is read where it lies."""
    return on_gpu(item) and item.layout == torch.strided
