"""The lines of source that a trace names, as `file:line`."""

from collections.abc import Mapping

import numpy as np

from gapline.base.locations import split_location
from trace_tables.columns import Table, Tables
from trace_tables.places import LINES_DOMAIN


def named_in(tables: Tables) -> set[str]:
    return {*_of_marks(tables["marks"]), *_of_frames(tables["frames"])}


def move(tables: Tables, moved: Mapping[str, str]) -> None:
    """Gives lines the numbers that they have now."""
    if not moved:
        return
    for name, table in tables.items():
        for column in {"name" if name == "marks" else "location"} & table.keys():
            table[column] = table[column].renamed(lambda location: moved.get(location, location))
    frames = zip(_of_frames(tables["frames"]), tables["frames"]["line"].tolist(), strict=True)
    now = [split_location(moved[location])[1] if location in moved else line for location, line in frames]
    tables["frames"]["line"] = np.array(now, np.int32)


def _of_marks(marks: Table) -> list[str]:
    return list(marks["name"][marks["domain"].among(LINES_DOMAIN)].canonical().names)


def _of_frames(frames: Table) -> list[str]:
    return list(map("{}:{}".format, frames["file"].tolist(), frames["line"].tolist()))
