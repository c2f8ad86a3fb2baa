"""`@cuda_graph` replays a function's GPU work as one CUDA graph, so that Python need not launch each kernel.

A graph repeats exactly what it recorded. So there is one for each state of all that the function can read, such as
the shapes of its arrays and any number that a schedule sets. Until a state has come a few times, and whenever the
function cannot be recorded, it runs as written.
"""

import argparse
import collections
import contextlib
import dis
import enum
import functools
import itertools
import operator
import pickle
import random
import sys
import threading
import types
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy

OPERATORS = "call getitem setitem getattr iter next len bool float enter exit add sub mul rmul truediv matmul neg"
CALLED_UNNAMED = ("forward", "backward", *(f"__{each}__" for each in OPERATORS.split()))
PLAIN = (type(None), int, float, complex, str, bytes, range, enum.Enum, numpy.number, numpy.bool_, numpy.dtype)


class GraphKey(NamedTuple):
    held: Any  # by all that the function can read
    modes: Any = ()
    places: Any = ()  # of arrays. Others need a graph of their own, but no trial runs

    @property
    def state(self) -> Any:
        return self.held, self.modes


class Graphs:
    """Those of one function."""

    most = 4  # as each keeps its own memory
    is_recording = False  # any function's graph, which then takes in the work of the others that it calls

    def __init__(self) -> None:
        self.graphs: dict[GraphKey, Any] = {}
        self.runs, self.runs_needed, self.misses = collections.Counter[Any](), 2, 0
        self.calls = itertools.count(1)
        self.surroundings: Any = None
        self.thread = threading.get_ident()  # two at once would share a graph's memory

    @classmethod
    @functools.cache
    def of(cls, code: types.CodeType) -> "Graphs":
        return cls()

    def call(self, function: Any, *arguments: Any) -> Any:
        if Graphs.is_recording or threading.get_ident() != self.thread:
            return self.run(function, arguments)
        self.misses += 1
        # Looking takes time too. So after 64 calls with no graph, it looks only in 16 of each 512.
        is_worth_a_look = self.misses < 64 or self.misses % 512 < 16
        if not (is_worth_a_look and (key := self.key_if_any(function, arguments))):
            return self.run(function, arguments)
        graph = self.graphs.get(key)
        if not graph and self.runs[key.state] >= self.runs_needed:
            self.add_graph(function, arguments)
            graph = self.graphs.get(key)
        if not graph:
            return self.trial_run(key, function, arguments)
        self.misses, graph.replays, graph.last_used = 0, graph.replays + 1, next(self.calls)
        return graph.replay(arguments, self.surroundings)

    def trial_run(self, key: GraphKey, function: Any, arguments: Any) -> Any:
        """A replay runs no Python, so the function must change nothing there, and print nothing."""
        before = self.lasting_part(key), self.host_state(arguments)
        with contextlib.redirect_stdout(WatchedOutput(sys.stdout)) as output:
            results = self.run(function, arguments)
        after = self.can_be_made_anew(results) and not output.was_used and self.key_if_any(function, arguments)
        if after and before == (self.lasting_part(after), self.host_state(arguments)):
            self.runs[key.state] += 1
        if len(self.runs) > 1000:
            self.runs.clear()
        return results

    def add_graph(self, function: Any, arguments: Any) -> None:
        oldest = min(self.graphs, key=lambda key: self.graphs[key].last_used, default=None)
        if oldest and len(self.graphs) == self.most and self.graphs.pop(oldest).replays < 100:
            self.runs_needed *= 2  # recording cost more than that graph saved
        surroundings, attributes = self.surroundings, self.surroundings.attributes_now()
        try:
            Graphs.is_recording = True
            graph = self.record(function, arguments)
            self.graphs[self.key(function, arguments)] = graph
            graph.replays, graph.last_used, graph.keeps_alive = 0, 0, self.surroundings
        except Exception:  # as when it waits for the GPU
            self.runs_needed *= 4
            surroundings.go_back_to(attributes)  # as the function stopped halfway, and now runs from its start
        finally:
            Graphs.is_recording = False

    def key_if_any(self, function: Any, arguments: Any) -> GraphKey | None:
        try:
            return self.key(function, arguments)
        except Exception:  # it can read something that cannot be watched
            return None

    def key(self, function: Any, arguments: Any) -> GraphKey:
        raise NotImplementedError

    def record(self, function: Any, arguments: Any) -> Any:
        raise NotImplementedError

    def can_be_made_anew(self, results: Any) -> bool:
        return True

    def lasting_part(self, key: GraphKey) -> Any:
        return key.held, key.places

    def run(self, function: Any, arguments: Any) -> Any:
        return function(*arguments)

    def host_state(self, arguments: Any) -> Any:
        return random.getstate(), pickle.dumps(numpy.random.get_state())


class WatchedOutput:
    def __init__(self, stream: Any) -> None:
        self.stream, self.was_used = stream, False

    def __getattr__(self, name: str) -> Any:
        self.was_used |= name in ("write", "writelines", "buffer")
        return getattr(self.stream, name)


class Surroundings:
    """All that a function can read: its globals and closure, what those hold, and so on into your own code."""

    plain: tuple[type, ...] = PLAIN

    def __init__(self, function: Any, roots: list[Any]) -> None:
        self.function, self.roots = function, roots
        self.names: set[str] = set()  # that your code reads
        known = None
        while known != self.names:  # each function that is found reads more attributes
            known = set(self.names)
            self.walk([function, *roots])
        self.constants = frozenset([tuple(self.fixed)])  # which remembers its hash
        self.empty = [each for each in self.views if not each]  # as most of a model's are, which are for hooks
        self.filled = [each for each in self.views if each]
        self.getters, self.slot_names = [space.get for space, _ in self.slots], [name for _, name in self.slots]
        self.values, self.sizes = self.read(), list(map(len, self.spaces))

    def walk(self, items: list[Any]) -> None:
        self.fixed: list[Any] = []  # what cannot change unless a name is bound anew
        self.arrays: list[Any] = []
        self.opaque: list[Any] = []  # objects whose whole value is read at each call
        self.views: list[Iterable[Any]] = []  # of containers' present items
        self.slots: list[tuple[Any, str]] = []  # attributes and globals, each with its namespace
        self.spaces: list[Any] = []  # those namespaces, which may get a new name
        self.dicts: list[dict[Any, Any]] = []  # which are put back if a recording fails
        self.shared: set[int] = set()  # objects with more than one name
        seen: dict[int, int] = {}  # by its number, so that it shows which of two objects a second name stands for
        for item in items:
            if isinstance(item, self.plain):
                self.fixed.append((type(item), item))
            elif self.is_array(item):
                self.arrays.append(item)
                items += self.parts_of_array(item, seen)
            elif id(item) in seen:
                self.fixed.append(seen[id(item)])
                self.shared.add(id(item))
            else:
                seen[id(item)] = len(seen)
                parts = self.parts_of(item)
                self.fixed.append((type(item), len(parts)))
                items += parts
        self.seen = seen

    def is_array(self, item: Any) -> bool:
        raise NotImplementedError

    def parts_of_array(self, array: Any, seen: dict[int, int]) -> list[Any]:
        """What tells it from another one at the same address."""
        self.fixed.append(type(array))
        return []

    def parts_of(self, item: Any) -> list[Any]:
        if isinstance(item, (dict, list, tuple, set, collections.deque)):
            is_your_kind = hasattr(item, "__dict__") and is_yours(type(item).__module__)
            return self.contents(item) + ([type(item), *self.attributes(item)] if is_your_kind else [])
        if isinstance(item, Graphs):
            return []
        if callable(item) and (parts := self.parts_of_code(item)) is not None:
            return parts
        if isinstance(item, types.ModuleType):
            return [item.__name__, *(self.attributes(item) if is_yours(item.__name__) else ())]
        if not hasattr(item, "__dict__") or isinstance(item, (numpy.ndarray, random.Random)):
            self.opaque.append(item)
            return []
        return [type(item), *(self.attributes(item) if is_read_by_name(type(item)) else self.contents(vars(item)))]

    def contents(self, container: Any) -> list[Any]:
        if not isinstance(container, dict):
            self.views.append(container)
            return list(container)
        self.dicts.append(container)
        self.views.append(container.values() if container else container)
        self.fixed += [key for key in container if isinstance(key, self.plain)]
        return list(container.values())

    def parts_of_code(self, item: Any) -> list[Any] | None:
        module = getattr(item, "__module__", None) or "builtins"
        if isinstance(item, (types.MethodType, functools.partial)):
            return [getattr(item, name, None) for name in ("__self__", "__func__", "func", "args", "keywords")]
        if isinstance(item, types.FunctionType):
            names = names_in(item.__code__) if is_yours(module) else frozenset()
            self.names |= names - {"__init__", "__init__()"}  # or every attribute would count as read
            named = [name[:-1] for name in names if name.endswith(".")]
            self.fixed.append(item.__code__)
            cells = Closure(item) if item.__closure__ and item is not self.function else ()  # its own are roots
            self.views.append(cells)
            found = self.take(item.__globals__, named)
            classes = [each for each in found if isinstance(each, type) and is_read_by_name(each)]
            constructors = [vars(each).get("__init__") for each in classes]
            return [*found, *constructors, *cells, item.__defaults__, *self.attributes(item)]
        if isinstance(item, type):
            self.fixed.append(item)
            methods = self.attributes(item) + self.take(vars(item), CALLED_UNNAMED)
            found = [getattr(each, "fget", None) or getattr(each, "__func__", each) for each in methods]
            return [*found, *item.__bases__] if is_yours(module) else []
        if isinstance(item, (types.BuiltinFunctionType, types.WrapperDescriptorType, types.MethodDescriptorType)):
            return [item.__qualname__, getattr(item, "__self__", None)]
        return None

    def attributes(self, item: Any) -> list[Any]:
        """Those that your code names. `optimizer.step()` does not read a count that is called `step` too."""
        held = vars(item)
        called = {name for name in held if f"{name}()" in self.names and type(held[name]) not in PLAIN}
        return self.take(held, called | (held.keys() & self.names))

    def take(self, namespace: Any, names: Iterable[str]) -> list[Any]:
        present = sorted(name for name in names if name in namespace)
        self.spaces.append(namespace)
        self.fixed += present
        self.slots += [(namespace, name) for name in present]
        return [namespace[name] for name in present]

    def read(self) -> list[Any]:
        return [*itertools.chain.from_iterable(self.filled), *map(operator.call, self.getters, self.slot_names)]

    def are_those_of(self, roots: list[Any]) -> bool:
        """Whether each name stands for the same as before, which is much quicker to tell than what they all hold."""
        return not self.has_grown() and self.are_alike(self.roots, roots) and self.are_alike(self.values, self.read())

    def are_alike(self, old: list[Any], new: list[Any], depth: int = 4) -> bool:
        if are_the_same(old, new):
            return True
        pairs = itertools.compress(zip(old, new, strict=False), map(operator.is_not, old, new))
        return depth > 0 and len(old) == len(new) and all(self.is_a_copy(*pair, depth - 1) for pair in pairs)

    def is_a_copy(self, old: Any, new: Any, depth: int) -> bool:
        """As a number, a list or a small object of yours is that each step makes anew."""
        kind = type(old)
        if kind is not type(new) or isinstance(old, self.plain):
            return kind is type(new) and bool(old == new)
        if id(old) in self.shared or id(new) in self.seen:
            return False
        if kind.__new__ is object.__new__ and hasattr(old, "__dict__") and is_read_by_name(kind):
            old, new, kind = vars(old), vars(new), dict
        if kind is dict:
            return self.are_alike([*old, *old.values()], [*new, *new.values()], depth)
        return kind in (list, tuple) and self.are_alike(old, new, depth)

    def has_grown(self) -> bool:
        return any(self.empty) or self.sizes != list(map(len, self.spaces))

    def now(self) -> Any:
        return self.constants, *map(self.value_of, self.opaque)

    def value_of(self, item: Any) -> Any:
        with contextlib.suppress(Exception):
            if isinstance(item, numpy.ndarray) and not item.dtype.hasobject:
                return item.shape, zlib.crc32(numpy.ascontiguousarray(item).data)
            return pickle.dumps(item)
        return id(item)

    def attributes_now(self) -> Any:
        return [dict(each) for each in self.dicts], [space.get(name) for space, name in self.slots]

    def go_back_to(self, attributes: Any) -> None:
        dicts, slots = attributes
        for each, before in zip(self.dicts, dicts, strict=True):
            if each.keys() != before.keys() or not all(map(operator.is_, each.values(), before.values())):
                each.clear()
                each.update(before)
        for (space, name), before in zip(self.slots, slots, strict=True):
            if space.get(name) is not before and isinstance(space, dict):
                space[name] = before


class Closure:
    def __init__(self, function: Any) -> None:
        self.function = function

    def __iter__(self) -> Iterator[Any]:
        return iter(closure(self.function))


def closure(function: Any) -> list[Any]:
    try:
        return [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # one has no value yet
        return [cell.cell_contents for cell in function.__closure__ if not repr(cell).endswith("empty>")]


@functools.cache
def names_in(code: types.CodeType) -> frozenset[str]:
    """A global's is marked by a dot after it, and a called method's by brackets. `getattr` may be given any string."""
    names: set[str] = set()
    for each in dis.get_instructions(code):
        if isinstance(each.argval, types.CodeType):
            names |= names_in(each.argval)
        elif each.opname in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL"):
            names.add(f"{each.argval}.")
        elif isinstance(each.argval, str) and "FAST" not in each.opname and "DEREF" not in each.opname:
            is_method = each.opname == "LOAD_METHOD" or "NULL|self" in each.argrepr
            names.add(each.argval + "()" * is_method)
    return frozenset(names)


def is_read_by_name(kind: type) -> bool:
    """The code of a library's class, as that of a scheduler's base, may read any attribute."""
    modules = {each.__module__ for each in kind.__mro__} - {"builtins", "abc", "typing"}
    return all(map(is_yours, modules)) or issubclass(kind, (argparse.Namespace, types.SimpleNamespace))


@functools.cache
def is_yours(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    package = module.partition(".")[0]
    return not (module == __name__ or package == "torch" or package in sys.stdlib_module_names or "-packages" in file)


def are_the_same(these: list[Any], those: list[Any]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))
