"""From an Nsight Systems trace to the tidy tables."""

import os
from concurrent.futures import ThreadPoolExecutor

from nsys_tidy import annotations, calls, devices, facts, faults, nvtx, operations, overhead, schema
from nsys_tidy.bulk import Loader
from nsys_tidy.source import open_trace
from trace_tables.assemble import assemble
from trace_tables.columns import Tables
from trace_tables.events import Events
from trace_tables.progress import Progress, silent


def tidy(trace: str | os.PathLike[str], progress: Progress = silent) -> Tables:
    """The tables of a .nsys-rep, .qdrep, .sqlite or .sqlite.xz. Raises TraceError if it cannot be read."""
    with open_trace(trace, progress) as database:
        events = _events(Loader(database, progress))
    return assemble(events, progress)


def _events(loader: Loader) -> Events:
    database = loader.database
    gpus = devices.Gpus(database)
    duration = max((row["duration"] or 0 for row in database.records(schema.SESSION)), default=0)
    events = Events(database.name, gpus=gpus.facts, streams=devices.streams(database), meta=facts.meta(database))
    events.span = (0, duration) if duration > 0 else None
    # SQLite and NumPy let go of the interpreter, so the kernels load beside the host's events.
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(lambda: list(map(loader.load, schema.OPERATIONS)))
        with loader.abandoning_on_error():
            events.calls, events.targets = calls.read(loader), calls.targets(loader, gpus)
            events.ranges, events.marks = nvtx.read(loader, duration)
            events.overhead = overhead.read(loader)
            annotations.decode(events)
            work = loading.result()
    events.kernels, events.memcpys, events.memsets, events.graphs = operations.describe(work, loader, gpus)
    faults.add(events, loader, gpus)
    return events
