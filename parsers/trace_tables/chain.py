"""Puts several captures of the same processes end to end."""

from itertools import pairwise

import numpy as np

from trace_tables import job, schema
from trace_tables.arrays import NONE, changes
from trace_tables.columns import Labels, Tables, concatenate, keep, select, sort


def chain(jobs: list[Tables]) -> Tables:
    """One job's captures, each moved up to the end of the one before: what lay between them was not recorded."""
    if len(jobs) == 1:
        return jobs[0]
    for before, after in pairwise(jobs):
        job.move(after, int(job.meta_of(before)["end_ns"]) - int(job.meta_of(after)["start_ns"]))
        numbers = after["collectives"]["collective"]
        after["collectives"]["collective"] = numbers + before["collectives"]["collective"].max(initial=NONE) + 1
    tables = job.concatenate_parts(jobs)
    for name, keys in (("streams", ("pid", "stream")), ("health", ("message",))):
        rows = list(zip(*(tables[name][key].tolist() for key in keys), strict=True))
        keep(tables[name], np.array(sorted(map(rows.index, set(rows))), int))
    _join_windows(tables)
    return tables


def _join_windows(tables: Tables) -> None:
    """Gives each device one window, in which the time between two captures' work is the profiler's."""
    devices, gaps = tables["devices"], tables["gaps"]
    sort(devices, "device", "start_ns")
    firsts = changes(devices["device"])
    later = np.flatnonzero(~firsts)
    seams = {name: schema.unknown(name, len(later)) for name in gaps} | {
        name: devices[name][later] for name in ("device", "rank")
    }
    starts, ends = devices["end_ns"][later - 1], devices["start_ns"][later]
    seams |= {
        "start_ns": starts,
        "end_ns": ends,
        "duration_ns": ends - starts,
        "cause": Labels.of(["profiler"] * len(later)),
    }
    tables["gaps"] = concatenate([gaps, select(seams, ends > starts)])
    sort(tables["gaps"], "start_ns", "device")
    whole = select(devices, firsts)
    whole["end_ns"] = np.maximum.reduceat(devices["end_ns"], np.flatnonzero(firsts))
    whole["busy_ns"] = np.add.reduceat(devices["busy_ns"], np.flatnonzero(firsts))
    tables["devices"] = whole | {"idle_ns": whole["end_ns"] - whole["start_ns"] - whole["busy_ns"]}
