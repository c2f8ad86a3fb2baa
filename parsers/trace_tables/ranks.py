"""Which rank of a job each process is."""

import numpy as np

from trace_tables import ids, schema
from trace_tables.arrays import NONE, Array, distinct, factorize
from trace_tables.columns import Tables
from trace_tables.events import Fault


def assign(tables: Tables, stated: dict[int, int]) -> list[Fault]:
    """Fills the column `rank`. With none stated, the processes that communicate are numbered by their ids."""
    pids = tables["collectives"]["pid"] = tables["kernels"]["pid"][tables["collectives"]["kernel"]]
    communicating = distinct(pids).tolist()
    guessed = not stated and len(communicating) > 1
    ranks = {pid: rank for rank, pid in enumerate(communicating)} if guessed else stated
    if not ranks:
        return []
    for table in tables.values():
        if "pid" in table:
            table["rank"] = looked_up(table["pid"], ranks)
    of_devices: dict[int, int] = {}  # a device that several ranks share has none
    for name in schema.GPU_WORK:
        for device, rank in ids.pairs(tables[name]["device"], tables[name]["rank"])[1]:
            of_devices[device] = rank if of_devices.get(device, rank) == rank else NONE
    tables["devices"]["rank"] = looked_up(tables["devices"]["device"], of_devices)
    gaps = tables["gaps"]
    gaps["rank"] = np.where(gaps["pid"] == NONE, looked_up(gaps["device"], of_devices), gaps["rank"])
    return [Fault("guessed_ranks", detail="the processes' ids")] if guessed else []


def ranks_in(tables: Tables) -> list[int]:
    found = distinct(*(table["rank"] for table in tables.values() if "rank" in table))
    return found[found != NONE].tolist()


def set_all(tables: Tables, rank: int, keep_order: bool = False) -> None:
    """Makes a trace that of one rank, or with `keep_order`, of the ranks from that one on."""
    for table in (table for table in tables.values() if "rank" in table):
        old = table["rank"]
        table["rank"] = np.where(old == NONE, NONE, old + rank) if keep_order else np.full_like(old, rank)


def looked_up(keys: Array, values: dict[int, int]) -> Array:
    codes, found = factorize(keys)
    return np.array([values.get(key, NONE) for key in found], np.int32)[codes]
