"""The paths of ranges: the names of all that are open, outermost first."""

from functools import reduce

import numpy as np

from trace_tables import limits
from trace_tables.arrays import NONE, Array, distinct, pick
from trace_tables.columns import Labels, Table
from trace_tables.errors import TraceError
from trace_tables.nesting import Nesting

SEPARATOR = " > "


class PathTexts:
    def __init__(self, ranges: Table, nesting: Nesting, trace_name: str) -> None:
        """Also gives `ranges` their paths, depths and parents."""
        self._texts = [""]
        self._codes: dict[tuple[int, int], int] = {}
        self._characters = 0
        self._trace_name, self._events = trace_name, nesting.events
        self._names, self._name_codes = ranges["name"].names, ranges["name"].codes.tolist()

        ranges["parent"] = nesting.parents(trace_name, "NVTX ranges")
        count = len(self._name_codes)
        depths, paths = [0] * count + [NONE], [0] * (count + 1)  # the last stands for no parent
        for row, parent in enumerate(ranges["parent"].tolist()):
            depths[row], paths[row] = depths[parent] + 1, self._extend(paths[parent], row)
        ranges["depth"] = np.array(depths[:-1], np.int32)
        ranges["range"] = Labels(np.array(paths[:-1], np.int32), self._texts)
        # Where ranges overlap without nesting, more are open than the innermost and those that hold it.
        self._tangled = pick(ranges["depth"], nesting.innermost) + 1 != nesting.open_counts
        self._of_states = pick(ranges["range"].codes, nesting.innermost, 0)

    def _extend(self, path: int, row: int) -> int:
        key = path, self._name_codes[row]
        code = self._codes.get(key)
        if code is None:
            code = self._codes[key] = len(self._texts)
            name = self._names[key[1]]
            self._texts.append(f"{self._texts[path]}{SEPARATOR}{name}" if path else name)
            self._characters += len(self._texts[-1])
            if self._characters > limits.PATH_CHARACTERS:
                raise TraceError(
                    f"The distinct NVTX paths of {self._trace_name} run to more than the limit of "
                    f"{limits.PATH_CHARACTERS:,} characters. Keep counters out of the names of deeply nested ranges."
                )
        return code

    def of(self, states: Array) -> Labels:
        """For each state, the path of all the ranges that are open in it."""
        if self._tangled.any():
            self._untangle(distinct(states[pick(self._tangled, states, False)]).tolist())
        return Labels(pick(self._of_states, states, 0), self._texts)

    def _untangle(self, states: list[int]) -> None:
        stack: dict[int, int] = {}
        known: dict[tuple[int, ...], int] = {}
        reached = 0
        for state in states:
            for row in self._events[reached : state + 1].tolist():
                if row >= 0:
                    stack[row] = self._name_codes[row]
                else:
                    del stack[~row]
            reached = state + 1
            names = tuple(stack.values())
            if names not in known:
                known[names] = reduce(self._extend, stack, 0)
            self._of_states[state] = known[names]
        self._tangled[states] = False
