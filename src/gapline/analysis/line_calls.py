"""What each of the user's lines calls in one step."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from gapline.simulate.calls import CallKind
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import NONE, codes, groups

_COUNTED = {
    "launches": (CallKind.KERNEL, CallKind.GRAPH),
    "waits": (CallKind.WAIT,),
    "allocations": (CallKind.ALLOC,),
    "uploads": (CallKind.UPLOAD,),
    "downloads": (CallKind.DOWNLOAD,),
}


class LineCalls(NamedTuple):
    location: str
    does: frozenset[str]  # its CUDA functions and kernels
    counts: Counter[str]


def calls_by_line(step: StepProfile) -> dict[str, LineCalls]:
    """In the order in which the lines run."""
    calls, line, names, found = step.calls, step.origins.line, step.calls.trace.kernels["name"], {}
    flags = {name: calls.are(*kinds) for name, kinds in _COUNTED.items()} | {"pageable_copies": calls.pageable}
    function = calls.trace.calls["name"].iloc[calls.row].to_numpy()
    kernel = np.append(names.cat.categories, "")[calls.of_kernel(codes(names), NONE)]
    for rows in sorted(groups(np.flatnonzero(line != NONE), line), key=lambda rows: rows[0]):
        location = step.places.lines[line[rows[0]]]
        counts = Counter({name: step.per_step(rows[own[rows]]) for name, own in flags.items()})
        found[location] = LineCalls(location, frozenset([*function[rows], *kernel[rows]]), counts)
    return found
