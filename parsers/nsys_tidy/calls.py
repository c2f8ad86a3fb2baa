"""CUDA runtime and driver calls, and the streams and events that they name."""

import numpy as np

from nsys_tidy import ids, schema
from nsys_tidy.bulk import Loader
from nsys_tidy.devices import Gpus
from trace_tables.columns import NO_TIME, Table, concatenate


def read(loader: Loader) -> Table:
    calls = loader.load(schema.CALLS)
    calls["name"] = loader.labels(calls.pop("nameId")).canonical()
    calls["thread"] = ids.thread(calls.pop("globalTid"))
    calls["result"], calls["correlation"] = calls.pop("returnValue"), calls.pop("correlationId")
    return calls


def targets(loader: Loader, gpus: Gpus) -> Table:
    parts = []
    for named in map(loader.load, (schema.WAITS, schema.EVENT_RECORDS)):
        pids = ids.pid(named["globalPid"])
        parts.append(
            {
                "start": named.get("start", np.full(len(pids), NO_TIME)),
                "pid": pids,
                "correlation": named["correlationId"],
                "device": gpus.of_contexts(pids, named["contextId"]),
                "stream": named["streamId"],
                "event": named["eventId"],
            }
        )
    return concatenate(parts)
