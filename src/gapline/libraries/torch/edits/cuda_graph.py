"""PyTorch's part of the file that the graph's edit adds."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten

from gapline.edits.graphs.replaying import GraphKey, Graphs, are_the_same
from gapline.libraries.torch.edits.surroundings import TorchSurroundings, is_copied, on_gpu, read_from_closure
from gapline.libraries.torch.edits.views import View, as_views, memory_of

EXTRAS: list[type] = []  # classes that add to every kind of graphs
WHILE_RECORDING: list[Callable[[Any], Any]] = []  # each gives a context for a graph


def cuda_graph(function: Any) -> Callable[..., Any]:
    """For a function that holds its backward pass. Its tensors are copied in, and its results are detached copies."""
    return TrainingGraphs.replaying(function)


def cuda_graph_for_inference(function: Any) -> Callable[..., Any]:
    """Whenever a result of it needs a gradient, it runs as written."""
    return TorchGraphs.replaying(function)


class TorchGraphs(Graphs):
    def __init__(self) -> None:
        super().__init__()
        self.optimizers: list[Any] = []  # that the function steps

    @classmethod
    @functools.cache
    def of(cls, code: Any) -> Any:
        return type(cls.__name__, (*EXTRAS, cls), {})()

    @classmethod
    def replaying(cls, function: Callable[..., Any]) -> Callable[..., Any]:
        has_ranks = torch.distributed.is_available() and torch.distributed.is_initialized()
        if not torch.cuda.is_initialized() or (has_ranks and torch.distributed.get_world_size() > 1):
            return function
        return functools.partial(cls.of(function.__code__).call, function)

    def key(self, function: Any, arguments: Any) -> GraphKey:
        leaves, gpu = leaves_of(arguments), torch.cuda.current_device()
        roots = [*read_from_closure(function), *(each for each in leaves if not is_copied(each)), *self.optimizers]
        if not (self.surroundings and self.surroundings.are_those_of(roots)):
            self.surroundings = TorchSurroundings(function, roots, self.optimizers)
        if self.surroundings.devices | {each.get_device() for each in leaves if on_gpu(each)} != {gpu}:
            raise RuntimeError("a graph holds only the current GPU's work")
        if not self.surroundings.names.isdisjoint({"manual_seed", "manual_seed()"}):
            raise RuntimeError("a replay would not set the seed")
        shapes = [
            is_copied(each) and (each.shape, each.dtype, each.requires_grad, each.is_contiguous()) for each in leaves
        ]
        layout = are_the_same(leaves, list(arguments)) or repr(tree_flatten(arguments)[1])
        precision = torch.is_autocast_enabled() and torch.get_autocast_dtype("cuda")
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), precision
        held = self.surroundings.now(), layout, *shapes
        return GraphKey(held, (modes, torch.cuda.current_stream(), self.cleared_gradients()))

    def add_graph(self, function: Any, arguments: Any) -> None:
        self.surroundings = None  # which may know some objects only by equal, earlier ones
        self.key(function, arguments)
        super().add_graph(function, arguments)

    def cleared_gradients(self) -> tuple[bool, ...]:
        return tuple([each.grad is None for each in self.surroundings.weights])

    def run(self, function: Any, arguments: Any) -> Any:
        stepped: dict[Any, None] = {}
        with register_optimizer_step_pre_hook(lambda optimizer, *_: stepped.setdefault(optimizer)):
            results = function(*arguments)
        self.optimizers = list(stepped)
        return results

    def can_be_made_anew(self, results: Any) -> bool:
        """Not if a list among them has another name too, as a copy would not follow its changes."""
        lists = containers_in(results)
        is_shared = len(set(lists)) < len(lists) or not self.surroundings.seen.keys().isdisjoint(lists)
        return not (is_shared or any(map(self.needs_its_history, tree_flatten(results)[0])))

    def needs_its_history(self, result: Any) -> bool:
        return is_trained(result)

    def host_state(self, arguments: Any) -> Any:
        rates = [group.get("lr") for each in self.optimizers for group in each.param_groups]
        held = [(id(each), each) for each in leaves_of(arguments) + rates]  # tensors are compared only if they are one
        return super().host_state(arguments), held, host_generator()

    def record(self, function: Any, arguments: Any) -> Any:
        return TorchGraph(function, arguments, self.surroundings, self.optimizers)


class TrainingGraphs(TorchGraphs):
    def needs_its_history(self, result: Any) -> bool:
        return is_trained(result) and (result.is_leaf or result.retains_grad)

    def trial_run(self, key: GraphKey, function: Any, arguments: Any) -> Any:
        """What autograd remembers of a step is tied to its stream, and would spoil a recording."""
        results = super().trial_run(key, function, arguments)
        return tree_map(detached, results) if self.can_be_made_anew(results) else results

    def record(self, function: Any, arguments: Any) -> Any:
        """So would any result that the program has kept with its history, unless the weights get new accumulators."""
        has_ranks = torch.distributed.is_available() and torch.distributed.is_initialized()  # whose hooks are on those
        for weight in filter(is_trained, () if has_ranks else filter(is_copied, self.surroundings.weights)):
            node, data = torch.autograd.graph.get_gradient_edge(weight).node, weight.data
            with node.register_hook(id) as after, node.register_prehook(id) as before:
                if len(after.hooks_dict_ref()) + len(before.hooks_dict_ref()) > 2:
                    raise RuntimeError("a replay would not run that hook")
            weight.data = data.new_empty(0, dtype=torch.half if data.dtype == torch.float else torch.float)
            weight.data = data
        return super().record(function, arguments)


class RecordedCall:
    """A call on copies of the arguments' tensors, which each replay fills anew."""

    replays: int

    def __init__(self, arguments: Any, surroundings: Any) -> None:
        leaves, self.given_layout = tree_flatten(arguments)
        self.graph, self.around = torch.cuda.CUDAGraph(), surroundings.dense
        tensors = {at: each for at, each in enumerate(leaves) if is_copied(each)}
        users = collections.Counter(map(memory_of, [*tensors.values(), *self.around]))
        self.shared = {at for at, each in tensors.items() if users[memory_of(each)] > 1}
        self.strided = {at for at, each in tensors.items() if not each.is_contiguous()}
        # With no new version, as by a batch norm. A write through `.data` may change no value until late in the run.
        self.changed_unseen = tensors.keys() - self.shared if "data" in surroundings.names else set()
        with torch.inference_mode(False):  # or they would not count their changes
            self.inputs = [each.detach().clone() if is_copied(each) else each for each in leaves]

    def call(self, function: Any, inputs: list[Any]) -> list[Any]:
        versions = {at: each._version for at, each in enumerate(inputs) if is_copied(each)}
        addresses = [inputs[at].data_ptr() for at in versions]
        outputs, self.layout = tree_flatten(function(*tree_unflatten(inputs, self.given_layout)))
        if not all(is_copied(each) or isinstance(each, TorchSurroundings.plain) for each in outputs):
            raise RuntimeError("a replay cannot make that result anew")
        self.changed = [at for at, version in versions.items() if inputs[at]._version != version]
        self.changed_unseen.difference_update(self.changed)
        if self.shared.intersection(self.changed) or addresses != [inputs[at].data_ptr() for at in versions]:
            raise RuntimeError("a copy cannot stand for a tensor that changes so")
        return outputs  # type: ignore[no-any-return]

    def new_tensors_behind(self, outputs: list[Any], given: list[Any]) -> list[Any]:
        """`given` is what the recording had for the arguments, and for the tensors around."""
        self.views, new = as_views(outputs, given)
        for view in (each for each in self.views if isinstance(each, View) and each.whole in self.strided):
            if view.layout or view.whole not in self.changed:
                raise RuntimeError("of the argument's copy that is a view, and of the argument it may not be")
        return new

    def launch(self, leaves: list[Any]) -> None:
        """What it changes in place, it changes for its caller too."""
        with torch.no_grad():
            copy_into(self.inputs, leaves)
            watched = enumerate(self.inputs if self.replays <= 3 else ())  # as each look waits for the GPU
            before = {at: each.clone() for at, each in watched if is_copied(each) and at not in self.changed}
            self.graph.replay()
            self.changed_unseen |= {at for at in before if not before[at].allclose(self.inputs[at], 0, 0, True)}
            for at in self.changed:
                leaves[at].copy_(self.inputs[at])
            for at in self.changed_unseen:
                if can_be_written(leaves[at]):
                    leaves[at].data.copy_(self.inputs[at])

    def handed_out(self, copies: list[Any], leaves: list[Any]) -> Any:
        wholes = leaves + self.around + copies
        results = [each.among(wholes) if isinstance(each, View) else each for each in self.views]
        return tree_unflatten(results, self.layout)


class TorchGraph(RecordedCall):
    def __init__(self, function: Any, arguments: Any, surroundings: Any, optimizers: list[Any]) -> None:
        if any(map(is_trained, leaves_of(arguments))):
            raise RuntimeError("a gradient cannot leave a graph")
        super().__init__(arguments, surroundings)
        self.weights, self.last_rates = surroundings.weights, list[Any]()
        self.gradients_before = [each.grad for each in self.weights]
        try:
            with capturable(optimizers) as self.rates, recording(self.graph):
                outputs = self.call(function, self.inputs)
                self.put_gradients_where_they_were()
            self.outputs = self.new_tensors_behind(list(map(detached, outputs)), self.inputs + self.around)
            self.gradients_after = [each.grad for each in self.weights]
        finally:
            self.set_gradients(self.gradients_before)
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
        leaves, gradients = leaves_of(arguments), [each.grad for each in self.weights]
        if not are_the_same(self.gradients_before, gradients):
            copy_into(self.gradients_before, gradients)
        rates = [group["lr"] for group, _ in self.rates]
        if any(map(torch.is_tensor, rates)) or not are_the_same(rates, self.last_rates):
            self.last_rates = rates
            for group, rate in self.rates:
                rate.fill_(group["lr"])
        self.launch(leaves)
        if not are_the_same(gradients, self.gradients_after):
            self.set_gradients(self.gradients_after)
        return self.handed_out([each.clone() for each in self.outputs], leaves)

    def set_gradients(self, gradients: list[Any]) -> None:
        for weight, gradient in zip(self.weights, gradients, strict=True):
            if weight.grad is not gradient:
                weight.grad = gradient


@contextlib.contextmanager
def recording(graph: Any, pool: Any = None) -> Iterator[None]:
    torch.clear_autocast_cache()
    try:
        capture = torch.cuda.graph(graph, pool=pool, capture_error_mode="thread_local")
        with torch.cuda.stream(torch.cuda.current_stream()), capture, contextlib.ExitStack() as contexts:
            for each in WHILE_RECORDING:
                contexts.enter_context(each(graph))
            yield
    except Exception:
        with torch.cuda.graph(torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
            torch.zeros(1, device="cuda")  # only a recording that ends well frees the random generator again
        raise
    finally:
        torch.clear_autocast_cache()
    if torch.cuda.mem_get_info()[0] < torch.cuda.memory_reserved() - torch.cuda.memory_allocated():
        raise RuntimeError("beside the graphs' memory, there would be no room for a step as written")


def copy_into(recorded: list[Any], given: Any) -> None:
    if pairs := [(old, new) for old, new in zip(recorded, given, strict=True) if old is not new and is_copied(old)]:
        torch._foreach_copy_(*zip(*pairs, strict=True))


def can_be_written(tensor: Any) -> bool:
    is_expanded = any(size > 1 and not stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return not is_expanded and (torch.is_inference_mode_enabled() or not tensor.is_inference())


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


def leaves_of(arguments: Any) -> list[Any]:
    return list(arguments) if all(map(torch.is_tensor, arguments)) else tree_flatten(arguments)[0]


def containers_in(item: Any) -> list[int]:
    """The identities of those that can change."""
    if not isinstance(item, (tuple, list, dict, collections.deque)):
        return []
    inner = [each for part in (item.values() if isinstance(item, dict) else item) for each in containers_in(part)]
    return inner if isinstance(item, tuple) else [id(item), *inner]


def is_trained(item: Any) -> bool:
    return on_gpu(item) and item.requires_grad


def detached(item: Any) -> Any:
    """A leaf stays as it is, with its gradient."""
    return item.detach() if on_gpu(item) and item.grad_fn else item


def host_generator() -> bytes:
    return bytes(torch.get_rng_state().numpy())
