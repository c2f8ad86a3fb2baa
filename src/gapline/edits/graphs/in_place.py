"""What CuPy's and Numba's graphs share: they work on arrays where those lie, and copy nothing in."""

import contextlib
import gc
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from gapline.edits.graphs.replaying import PLAIN, GraphKey, Graphs, Surroundings, closure


class InPlaceGraphs(Graphs):
    """There is one for each set of places in memory, so two buffers that take turns get two."""

    most = 32  # as a pool may give a step's arrays other places for a long while
    watching: type["ArraySurroundings"]
    goes_by_keys = True  # until a recording fails, which may be as it read a number that it does not name

    def key(self, function: Any, arguments: Any) -> GraphKey:
        roots, known = [*closure(function), *arguments], self.surroundings
        if not (known and known.goes_by_keys == self.goes_by_keys and known.are_those_of(roots)):
            known = self.surroundings = self.watching(function, roots, self.goes_by_keys)
        return GraphKey(known.now(), (), tuple(map(known.place_of, known.arrays)))

    def lasting_part(self, key: GraphKey) -> Any:
        """The function may give an attribute or a global another array."""
        in_slots = self.surroundings.arrays_in_slots
        return key.held, [place for at, place in enumerate(key.places) if at not in in_slots]

    def record(self, function: Any, arguments: Any) -> Any:
        went_by_keys = self.goes_by_keys
        self.goes_by_keys &= not self.surroundings.unread
        with hidden(self.surroundings.unread):
            graph = Rebinding(self.graph_of, function, arguments, self.surroundings)
        self.goes_by_keys = went_by_keys
        return graph

    def graph_of(self, function: Any, arguments: Any) -> Any:
        raise NotImplementedError


class Rebinding:
    """A graph whose results include the arrays that its function leaves in attributes and globals."""

    def __init__(self, graph_of: Any, function: Any, arguments: Any, surroundings: "ArraySurroundings") -> None:
        before, self.changed = surroundings.attributes_now(), list[int]()

        def with_what_it_binds(*given: Any) -> Any:
            results, now = function(*given), surroundings.attributes_now()[1]
            self.changed = [at for at, each in enumerate(now) if each is not before[1][at]]
            return results, tuple(now[at] for at in self.changed)

        self.graph = graph_of(with_what_it_binds, arguments)
        if not all(isinstance(surroundings.slots[at][0], dict) for at in self.changed):
            raise RuntimeError("a replay cannot set an attribute of a class")
        surroundings.go_back_to(before)

    def replay(self, arguments: Any, surroundings: "ArraySurroundings") -> Any:
        results, bound = self.graph.replay(arguments, surroundings)
        for number, at in enumerate(self.changed):
            space, name = surroundings.slots[at]
            space[name] = bound[number]
        return results


class ArraySurroundings(Surroundings):
    place_of: Any  # gives an array's address, shape, strides and type

    def __init__(self, function: Any, roots: list[Any], goes_by_keys: bool) -> None:
        self.goes_by_keys = goes_by_keys
        super().__init__(function, roots)
        self.named_values, self.values = roots + self.values, []  # only the latest, so that old arrays are freed
        self.named = [at for at, each in enumerate(self.named_values) if self.is_array(each)]
        named = [self.named_values[at] for at in self.named]
        for array in named:  # those that are left lie in defaults and bound methods
            del self.arrays[list(map(id, self.arrays)).index(id(array))]
        self.arrays[:0] = named
        first_slot = len(self.named_values) - len(self.slots)
        self.arrays_in_slots = {number for number, at in enumerate(self.named) if at >= first_slot}

    def walk(self, items: list[Any]) -> None:
        self.unread: list[tuple[Any, str]] = []
        super().walk(items)

    def parts_of(self, item: Any) -> list[Any]:
        """A dict of settings often holds the time too. So a number counts only if your code names its key."""
        if not (self.goes_by_keys and type(item) is dict and all(type(key) is str for key in item)):
            return super().parts_of(item)
        unread = {key for key, value in item.items() if type(value) in (int, float)} - self.names
        self.unread += [(item, key) for key in unread]
        return [*self.contents(item.keys()), *self.take(item, item.keys() - unread)]

    def parts_of_code(self, item: Any) -> list[Any] | None:
        if type(item).__module__.startswith(("cupy._core.", "numba.")):  # a kernel, which keeps what it was made from
            self.fixed.append(item)
            return []
        return super().parts_of_code(item)

    def are_those_of(self, roots: list[Any]) -> bool:
        """One array may have taken the place of another."""
        if self.has_grown():
            return False
        before, now = self.named_values, roots + self.read()
        if len(before) != len(now):
            return False
        if changed := list(itertools.compress(range(len(now)), map(operator.is_not, before, now))):
            if not all(self.can_stand_for(before[at], now[at]) for at in changed):
                return False
            self.roots, self.named_values, self.arrays[: len(self.named)] = roots, now, map(now.__getitem__, self.named)
        return True

    def can_stand_for(self, old: Any, new: Any) -> bool:
        return type(old) is type(new) and (
            self.is_array(new) or (is_plain(old) and is_plain(new) and repr(old) == repr(new))
        )

    def within_reach(self) -> list[Any]:
        return self.roots + self.arrays

    def maker_of(self, result: Any, for_a_new_array: Callable[[Any], Any]) -> Callable[[list[Any]], Any]:
        """What gives a replay's result, from what is then within reach."""
        if is_plain(result):
            return lambda _: result
        for at, each in enumerate(self.within_reach()):
            if each is result:
                return operator.itemgetter(at)
        if type(result) is tuple:
            makers = [self.maker_of(each, for_a_new_array) for each in result]
            return lambda given: tuple([make(given) for make in makers])
        if not self.is_array(result):
            raise RuntimeError("a replay cannot make that result anew")
        return for_a_new_array(result)  # type: ignore[no-any-return]


class Unreadable:
    def fail(self, *_: Any) -> Any:
        raise RuntimeError("a graph would keep this number")

    __getattribute__ = __bool__ = __eq__ = __repr__ = __float__ = __index__ = fail


@contextlib.contextmanager
def hidden(numbers: list[tuple[Any, str]]) -> Iterator[None]:
    """So that a recording shows that it does without them."""
    before, stand_in = [space[key] for space, key in numbers], Unreadable()
    try:
        for space, key in numbers:
            space[key] = stand_in
        yield
        if any(space.get(key) is not stand_in for space, key in numbers):
            raise RuntimeError("a replay would not set that number")
    finally:
        for (space, key), value in zip(numbers, before, strict=True):
            space[key] = value


def is_plain(item: Any) -> bool:
    return isinstance(item, PLAIN) or (type(item) is tuple and all(map(is_plain, item)))


@contextlib.contextmanager
def no_collection() -> Iterator[None]:
    """What the collector frees may wait for the GPU, which would spoil a recording."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
