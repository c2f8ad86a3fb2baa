"""What CuPy's and Numba's graphs share: they work on arrays where those lie, unless that is elsewhere in each call."""

import contextlib
import gc
import itertools
import operator
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy

from gapline.edits.graphs.replaying import OPERATORS, PLAIN, GraphKey, Graphs, Surroundings, closure
from gapline.edits.graphs.wandering import OnBuffers, Wanderers, apart_from_the_rest, span_of

HOLD_NO_GPU_ARRAY = (numpy.ndarray, numpy.ufunc, slice, random.Random)
MORE_OPERATORS = "getattribute repr eq lt gt le ge index abs invert pow mod floordiv radd rsub rtruediv rpow rmatmul"


class InPlaceGraphs(Graphs):
    """There is one for each set of places in memory, so two buffers that take turns get two."""

    most = 32  # as a pool may give a step's arrays other places for a long while
    watching: type["ArraySurroundings"]
    goes_by_keys = True  # until a recording fails, which may be as it read a number that it does not name
    overwrites_wanderers = True  # in attributes, as a layer does its last input, until a recording reads one

    def __init__(self) -> None:
        super().__init__()
        self.wanderers = Wanderers(self.most)

    def key(self, function: Any, arguments: Any) -> GraphKey:
        roots, known = [*closure(function), *arguments], self.surroundings
        if not (known and known.goes_by_keys == self.goes_by_keys and known.are_those_of(roots)):
            known = self.surroundings = self.watching(function, roots, self.goes_by_keys)
        places = list(map(known.place_of, known.arrays))
        if not Graphs.is_recording:  # so that a new graph is filed under the key that it was made for
            self.wanderers.note(known.may_wander, places)
        known.unused, known.copied = [], []
        if self.wanderers.positions:
            known.do_without(self.wanderers.among(known.rebindable) if self.overwrites_wanderers else [], places)
            known.copy_in(self.wanderers.among(known.arguments) if known.allows_copies else [], places)
        return GraphKey(known.now(), (), tuple(places))

    def lasting_part(self, key: GraphKey) -> Any:
        """The function may give an attribute or a global another array."""
        known = self.surroundings
        return key.held, [known.place_of(each) for at, each in enumerate(known.arrays) if at not in known.in_slots]

    def record(self, function: Any, arguments: Any) -> Any:
        """If it fails, the next one hides less from the function."""
        known, hopes = self.surroundings, (self.overwrites_wanderers, self.goes_by_keys)
        if known.unused:
            self.overwrites_wanderers = False
        elif known.unread:
            self.goes_by_keys = False
        buffers = {number: known.buffer_like(known.arrays[number]) for number in known.copied}
        with hidden(known.unread + list(map(known.slot_of, known.unused))), known.given(buffers) as given:
            graph = Rebinding(self.graph_of, function, given, known)
        self.overwrites_wanderers, self.goes_by_keys = hopes
        return OnBuffers(graph, buffers, known) if buffers else graph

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
        self.first_argument, self.first_slot = len(closure(function)), len(self.named_values) - len(self.slots)
        # These give the positions among the named values, by the arrays' numbers.
        self.arguments = {number: at for number, at in enumerate(self.named) if self.first_argument <= at < len(roots)}
        self.in_slots = {number: at for number, at in enumerate(self.named) if at >= self.first_slot}
        self.rebindable = {number: at for number, at in self.in_slots.items() if type(self.slot_of(number)[0]) is dict}
        self.may_wander = self.arguments | self.rebindable
        self.unused: list[int] = []  # arrays that the function must do without, so that their places do not matter
        self.copied: list[int] = []  # arguments for which the graph has buffers
        sees_all = all(isinstance(each, HOLD_NO_GPU_ARRAY) for each in self.opaque)
        self.allows_copies = sees_all and not self.names & {"base", "ptr"}  # which tell a buffer from a view

    def do_without(self, numbers: list[int], places: list[Any]) -> None:
        """Takes them out of `places`, unless they have another name too, by which the function might know them."""
        others = {place for number, place in enumerate(places) if number not in numbers} if numbers else ()
        self.unused = [number for number in numbers if places[number] not in others]
        for number in self.unused:
            places[number] = None

    def copy_in(self, numbers: list[int], places: list[Any]) -> None:
        """Takes their addresses out of `places`, where a buffer can stand for them."""
        for number in apart_from_the_rest(numbers, places) if numbers else ():
            if likeness := self.likeness(self.arrays[number]):
                self.copied.append(number)
                places[number] = likeness, *places[number][1:]

    def slot_of(self, number: int) -> tuple[Any, str]:
        return self.slots[self.named[number] - self.first_slot]

    def likeness(self, array: Any) -> Any:
        """What a buffer must have in common with it beside the layout, or nothing if none can stand for it."""
        raise NotImplementedError

    def buffer_like(self, array: Any) -> Any:
        raise NotImplementedError

    def copy(self, target: Any, source: Any, size_if_dense: int) -> None:
        raise NotImplementedError

    def maker_of_a_view(self, view: Any, buffer: Any, at: int) -> Callable[[list[Any]], Any]:
        """Of the argument that the buffer stands for."""
        raise RuntimeError("a replay cannot make that result anew")

    @contextlib.contextmanager
    def given(self, buffers: dict[int, Any]) -> Iterator[list[Any]]:
        """The function's arguments, with those in place of some arrays."""
        roots, arrays = self.roots, self.arrays
        self.roots, self.arrays = list(roots), list(arrays)
        for number, buffer in buffers.items():
            self.roots[self.named[number]] = self.arrays[number] = buffer
        try:
            yield self.roots[self.first_argument :]
        finally:
            self.roots, self.arrays = roots, arrays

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

    def maker_of(self, result: Any, for_a_new_array: Any, lists: set[int]) -> Callable[[list[Any]], Any]:
        """What gives a replay's result, from what is then within reach. `lists` are those among the results so far."""
        if is_plain(result):
            return lambda _: result
        for at, each in enumerate(self.within_reach()):
            if each is result and at - len(self.roots) not in self.unused:
                return operator.itemgetter(at)
        kind = type(result)
        if kind is tuple or (kind is list and id(result) not in self.seen.keys() | lists):
            lists.add(id(result))
            makers = [self.maker_of(each, for_a_new_array, lists) for each in result]
            return lambda given: kind([make(given) for make in makers])
        if not self.is_array(result):
            raise RuntimeError("a replay cannot make that result anew")
        for number in self.copied:
            low, high = span_of(self.place_of(self.arrays[number]))
            if low <= self.place_of(result)[0] <= high:
                return self.maker_of_a_view(result, self.arrays[number], self.named[number])
        return for_a_new_array(result)  # type: ignore[no-any-return]


class Unreadable:
    uses = 0  # as the function may catch the error, and go another way

    def fail(self, *_: Any) -> Any:
        Unreadable.uses += 1
        raise RuntimeError("a graph would keep this value")


for operation in f"{OPERATORS} {MORE_OPERATORS}".split():
    setattr(Unreadable, f"__{operation}__", Unreadable.fail)


@contextlib.contextmanager
def hidden(values: list[tuple[Any, str]]) -> Iterator[None]:
    """So that a recording shows that it does without them."""
    before, stand_in, uses = [space[key] for space, key in values], Unreadable(), Unreadable.uses
    try:
        for space, key in values:
            space[key] = stand_in
        yield
        if Unreadable.uses != uses or any(space.get(key) is not stand_in for space, key in values):
            raise RuntimeError("a replay would not read or set that value")
    finally:
        for (space, key), value in zip(values, before, strict=True):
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
