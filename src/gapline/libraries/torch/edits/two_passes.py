"""A graph each for a function's forward and backward pass, for the file that the graph's edit adds."""

import contextlib
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from gapline.edits.graphs.replaying import GraphKey
from gapline.libraries.torch.edits.cuda_graph import (
    RecordedCall,
    TorchGraphs,
    copy_into,
    is_trained,
    leaves_of,
    recording,
)
from gapline.libraries.torch.edits.surroundings import is_copied

# A replay runs no hook, and the stand-ins of the program's tensors have no gradients.
HOOKS = (torch.Tensor.register_hook, torch.Tensor.retain_grad, torch.Tensor.grad_fn.__get__)
GRADIENTS = (torch.Tensor.grad.__get__, torch.Tensor.grad.__set__, torch.Tensor.backward, torch.autograd.backward)


def cuda_graph_with_backward(function: Any) -> Callable[..., Any]:
    """For a function whose results get their gradients later. That backward pass is a graph too."""
    return PassGraphs.replaying(function)


class PassGraphs(TorchGraphs):
    """A call that comes before the last one's backward pass, as in a GAN, gets a graph of its own."""

    most = 8

    def key(self, function: Any, arguments: Any) -> GraphKey:
        with torch.autograd.graph.disable_saved_tensors_hooks("a checkpoint expects the same work twice"):
            key = super().key(function, arguments)
        key = key._replace(modes=(key.modes, are_independent(leaves_of(arguments) + self.surroundings.dense)))
        keys = (key._replace(places=number) for number in range(self.most // 2))
        return next(each for each in keys if each not in self.graphs or not self.graphs[each].awaits_backward())

    def cleared_gradients(self) -> tuple[bool, ...]:
        return ()

    def run(self, function: Any, arguments: Any) -> Any:
        return function(*arguments)

    def needs_its_history(self, result: Any) -> bool:
        return False

    def record(self, function: Any, arguments: Any) -> Any:
        return ForwardGraph(function, arguments, self.surroundings)


class Branch(NamedTuple):
    """Results that share a backward pass, by their numbers. Another branch's may come at another time, as in a GAN."""

    results: list[int]
    sources: list[int]


class Pass:
    """Results that autograd has recorded from stand-ins of the program's tensors."""

    def __init__(self, results: list[Any], sources: list[Any]) -> None:
        self.results, self.sources = results, sources
        self.differentiable = list(filter(is_trained, results))
        self.branches = [Branch(list(range(len(self.differentiable))), list(range(len(sources))))]

    def copies(self, lease: "Lease") -> list[Any]:
        """Of its results. Their gradients flow to the lease's tensors."""
        numbered: dict[int, Any] = {}
        with torch.autograd.graph.saved_tensors_hooks(lease, lease):
            for branch in self.branches if self.differentiable else ():
                copies = Connection.apply(lease, branch, *(lease.tensors[at] for at in branch.sources))
                numbered.update(zip(branch.results, copies, strict=True))
        connected = map(numbered.get, range(len(numbered)))
        return [
            (next(connected) if each.requires_grad else each.clone()) if is_copied(each) else each
            for each in self.results
        ]

    def backward(self, gradients: Any) -> Any:
        pairs = [pair for pair in zip(self.differentiable, gradients, strict=True) if pair[1] is not None]
        if not pairs:
            return [None] * len(self.sources)
        outputs, given = zip(*pairs, strict=True)
        return torch.autograd.grad(outputs, self.sources, given, True, torch.is_grad_enabled(), allow_unused=True)


class Lease:
    """As the hook of a saved tensor, it lives for as long as a backward pass may come."""

    def __init__(self, own: Pass, tensors: list[Any], earlier: "Lease | None" = None) -> None:
        self.own, self.tensors, self.earlier = own, tensors, earlier

    def __call__(self, saved: Any) -> Any:
        return saved


class Connection(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, lease: Lease, branch: Branch, *tensors: Any) -> Any:
        context.lease, context.branch = weakref.ref(lease), branch
        context.set_materialize_grads(False)
        context.save_for_backward(torch.empty(0, device="cpu"))
        return tuple(lease.own.differentiable[at].clone() for at in branch.results)

    @staticmethod
    def backward(context: Any, *given: Any) -> Any:
        _, lease = context.saved_tensors, context.lease()  # the first raises autograd's error, if they are freed
        numbered = dict(zip(context.branch.results, given, strict=True))
        gradients = [numbered.get(at) for at in range(len(lease.own.differentiable))]
        if torch.is_grad_enabled():  # these gradients are to have gradients of their own
            stand_ins = [None if each is None else each.detach().requires_grad_() for each in gradients]
            further = Pass(Pass.backward(lease.own, stand_ins), lease.own.sources + present(stand_ins))
            found = further.copies(Lease(further, lease.tensors + present(gradients), lease))
        else:
            found = lease.own.backward(gradients)
        return None, None, *(found[at] for at in context.branch.sources)


class ForwardGraph(RecordedCall, Pass):
    """Autograd's record of it is kept, and each replay fills the tensors anew that are saved there."""

    def __init__(self, function: Any, arguments: Any, surroundings: Any) -> None:
        RecordedCall.__init__(self, arguments, surroundings)
        leaves, around = leaves_of(arguments), self.around
        # The program's own tensors are tied to another stream than a recording's, and count their changes.
        stand_ins = [
            each.data.requires_grad_(own.requires_grad) if is_copied(each) else each
            for each, own in zip(self.inputs + around, leaves + around, strict=True)
        ]
        no_checkpoints = torch.autograd.graph.disable_saved_tensors_hooks("a replay would not run this hook")
        standing_in = StandingIn(around, stand_ins[len(leaves) :], are_independent(leaves + around))
        with recording(self.graph), no_checkpoints, standing_in:
            outputs = self.call(function, stand_ins[: len(leaves)])
        outputs = self.new_tensors_behind(standing_in.swapped(outputs), stand_ins)
        if any(stand_ins[at].grad_fn for at in self.changed):
            raise RuntimeError("its caller's tensor would not get that gradient")
        histories = [history_of(each) for each in outputs if is_trained(each)]
        sinks = list({node: None for nodes in histories for node in nodes if hasattr(node, "variable")})
        Pass.__init__(self, outputs, [node.variable for node in sinks])
        self.branches = branches_of(histories, sinks)
        places = {id(each): at for at, each in enumerate(stand_ins)}
        self.places = [places[id(each)] for each in self.sources]  # which fails for one that is no stand-in
        self.backward_graphs: dict[tuple[bool, ...], Any] = {}  # by which results get a gradient
        self.unrecorded: list[Any] = []
        self.awaits_backward: Any = lambda: None

    def replay(self, arguments: Any, surroundings: Any) -> Any:
        if self.unrecorded:
            with torch.no_grad():
                self.record_backward()
        self.launch(leaves := leaves_of(arguments))
        tensors = leaves + self.around
        lease = Lease(self, [tensors[at] for at in self.places])
        self.awaits_backward = weakref.ref(lease)
        return self.handed_out(self.copies(lease), leaves)

    def backward(self, gradients: Any) -> Any:
        given = tuple(each is not None for each in gradients)
        if recorded := self.backward_graphs.get(given):
            graph, inputs, results = recorded
            copy_into(inputs, gradients)
            graph.replay()
            copies = iter(torch._foreach_mul(present(results), 1))  # which autograd may keep
            return [None if each is None else next(copies) for each in results]
        if given not in self.backward_graphs:
            self.unrecorded = [None if each is None else each.clone() for each in gradients]
        return super().backward(gradients)

    def record_backward(self) -> None:
        inputs, self.unrecorded = self.unrecorded, []
        given, graph = tuple(each is not None for each in inputs), torch.cuda.CUDAGraph()
        self.backward_graphs[given] = None  # if it cannot be recorded, autograd goes on launching it
        with contextlib.suppress(Exception):
            with recording(graph, self.graph.pool()), torch.autocast("cuda", enabled=False):
                results = super().backward(inputs)
            if present(results) and all(map(is_copied, present(results))):
                self.backward_graphs[given] = graph, inputs, results


class StandingIn(torch.overrides.TorchFunctionMode):
    def __init__(self, tensors: list[Any], stand_ins: list[Any], may_differentiate: bool) -> None:
        super().__init__()
        self.refused = HOOKS + GRADIENTS + (() if may_differentiate else (torch.autograd.grad,))
        self.stand_ins = dict(zip(map(id, tensors), stand_ins, strict=True))
        self.originals = dict(zip(map(id, stand_ins), tensors, strict=True))

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        if function in self.refused:
            raise RuntimeError("a replay would not do this")
        result = function(*self.swapped(arguments), **self.swapped(named or {}))
        return self.originals.get(id(result), result)

    def swapped(self, item: Any) -> Any:
        if type(item) is dict:
            return {name: self.swapped(each) for name, each in item.items()}
        if type(item) in (list, tuple):
            return type(item)(map(self.swapped, item))
        return self.stand_ins.get(id(item), item)


def are_independent(tensors: list[Any]) -> bool:
    """As their stand-ins are, or a derivative by one would miss its hooks, and the way through another."""
    trained = list(filter(is_trained, tensors))
    are_plain = all(each.is_leaf and not each._backward_hooks for each in trained)
    return are_plain and len(set(map(id, trained))) == len(trained)


def present(tensors: Any) -> list[Any]:
    return [each for each in tensors if each is not None]


def history_of(tensor: Any) -> list[Any]:
    """Autograd's nodes that its gradient flows through."""
    nodes = [torch.autograd.graph.get_gradient_edge(tensor).node]
    seen = {None, *nodes}
    for node in nodes:
        for earlier, _ in node.next_functions:
            if earlier not in seen:
                seen.add(earlier)
                nodes.append(earlier)
    if any(isinstance(node, torch.autograd.function.BackwardCFunction) for node in nodes):
        raise RuntimeError("a replay would not run the Python of that backward pass")
    return nodes


def branches_of(histories: list[list[Any]], sinks: list[Any]) -> list[Branch]:
    """Two results belong together if the backward pass of one frees a tensor that the other's needs."""
    found: list[tuple[list[int], set[Any]]] = []
    for number, history in enumerate(histories):
        numbers, nodes = [number], set(history)
        for other in [each for each in found if any(map(saves_a_tensor, each[1] & nodes))]:
            found.remove(other)
            numbers, nodes = other[0] + numbers, other[1] | nodes
        found.append((numbers, nodes))
    return [Branch(numbers, [at for at, sink in enumerate(sinks) if sink in nodes]) for numbers, nodes in found]


def saves_a_tensor(node: Any) -> bool:
    return any(name.startswith("_raw_saved_") for name in dir(node))
