"""PyTorch's operators: how they nest, and which forward one each backward one undoes."""

import re

import numpy as np

from trace_tables import ids
from trace_tables.arrays import NONE, Array, nothing, pick
from trace_tables.columns import Index, Table, sort
from trace_tables.nesting import Nesting, inherited

_BACKWARD = re.compile(r"^autograd::engine::evaluate_function: |^(?!aten::).*Backwards?\d*$|::CopySlices$")


def nest(operators: Table, trace_name: str) -> Nesting:
    sort(operators, "start", "-end", "thread")
    nesting = Nesting(operators)
    operators["parent"] = nesting.parents(trace_name, "operators")
    operators["forward"] = inherited(_forward(operators), operators["parent"])
    return nesting


def _forward(operators: Table) -> Array:
    """Operators show a sequence number until one of them gives it to a backward node, so that one is the last."""
    keys, starts = ids.scoped(ids.pid(operators["thread"]), operators["sequence"]), operators["start"]
    backward = operators["name"].each(lambda name: bool(_BACKWARD.search(name)))
    candidates, nodes = np.flatnonzero(~backward), np.flatnonzero(backward)
    found = pick(candidates, Index(keys[candidates], starts[candidates]).find(keys[nodes], starts[nodes]))
    forward = nothing(len(keys))
    forward[nodes] = np.where(found < nodes, found, NONE)
    return forward
