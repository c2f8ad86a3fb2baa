"""PyTorch's part of the file that the graph's edit adds."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._pytree import tree_flatten, tree_unflatten

from gapline.edits.graphs.replaying import PLAIN, GraphKey, Graphs, Surroundings, are_the_same, closure

SPARSE_PARTS = {
    torch.sparse_coo: ("_indices", "_values"),
    torch.sparse_csr: ("crow_indices", "col_indices", "values"),
    torch.sparse_csc: ("ccol_indices", "row_indices", "values"),
}


def cuda_graph(function: Any) -> Callable[..., Any]:
    """Its tensors are copied into the graph, and its results are detached copies."""
    if not torch.cuda.is_available():
        return function  # type: ignore[no-any-return]
    return functools.partial(TorchGraphs.of(function.__code__).call, function)


class TorchGraphs(Graphs):
    def __init__(self) -> None:
        super().__init__()
        self.optimizers: list[Any] = []  # that the function steps

    def key(self, function: Any, arguments: Any) -> GraphKey:
        leaves = tree_flatten(arguments)[0]
        roots = [*closure(function), *(each for each in leaves if not is_copied(each)), *self.optimizers]
        if not (self.surroundings and self.surroundings.are_those_of(roots)):
            self.surroundings = TorchSurroundings(function, roots, self.optimizers)
        shapes = [
            (each.shape, each.dtype, each.device, each.requires_grad) if is_copied(each) else 0 for each in leaves
        ]
        modes = torch.is_grad_enabled(), torch.is_autocast_enabled() and torch.get_autocast_dtype("cuda")
        cleared = tuple(each.grad is None for each in self.surroundings.weights)
        return GraphKey((self.surroundings.now(), *shapes), (modes, cleared))

    def run(self, function: Any, arguments: Any) -> Any:
        stepped: dict[Any, None] = {}
        with register_optimizer_step_pre_hook(lambda optimizer, *_: stepped.setdefault(optimizer)):
            results, layout = tree_flatten(function(*arguments))
        self.optimizers = list(stepped)
        return tree_unflatten([each.detach() if on_gpu(each) else each for each in results], layout)

    def host_state(self, arguments: Any) -> Any:
        given = [(id(each), each) for each in tree_flatten(arguments)[0]]  # tensors are compared only if they are one
        return super().host_state(arguments), given, host_generator()

    def record(self, function: Any, arguments: Any) -> Any:
        try:
            return TorchGraph(function, arguments, self.surroundings.weights, self.optimizers)
        except Exception:
            with torch.cuda.graph(torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
                torch.zeros(1, device="cuda")  # only a recording that ends well frees the random generator again
            raise


class TorchGraph:
    def __init__(self, function: Any, arguments: Any, weights: list[Any], optimizers: list[Any]) -> None:
        leaves, layout = tree_flatten(arguments)
        if any(is_copied(each) and each.requires_grad for each in leaves):
            raise RuntimeError("a gradient cannot leave a graph")
        self.graph, self.weights, self.last_rates = torch.cuda.CUDAGraph(), weights, list[Any]()
        self.inputs = [each.clone() if is_copied(each) else each for each in leaves]
        self.gradients_before = [each.grad for each in weights]
        recording = torch.cuda.graph(self.graph, capture_error_mode="thread_local")
        try:
            torch.clear_autocast_cache()
            with capturable(optimizers) as self.rates, torch.cuda.stream(torch.cuda.current_stream()), recording:
                outputs, self.layout = tree_flatten(function(*tree_unflatten(self.inputs, layout)))
                self.put_gradients_where_they_were()
            self.outputs = [each.detach() if on_gpu(each) else each for each in outputs]
            self.gradients_after = [each.grad for each in weights]
        finally:
            torch.clear_autocast_cache()
            self.set_gradients(self.gradients_before)
        if not all(is_copied(each) or isinstance(each, TorchSurroundings.plain) for each in outputs):
            raise RuntimeError("a replay cannot make that result anew")
        if any(each is not None and not is_copied(each) for each in self.gradients_before):
            raise RuntimeError("a sparse gradient cannot be added to in place")

    def put_gradients_where_they_were(self) -> None:
        """Within the graph, so that the next replay finds them there."""
        pairs = zip(self.weights, self.gradients_before, strict=True)
        moved = [(each, old) for each, old in pairs if is_copied(old) and is_copied(each.grad) and each.grad is not old]
        if moved := [(each, old) for each, old in moved if not (old.requires_grad or each.grad.requires_grad)]:
            torch._foreach_copy_([old for _, old in moved], [each.grad for each, _ in moved])
        for weight, old in moved:
            weight.grad = old

    def replay(self, arguments: Any, surroundings: Any) -> Any:
        gradients = [each.grad for each in self.weights]
        for recorded, given in ((self.inputs, tree_flatten(arguments)[0]), (self.gradients_before, gradients)):
            if not are_the_same(recorded, given):
                pairs = [
                    (old, new) for old, new in zip(recorded, given, strict=True) if old is not new and is_copied(old)
                ]
                if pairs:
                    torch._foreach_copy_(*zip(*pairs, strict=True))
        rates = [group["lr"] for group, _ in self.rates]
        if any(map(torch.is_tensor, rates)) or not are_the_same(rates, self.last_rates):
            self.last_rates = rates
            for group, rate in self.rates:
                rate.fill_(group["lr"])
        self.graph.replay()
        if not are_the_same(gradients, self.gradients_after):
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


class TorchSurroundings(Surroundings):
    plain, read_whole = (*PLAIN, torch.Size, torch.dtype, torch.device), (torch.nn.Module,)

    def __init__(self, function: Any, roots: list[Any], optimizers: list[Any]) -> None:
        self.optimizers = list(optimizers)
        super().__init__(function, roots)
        self.arrays = list({id(each): each for each in self.arrays}.values())
        self.dense = list(filter(is_copied, self.arrays))
        self.sparse = [each for each in self.arrays if not is_copied(each)]
        self.weights = [each for each in self.arrays if each.requires_grad and each.is_leaf]

    def is_array(self, item: Any) -> bool:
        return on_gpu(item)

    def parts_of(self, item: Any) -> list[Any]:
        if isinstance(item, torch.Tensor):
            self.opaque.append(item)
            return []
        return self.parts_of_optimizer(item) if isinstance(item, torch.optim.Optimizer) else super().parts_of(item)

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
        if isinstance(item, torch.nn.Module):
            return None
        module = getattr(item, "__module__", None) or ""
        if module.startswith("torch._dynamo") or hasattr(item, "_torchdynamo_orig_callable"):
            return [getattr(item, "_torchdynamo_orig_callable", None)]
        return super().parts_of_code(item)

    def now(self) -> Any:
        parts = [getattr(each, name)() for each in self.sparse for name in SPARSE_PARTS[each.layout]]
        memory = tuple(map(torch.Tensor.data_ptr, self.dense + parts)), tuple(each.shape for each in parts)
        return super().now(), memory, tuple(each.requires_grad for each in self.arrays)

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


def host_generator() -> bytes:
    return bytes(torch.get_rng_state().numpy())


def on_gpu(item: Any) -> bool:
    return isinstance(item, torch.Tensor) and item.is_cuda


def is_copied(item: Any) -> bool:
    """A sparse tensor is read where it lies."""
    return on_gpu(item) and item.layout == torch.strided
