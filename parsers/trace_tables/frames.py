"""The tree of Python calls, in which each node is a whole stack."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from trace_tables import schema
from trace_tables.arrays import NONE
from trace_tables.columns import Labels, Table


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    own: bool
    exact: bool


class CallTree:
    def __init__(self) -> None:
        self._rows: dict[tuple[int, Frame], int] = {}

    def child(self, parent: int, frame: Frame) -> int:
        return self._rows.setdefault((parent, frame), len(self._rows))

    def stack(self, outermost_first: Iterable[Frame]) -> int:
        row = NONE
        for frame in outermost_first:
            row = self.child(row, frame)
        return row

    def table(self) -> Table:
        table: Table = {"parent": np.array([parent for parent, _ in self._rows], np.int32)}
        for place, name in enumerate(Frame._fields):
            values, kind = [frame[place] for _, frame in self._rows], schema.type_of(name)
            table[name] = Labels.of(map(str, values)) if kind is str else np.array(values, kind)
        return table
