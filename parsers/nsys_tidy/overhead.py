"""Time that the profiler took, and time in the driver that the profiler reports apart from the calls."""

import re

from nsys_tidy import facts, ids, schema
from nsys_tidy.bulk import UNNAMED, Loader
from trace_tables.columns import NO_TIME, Table, concatenate, keep

_KINDS = {
    "load": r"JIT|Compil|(Module|Function) Load|^dlopen",
    "queue_full": r"Command Buffer Full",
    "other": rf"^(Unknown|Undefined|dlclose|{re.escape(UNNAMED)}|)$",
}


def read(loader: Loader) -> Table:
    table = concatenate([loader.load(source) for source in schema.OVERHEADS])
    keep(table, table["end"] != NO_TIME)
    table["name"] = loader.labels(table.pop("nameId"), facts.overhead_name)
    table["kind"], table["thread"] = table["name"].renamed(_kind), ids.thread(table.pop("globalTid"))
    return table


def _kind(name: str) -> str:
    return next((kind for kind, pattern in _KINDS.items() if re.search(pattern, name, re.IGNORECASE)), "profiler")
