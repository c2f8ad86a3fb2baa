"""Arrays that lie elsewhere in each call, as the rows of a table do, and so cannot have a graph for each place."""

import collections
import functools
import math
from typing import Any

Place = tuple[int, tuple[int, ...], tuple[int, ...], Any]  # an array's address, shape, strides and type
LARGEST_BUFFER = 32 << 20  # bytes, with the gaps that its strides leave


class Wanderers:
    """Tells them from buffers that take turns. An array is known by its position among what a function can read."""

    round_of_calls = 128

    def __init__(self, most_places: int) -> None:
        self.most_places, self.calls = most_places, 0
        self.positions: set[int] = set()
        self.taking_turns: set[int] = set()  # which were taken for such, and then kept to a few places
        self.addresses = collections.defaultdict[int, set[int]](set)  # in this round

    def among(self, positions: dict[int, int]) -> list[int]:
        return [number for number, at in positions.items() if at in self.positions]

    def note(self, positions: dict[int, int], places: list[Place]) -> None:
        """At first a few places are enough for a small one, as a copy costs far less than a recording."""
        self.calls += 1
        if self.calls % self.round_of_calls == 0:
            settled = {at for at in self.positions if len(self.addresses[at]) <= self.most_places}
            self.positions -= settled
            self.taking_turns |= settled
            self.addresses.clear()
        for number, at in positions.items():
            addresses = self.addresses[at]
            addresses.add(places[number][0])
            if len(addresses) > 4 and at not in self.positions:
                is_likely = at not in self.taking_turns and bytes_in(places[number]) <= 1 << 20
                if is_likely or len(addresses) > self.most_places:
                    self.positions.add(at)


def apart_from_the_rest(numbers: list[int], places: list[Any]) -> list[int]:
    """Those that share no memory with another array, through which a change of their copy would have to show."""
    spans = [span_of(place) if place else (0, 0) for place in places]
    apart = []
    for number in numbers:
        low, high = spans[number]
        if high - low <= LARGEST_BUFFER and sum([start < high and low < end for start, end in spans]) == 1:
            apart.append(number)
    return apart


class OnBuffers:
    """A graph that was recorded on stand-ins for some arguments. It may change them, so they are copied both ways."""

    def __init__(self, graph: Any, buffers: dict[int, Any], surroundings: Any) -> None:
        self.graph = graph
        self.buffers = [(number, each, size_if_dense(surroundings.place_of(each))) for number, each in buffers.items()]

    def replay(self, arguments: Any, surroundings: Any) -> Any:
        for number, buffer, size in self.buffers:
            surroundings.copy(buffer, surroundings.arrays[number], size)
        results = self.graph.replay(arguments, surroundings)
        for number, buffer, size in self.buffers:
            surroundings.copy(surroundings.arrays[number], buffer, size)
        return results


def span_of(place: Place) -> tuple[int, int]:
    """The address of its lowest byte, and the one after its highest."""
    below, above = reach_of(place[1:])
    return place[0] + below, place[0] + above


@functools.lru_cache(1024)
def reach_of(layout: Any) -> tuple[int, int]:
    shape, strides, dtype = layout
    reaches = [max(length - 1, 0) * stride for length, stride in zip(shape, strides, strict=True)]
    return sum(min(each, 0) for each in reaches), sum(max(each, 0) for each in reaches) + dtype.itemsize


def bytes_in(place: Place) -> int:
    return math.prod(place[1]) * int(place[3].itemsize)


def size_if_dense(place: Place) -> int:
    """In bytes, if one plain copy moves all of it and nothing else."""
    return bytes_in(place) if reach_of(place[1:]) == (0, bytes_in(place)) else 0
