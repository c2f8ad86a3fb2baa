"""What the patterns of a busy GPU share: a fix shortens kernels, or does without them."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from gapline.base.units import duration
from gapline.matching.loop import Loop
from gapline.matching.pattern import Family, Match, Pattern, Unclaimed
from gapline.simulate.calls import Kind
from gapline.simulate.graph import Graph
from gapline.trace.arrays import Array, distinct

_BACKWARD_WEIGHT = 1e-3


class BusyPattern(Pattern):
    """A loop has one match of each, as one change to the program mends all its places."""

    family = Family.BUSY
    has_one_caller = False

    @abstractmethod
    def fixed_ns(self, loop: Loop, free: Array) -> Array:
        """How long each of the loop's kernels would take with the fix. No earlier fix changes the `free` ones."""

    def find(self, loop: Loop, left: Unclaimed) -> Iterator[Match]:
        kernels = loop.kernels
        if len(kernels):
            saved = kernels.ns - self.fixed_ns(loop, np.broadcast_to(left.gpu == 1, len(kernels)))
            if saved.sum() > 0:
                yield Match(distinct(kernels.call[saved != 0]), gpu=saved / kernels.ns.clip(min=1))

    def fix(self, graph: Graph, match: Match, loop: Loop) -> None:
        """By shares, so that two fixes of one kernel do not save its time twice."""
        kept = (1 - _saved_by_call(match, loop) / loop.graph.duration.clip(min=1)).clip(min=0)
        graph.duration[match.calls] = (graph.duration * kept)[match.calls]
        gone = np.flatnonzero((kept == 0) & (loop.calls.kind == Kind.KERNEL))
        graph.remove(gone)
        graph.shorten_cpu(gone, loop.pause_ns)

    def blame(self, match: Match, loop: Loop) -> tuple[Array, Array]:
        """A backward pass that the trace cannot tie to its forward lines would put the blame on `backward()`."""
        weight = np.where(loop.origins.borrowed, _BACKWARD_WEIGHT, 1)
        return weight * np.abs(_saved_by_call(match, loop)), np.zeros(len(loop.calls))

    def changed(self, match: Match) -> Array:
        return np.asarray(match.gpu) != 0

    def amount(self, loop: Loop, flags: Array, noun: str, several: str = "") -> tuple[str, str]:
        """How many of some kernels a step has, as in "3 passes a step", and the time that they take."""
        calls = loop.kernels.call[flags]
        ns = loop.mean(distinct(calls), np.bincount(calls, loop.kernels.ns[flags], len(loop.calls)))
        return loop.times(calls, noun, several), duration(ns)


def _saved_by_call(match: Match, loop: Loop) -> Array:
    return np.bincount(loop.kernels.call, match.gpu * loop.kernels.ns, len(loop.calls))
