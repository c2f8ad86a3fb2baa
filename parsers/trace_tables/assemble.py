"""From a parser's events to the tidy tables. Nothing here imports pandas, which takes longer than most reads."""

from collections import Counter

import numpy as np

from trace_tables import (
    api,
    collectives,
    gaps,
    health,
    ids,
    limits,
    privacy,
    probe_marks,
    ranks,
    schema,
    streams,
    unclosed,
)
from trace_tables import calls as api_calls
from trace_tables.arrays import NONE
from trace_tables.columns import NO_TIME, Labels, Table, Tables, compact, compact_all, keep, length, sort
from trace_tables.events import Events, Fault
from trace_tables.places import LINES_DOMAIN, Places
from trace_tables.progress import Progress, silent

_ACTIVE = (*schema.GPU_WORK, "calls")
_CONTEXT = ("ranges", "marks", "overhead", "operators", "stacks")


def assemble(events: Events, progress: Progress = silent) -> Tables:
    """The tables of `schema.COLUMNS`. It uses up the events. Raises TraceError if they cannot be read."""
    progress("Matching launches", None)
    tables = activity(events, set_out(events), progress)
    return finish(events, tables, health.count(events))


def set_out(events: Events, invalid: int = 0) -> Places:
    """Puts in order all but the calls and their work. `invalid` counts the rows that were left out before."""
    probe_marks.restore(events)
    privacy.strip_context(events, LINES_DOMAIN)
    events.span = _check_times(events, invalid)
    unclosed.sort_and_repair(events.ranges)
    sort(events.marks, "start", "thread", "domain", "name")
    sort(events.stacks, "start", "thread")
    sort(events.overhead, "start", "end", "thread", "name")
    events.overhead["kind"] = events.overhead["name"].renamed(api.overhead_kind)
    return Places(events)


def activity(events: Events, places: Places, progress: Progress = silent) -> Tables:
    """The calls and their work, and the tables that follow from those."""
    calls, work = events.calls, [getattr(events, name) for name in schema.GPU_WORK]
    privacy.strip(events.kernels, "name", "full_name")
    _tie(events, work, places)
    progress("Finding gaps", None)
    whole, windows = gaps.find(work)
    return {name: getattr(events, name) for name in _ACTIVE} | {
        "gaps": gaps.split(whole, calls, events.overhead, places),
        "syncs": api_calls.syncs(calls),
        "devices": _devices(events, windows),
        "streams": streams.table(events.streams, *work, calls),
        "collectives": collectives.find(events.kernels),
    }


def finish(events: Events, tables: Tables, counts: Counter[health.Count]) -> Tables:
    """Adds the other tables to those of `activity`."""
    health.require_gpu_rows(events, counts)
    faults = [*events.faults, *health.faults(events, counts)]
    tables |= {name: dict(getattr(events, name)) for name in (*_CONTEXT, "frames")}
    faults += publish(tables, events.ranks)
    meta = events.meta | dict(zip(("start_ns", "end_ns"), map(str, events.span or ()), strict=True))
    tables["meta"] = _complete({"name": Labels.of(meta), "value": Labels.of(meta.values())}, "meta")
    tables["health"] = _complete(health.table(faults), "health")
    return {name: tables[name] for name in schema.COLUMNS}


def publish(tables: Tables, stated_ranks: dict[int, int]) -> list[Fault]:
    """Gives the tables the columns that users see."""
    for table in tables.values():
        _rename(table)
    faults = ranks.assign(tables, stated_ranks)
    for name, table in tables.items():
        tables[name] = _complete(table, name)
        table.clear()
    return faults


def drop_invalid(table: Table) -> int:
    """Drops the rows with impossible times, and counts them."""
    starts, ends = table["start"], table["end" if "end" in table else "start"]
    valid = (starts > -limits.LATEST_NS) & (starts <= ends) & (ends < limits.LATEST_NS)
    if not valid.all():
        keep(table, valid)
    return int((~valid).sum())


def _check_times(events: Events, invalid: int) -> tuple[int, int]:
    """Drops the rows with impossible times, ends the open ranges with the capture, and returns its start and end."""
    open_ranges = events.ranges["end"] == NO_TIME
    events.ranges["end"] = np.where(open_ranges, events.ranges["start"], events.ranges["end"])
    events.ranges["endless"] = open_ranges
    invalid += sum(drop_invalid(getattr(events, name)) for name in (*_ACTIVE, *_CONTEXT))
    if invalid:
        events.faults.append(Fault("invalid_rows", NONE, invalid, "row"))
    # Ranges and marks may date from before the capture, so they do not tell where it began.
    active = [table for name in (*_ACTIVE, "operators") if length(table := getattr(events, name))]
    stated = [time for time in events.span or () if abs(time) < limits.LATEST_NS]
    start = min([*stated, *(int(table["start"].min()) for table in active)], default=0)
    end = max([start, *stated, *(int(table["end"].max(initial=start)) for table in (*active, events.ranges))])
    events.ranges["end"][events.ranges.pop("endless")] = max(end, int(events.calls["end"].max(initial=0)) + 1)
    return start, end


def _tie(events: Events, work: list[Table], places: Places) -> None:
    """Ties each call to its place in the program, and to its work on the GPU."""
    calls = events.calls
    index = api_calls.prepare(calls)
    places.add_to(calls)
    places.add_frames(calls)
    for table in work:
        api_calls.tie(table, calls, index)
        compact_all(table)
    api_calls.add_launches(calls, events.kernels)
    api_calls.add_targets(calls, index, events.targets, work)
    api_calls.add_blocking(calls, events.memcpys)
    compact_all(calls)


def _devices(events: Events, windows: Table) -> Table:
    known = [events.gpus.get(device, {}) for device in windows["device"].tolist()]
    facts = {name: np.array([gpu.get(name, NONE) for gpu in known], np.int64) for name in schema.GPU_FACTS.split()}
    return windows | facts | {"name": Labels.of(gpu.get("name", "") for gpu in known)}


def _rename(table: Table) -> None:
    if "thread" in table and "pid" not in table:
        table["pid"], table["tid"] = ids.pid(table["thread"]), ids.tid(table["thread"])
    table.pop("thread", None)
    if "end" in table:
        table["start_ns"], table["end_ns"] = table.pop("start"), table.pop("end")
        table["duration_ns"] = table["end_ns"] - table["start_ns"]
    elif "start" in table:
        table["time_ns"] = table.pop("start")


def _complete(table: Table, table_name: str) -> Table:
    rows = length(table)
    complete: Table = {}
    for name in schema.COLUMNS[table_name]:
        column = table.pop(name) if name in table else schema.unknown(name, rows)
        kind = schema.type_of(name)
        complete[name] = compact(column.canonical() if isinstance(column, Labels) else column.astype(kind, copy=False))
    return complete
