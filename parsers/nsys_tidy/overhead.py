"""Time that the profiler took, and time in the driver that the profiler reports apart from the calls."""

from nsys_tidy import facts, ids, schema
from nsys_tidy.bulk import Loader
from trace_tables.columns import NO_TIME, Table, concatenate, keep


def read(loader: Loader) -> Table:
    table = concatenate([loader.load(source) for source in schema.OVERHEADS])
    keep(table, table["end"] != NO_TIME)
    table["name"] = loader.labels(table.pop("nameId"), facts.overhead_name)
    table["thread"] = ids.thread(table.pop("globalTid"))
    return table
