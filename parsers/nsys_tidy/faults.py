"""What only nsys's own records show to be wrong with a trace."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from nsys_tidy import facts, ids, schema
from nsys_tidy.bulk import Loader
from nsys_tidy.devices import Gpus
from trace_tables import ids as keys
from trace_tables.arrays import NONE, distinct
from trace_tables.events import Events, Fault
from trace_tables.schema import GPU_WORK

_MOST_NAMED = 5  # processes, in a message of one line


def add(events: Events, loader: Loader, gpus: Gpus) -> None:
    said: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for row in facts.diagnostics(loader.database):
        said[row["kind"]].append(row | {"pid": int(ids.pid(row["globalPid"]))})
    errors = list(dict.fromkeys(row["text"] for row in said["error"]))
    dropped: Counter[int] = Counter()
    for row in said["dropped"]:
        dropped[row["pid"]] += row["count"]
    version = events.meta.get("schema_version", "0")
    found = {
        Fault("unknown_schema", detail=version): float(version.partition(".")[0]) > schema.NEWEST_MAJOR,
        Fault("unnamed_rows", NONE, loader.unnamed, "name"): loader.unnamed,
        Fault("newer_driver"): said["new_driver"],
        Fault("unified_memory_untraced"): said["no_unified_memory"]
        and any("Managed" in name for name in events.calls["name"].names),
    }
    events.faults += [
        *(fault for fault, holds in found.items() if holds),
        *(Fault("profiler_error", detail=text) for text in errors),
        *(Fault("dropped_events", pid, count, "event") for pid, count in dropped.items() if count),
        *_of_processes(events, gpus, *({row["pid"] for row in said[kind]} for kind in ("no_cuda", "started_cuda"))),
    ]
    events.why_no_kernels = (
        "The usual causes are WSL2 (update the Windows driver and nsys, or add CuptiUseRawGpuTimestamps=false to the "
        "file that `nsys -z` names), a driver newer than nsys (upgrade nsys), and a kernel fault or a killed process "
        "(run it under compute-sanitizer)."
        + " Here, nsys reported that it does not support the driver." * bool(said["new_driver"])
        + " This trace is from WSL2." * ("wsl" in events.meta)
        + "".join(f" nsys logged an error: {text}" for text in errors[:1])
    )


def _of_processes(events: Events, gpus: Gpus, no_cuda: set[int], started_cuda: set[int]) -> Iterator[Fault]:
    users = defaultdict(set)
    for table in (getattr(events, name) for name in GPU_WORK):
        for device, pid in keys.pairs(table["device"], table["pid"])[1]:
            users[device].add(pid)
    for pids in filter(gpus.may_be_confused, users.values()):
        yield Fault("unsure_devices", NONE, len(pids), "process")

    # Helpers, such as a compiler's workers, neither start CUDA nor open ranges.
    calling, annotated = (keys.pid(distinct(table["thread"])).tolist() for table in (events.calls, events.ranges))
    if silent := sorted((no_cuda & started_cuda.union(annotated)).difference(calling, *users.values())):
        named = ", ".join(map(str, silent[:_MOST_NAMED])) + " and more" * (len(silent) > _MOST_NAMED)
        yield Fault("silent_process", silent[0] if len(silent) == 1 else NONE, len(silent), "process", f"pid {named}")
