"""One process's calls as a sequence, and a part of it that repeats."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gapline.steps.processes import Does, Process
from gapline.trace.arrays import Array, changes, distinct
from gapline.trace.kernel_classes import OPTIMISER, class_of

FEWEST_ITERATIONS = 3  # two of anything may be chance

_BACKWARD = re.compile(r"backward|bwd|[dw]grad|_bw_", re.IGNORECASE)
_LOOKED_AT = 9  # iterations, to tell what a loop does


class CallSequence:
    """A column is read when it is first asked for. `rows` are positions in the sequence."""

    def __init__(self, process: Process) -> None:
        self.process, self._does = process, process["does"]
        tokens = process["token"].canonical()
        self.token, self._names = tokens.codes, tokens.names  # equal for calls that do the same
        self.time = process["start_ns"]

    def __len__(self) -> int:
        return len(self.token)

    def do(self, what: Does, rows: Array | slice = slice(None)) -> Array:
        """Any of it."""
        return self._does[rows] & np.uint8(what) != 0

    @cached_property
    def frame(self) -> Array:
        return self.process["frame"]

    @cached_property
    def gpu_ns(self) -> Array:
        return self.process["gpu_ns"]

    @cached_property
    def hands_over(self) -> Array:
        """Copies to or from the host, waits, runs a graph, or is another thread's. A step does, and a layer seldom."""
        return self.do(Does.UPLOADS | Does.READS | Does.RUNS_A_GRAPH) | changes(self.process["tid"])

    def launch(self, classes: tuple[str, ...], rows: Array | slice) -> Array:
        """A kernel of one of these classes, outside any graph."""
        return self._named(lambda name: class_of(name) in classes, rows) & ~self.do(Does.RUNS_A_GRAPH, rows)

    def hold(self, kind: str, rows: Array | slice) -> bool:
        """A kernel of this class, in a graph too if the graph is named after it."""
        return bool(self._named(lambda name: class_of(name) == kind, rows).any())

    def update(self, rows: Array | slice) -> Array:
        """Are part of an optimiser's step."""
        return self.do(Does.UPDATES, rows) | self.launch((OPTIMISER,), rows)

    def train(self, rows: Array | slice) -> Array:
        """Are part of that, or of a backward pass."""
        return self.update(rows) | self._named(lambda name: bool(_BACKWARD.search(name)), rows)

    def _named(self, fits: Callable[[str], bool], rows: Array | slice) -> Array:
        tokens, fitting = self.token[rows], np.zeros(len(self._names), bool)
        used = distinct(tokens[self.do(Does.COMPUTES, rows)])
        fitting[used] = [fits(self._names[token]) for token in used.tolist()]
        return fitting[tokens]


@dataclass(frozen=True, eq=False)
class Repeat:
    """Each iteration's first call, and the call after its last."""

    starts: Array
    ends: Array
    holds_a_loop: bool = field(default=False, kw_only=True)  # the user's lines show another loop inside this one

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def calls(self) -> int:
        return int((self.ends - self.starts).sum())

    @cached_property
    def period(self) -> float:
        return float(np.median(self.ends - self.starts))

    @property
    def runs(self) -> "Repeat":
        """Each row of iterations with nothing in between, as one."""
        opens = self.starts != np.roll(self.ends, 1)
        return Repeat(self.starts[opens], self.ends[np.roll(opens, -1)])

    def usual_ns(self, calls: CallSequence) -> float:
        """The shorter of two, so that a pause changes nothing."""
        took = calls.time[self.ends.clip(max=len(calls) - 1)] - calls.time[self.starts]
        return float(np.quantile(took, 0.5, method="lower"))

    def mostly(self, test: Callable[[slice], Array]) -> bool:
        """Whether most iterations have a call that passes."""
        some = slice(None, None, max(1, len(self) // _LOOKED_AT))
        bodies = map(slice, self.starts[some].tolist(), self.ends[some].tolist())
        return bool(np.mean([test(body).any() for body in bodies]) > 0.5)

    def covers(self, length: int) -> Array:
        """Flags for a sequence of this length."""
        edges = np.zeros(length + 1, np.int8)
        edges[self.starts] += 1
        edges[self.ends] -= 1
        return np.cumsum(edges[:-1], dtype=np.int8) > 0
