"""From a parser's events to the tidy tables. Nothing here imports pandas, which takes longer than most reads."""

import numpy as np

from trace_tables import api, collectives, gaps, health, ids, limits, operators, ranks, schema, streams, unclosed
from trace_tables import calls as api_calls
from trace_tables.arrays import NONE
from trace_tables.columns import NO_TIME, Labels, Table, Tables, compact, compact_all, keep, length, sort
from trace_tables.events import Events, Fault
from trace_tables.places import Places
from trace_tables.progress import Progress, silent

_TIMED = (*schema.GPU_WORK, "calls", "ranges", "marks", "overhead", "operators", "stacks")


def assemble(events: Events, progress: Progress = silent) -> Tables:
    """The tables of `schema.COLUMNS`. It uses up the events. Raises TraceError if they cannot be read."""
    progress("Matching launches", None)
    span = _check_times(events)
    calls, work = events.calls, [getattr(events, name) for name in schema.GPU_WORK]
    unclosed.sort_and_repair(events.ranges)
    sort(events.marks, "start", "thread", "domain", "name")
    sort(events.stacks, "start", "thread")
    sort(events.overhead, "start", "end", "thread", "name")
    events.overhead["kind"] = events.overhead["name"].renamed(api.overhead_kind)
    places = Places(events)
    _tie(events, work, places)
    health.require_gpu_rows(events)

    progress("Finding gaps", None)
    whole, windows = gaps.find(work)
    tables = {name: getattr(events, name) for name in (*_TIMED, "frames")} | {
        "gaps": gaps.split(whole, calls, events.overhead, places),
        "syncs": api_calls.syncs(calls),
        "devices": _devices(events, windows),
        "streams": streams.table(events.streams, *work, calls),
        "collectives": collectives.find(events.kernels),
    }
    faults = [*events.faults, *health.faults(events)]
    for table in tables.values():
        _publish(table)
    faults += ranks.assign(tables, events.ranks)
    meta = events.meta | {"start_ns": str(span[0]), "end_ns": str(span[1])}
    tables["meta"] = {"name": Labels.of(meta), "value": Labels.of(meta.values())}
    tables["health"] = health.table(faults)
    return {name: _complete(tables.pop(name), columns) for name, columns in schema.COLUMNS.items()}


def _check_times(events: Events) -> tuple[int, int]:
    """Drops the rows with impossible times, ends the open ranges with the capture, and returns its start and end."""
    open_ranges = events.ranges["end"] == NO_TIME
    events.ranges["end"] = np.where(open_ranges, events.ranges["start"], events.ranges["end"])
    events.ranges["endless"] = open_ranges
    invalid = 0
    for table in (getattr(events, name) for name in _TIMED):
        starts, ends = table["start"], table.get("end", table["start"])
        valid = (starts > -limits.LATEST_NS) & (starts <= ends) & (ends < limits.LATEST_NS)
        if not valid.all():
            invalid += int((~valid).sum())
            keep(table, valid)
    if invalid:
        events.faults.append(Fault("invalid_rows", NONE, invalid, "row"))
    # Ranges and marks may date from before the capture, so they do not tell where it began.
    active = [table for name in (*schema.GPU_WORK, "calls", "operators") if length(table := getattr(events, name))]
    stated = [time for time in events.span or () if abs(time) < limits.LATEST_NS]
    start = min([*stated, *(int(table["start"].min()) for table in active)], default=0)
    end = max([start, *stated, *(int(table["end"].max(initial=start)) for table in (*active, events.ranges))])
    events.ranges["end"][events.ranges.pop("endless")] = max(end, int(events.calls["end"].max(initial=0)) + 1)
    return start, end


def _tie(events: Events, work: list[Table], places: Places) -> None:
    """Ties each call to its place in the program, and to its work on the GPU."""
    calls = events.calls
    index = api_calls.prepare(calls)
    operators.tie(events.operators, calls, events.name)
    places.add_to(calls)
    places.add_frames(calls)
    places.add_frames(events.operators)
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


def _publish(table: Table) -> None:
    """Gives times and threads the columns that users see."""
    if "thread" in table and "pid" not in table:
        table["pid"], table["tid"] = ids.pid(table["thread"]), ids.tid(table["thread"])
    table.pop("thread", None)
    if "end" in table:
        table["start_ns"], table["end_ns"] = table.pop("start"), table.pop("end")
        table["duration_ns"] = table["end_ns"] - table["start_ns"]
    elif "start" in table:
        table["time_ns"] = table.pop("start")


def _complete(table: Table, columns: tuple[str, ...]) -> Table:
    rows = length(table)
    complete: Table = {}
    for name in columns:
        column = table.pop(name) if name in table else schema.unknown(name, rows)
        kind = schema.type_of(name)
        complete[name] = compact(column.canonical() if isinstance(column, Labels) else column.astype(kind, copy=False))
    return complete
