"""Edges with lags, and the earliest times that they allow."""

from typing import NamedTuple

import numpy as np

from gapline.trace.arrays import NONE, Array


class Edges(NamedTuple):
    """Each target comes at least `lag` nanoseconds after its source."""

    source: Array
    target: Array
    lag: Array

    def take(self, rows: Array) -> "Edges":
        return Edges(*(column[rows] for column in self))


def edges(source: Array, target: Array, lag: Array | int = 0) -> Edges:
    """Leaves out those with a missing end."""
    return Edges(source, target, np.broadcast_to(lag, len(source))).take((source != NONE) & (target != NONE))


def joined(*parts: Edges) -> Edges:
    none = Edges(*np.empty((3, 0), np.int64))
    return Edges(*(np.concatenate(column, dtype=np.int64) for column in zip(none, *parts, strict=True)))


def earliest(ordered: Edges, at_least: Array) -> Array:
    """The longest path to each node. All edges into a node must come before any out of it."""
    times = at_least.tolist()
    for source, target, lag in zip(*(column.data for column in ordered), strict=True):
        if (time := times[source] + lag) > times[target]:
            times[target] = time
    return np.fromiter(times, np.int64, len(times))


def in_order(graph: Edges, nodes: int) -> Array:
    """The edges' rows in an order for `earliest`. An edge that would close a cycle, from a wrong guess, is left out."""
    by_target = np.argsort(graph.target, kind="stable")
    if (graph.source < graph.target).all():
        return by_target
    bounds = np.searchsorted(graph.target[by_target], np.arange(nodes + 1)).tolist()
    sources, unvisited, rank, done = graph.source[by_target].tolist(), bounds[:-1], [NONE] * nodes, 0
    for root in range(nodes):
        path = [root] if rank[root] == NONE else []
        while path:
            node = path[-1]
            rank[node] = nodes  # on the path
            if unvisited[node] == bounds[node + 1]:
                rank[path.pop()], done = done, done + 1
                continue
            source = sources[unvisited[node]]
            unvisited[node] += 1
            if rank[source] == NONE:
                path.append(source)
    ranks = np.array(rank)
    rows = np.argsort(ranks[graph.target], kind="stable")
    return rows[ranks[graph.source[rows]] < ranks[graph.target[rows]]]
