"""The streams that a trace used, and their devices."""

import numpy as np

from trace_tables import ids
from trace_tables.arrays import NONE, changes
from trace_tables.columns import Labels, Table


def devices(*tables: Table) -> dict[tuple[int, int], int]:
    """The device of each (pid, stream) that the rows name, according to the first table that has it."""
    found: dict[tuple[int, int], int] = {}
    for table in tables:
        rows = changes(table["pid"], table["stream"], table["device"]) & (table["stream"] != NONE)
        codes, pairs = ids.pairs(table["pid"][rows], table["stream"][rows])
        highest = np.full(len(pairs), NONE, np.int32)
        np.maximum.at(highest, codes, table["device"][rows])
        found = dict(zip(pairs, highest.tolist(), strict=True)) | found
    return found


def table(described: dict[tuple[int, int], tuple[str, int]], *users: Table) -> Table:
    used = dict(sorted(devices(*users).items()))
    facts = [described.get(stream, ("unknown", 0)) for stream in used]
    return {
        "pid": np.array([pid for pid, _ in used], np.int32),
        "device": np.array(list(used.values()), np.int32),
        "stream": np.array([stream for _, stream in used], np.int32),
        "kind": Labels.of(kind for kind, _ in facts),
        "priority": np.array([priority for _, priority in facts], np.int32),
    }
