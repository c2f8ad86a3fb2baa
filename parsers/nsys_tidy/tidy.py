"""From an Nsight Systems trace to its events."""

from pathlib import Path

from nsys_tidy import annotations, calls, devices, facts, faults, nvtx, operations, overhead, schema
from nsys_tidy.bulk import Loader
from nsys_tidy.source import open_trace
from trace_tables.columns import concatenate
from trace_tables.events import Events
from trace_tables.progress import Progress
from trace_tables.schema import GPU_WORK
from trace_tables.spill import Spill

_TARGETS = (schema.WAITS, schema.EVENT_RECORDS)


def read(path: Path, progress: Progress) -> list[Events]:
    """Of a .nsys-rep, .qdrep, .sqlite or .sqlite.xz."""
    return [events_of(path, progress)]


def events_of(trace: Path, progress: Progress, spill: Spill | None = None) -> Events:
    """The calls and the GPU work go to `spill`, if that is given and they are many."""
    with open_trace(trace, progress) as database:
        loader, gpus = Loader(database, progress), devices.Gpus(database)
        duration = max((row["duration"] or 0 for row in database.records(schema.SESSION)), default=0)
        events = Events(database.name, gpus=gpus.facts, streams=devices.streams(database), meta=facts.meta(database))
        events.span = (0, duration) if duration > 0 else None
        if spill and sum(map(database.count, (*schema.OPERATIONS, schema.CALLS))) > spill.most_rows:
            _set_aside(spill, loader, gpus)
            vars(events).update(spill.outline())
            _add_annotations(events, loader, duration)
        else:
            _load(events, loader, gpus, duration)
        faults.add(events, loader, gpus)
    return events


def _load(events: Events, loader: Loader, gpus: devices.Gpus, duration: int) -> None:
    with loader.reading_ahead(schema.NVTX, schema.CALLS, *_TARGETS, *schema.OPERATIONS):
        _add_annotations(events, loader, duration)
        events.calls = calls.describe(loader.load(schema.CALLS), loader)
        events.targets = concatenate([calls.targets(loader.load(source), gpus) for source in _TARGETS])
        for name, source in zip(GPU_WORK, schema.OPERATIONS, strict=True):
            setattr(events, name, operations.describe(name, loader.load(source), loader, gpus))


def _set_aside(spill: Spill, loader: Loader, gpus: devices.Gpus) -> None:
    for name, source in zip(GPU_WORK, schema.OPERATIONS, strict=True):
        for block in loader.blocks(source, spill.block_rows):
            spill.add(name, operations.describe(name, block, loader, gpus))
    for block in loader.blocks(schema.CALLS, spill.block_rows):
        spill.add("calls", calls.describe(block, loader))
    for source in _TARGETS:
        for block in loader.blocks(source, spill.block_rows):
            spill.add("targets", calls.targets(block, gpus))


def _add_annotations(events: Events, loader: Loader, duration: int) -> None:
    events.ranges, events.marks = nvtx.read(loader, duration)
    events.overhead = overhead.read(loader)
    annotations.decode(events)
