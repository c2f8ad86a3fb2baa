"""CUDA runtime and driver calls, and the streams and events that they name."""

import numpy as np

from nsys_tidy import ids
from nsys_tidy.bulk import Loader
from nsys_tidy.devices import Gpus
from trace_tables.columns import NO_TIME, Table


def describe(calls: Table, loader: Loader) -> Table:
    calls["name"] = loader.labels(calls.pop("nameId")).canonical()
    calls["thread"] = ids.thread(calls.pop("globalTid"))
    calls["result"], calls["correlation"] = calls.pop("returnValue"), calls.pop("correlationId")
    return calls


def targets(named: Table, gpus: Gpus) -> Table:
    """For rows of `schema.WAITS` or `schema.EVENT_RECORDS`."""
    pids = ids.pid(named["globalPid"])
    return {
        "start": named.get("start", np.full(len(pids), NO_TIME)),
        "pid": pids,
        "correlation": named["correlationId"],
        "device": gpus.of_contexts(pids, named["contextId"]),
        "stream": named["streamId"],
        "event": named["eventId"],
    }
