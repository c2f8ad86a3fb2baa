"""The lines of source that a trace names, as `file:line`."""

from collections.abc import Mapping

import numpy as np

from trace_tables.columns import Table, Tables


def named_in(tables: Tables) -> set[str]:
    return {*_of_marks(tables["marks"]), *_of_frames(tables["frames"])}


def move(tables: Tables, moved: Mapping[str, str]) -> None:
    """Gives lines the numbers that they have now."""
    if not moved:
        return
    for name, table in tables.items():
        for column in {"name" if name == "marks" else "location"} & table.keys():
            table[column] = table[column].renamed(lambda location: moved.get(location, location))
    now = [moved.get(location, location) for location in _of_frames(tables["frames"])]
    tables["frames"]["line"] = np.array([location.rpartition(":")[2] for location in now], np.int32)


def _of_marks(marks: Table) -> list[str]:
    return list(marks["name"][marks["domain"].among("lines")].canonical().names)


def _of_frames(frames: Table) -> list[str]:
    return list(map("{}:{}".format, frames["file"].tolist(), frames["line"].tolist()))
