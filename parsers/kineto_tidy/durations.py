"""GPU work whose recorded times cannot be true. ROCm now and then gives a kernel a start or an end that is far off."""

import numpy as np

from trace_tables.arrays import NONE, Array, distinct, groups, pick
from trace_tables.columns import NO_TIME, Table, Tables, concatenate, keep, length

_WORK = ("kernels", "memcpys", "memsets")
# A stream runs one thing at a time, but for the next launch or two, which programmatic dependent launch lets overlap.
_MOST_LAUNCHES_OVERLAPPED, _OVERLAP_NS = 4, 1_000_000
_WORST_DRIFT_NS = 50_000_000  # between the host's times and the GPU's, with room to spare for ROCm's drift


def set_aside_impossible(raw: Tables) -> int:
    """Drops such work from tables that have `start`, `duration` and `call`, and counts it."""
    columns = ("start", "duration", "device", "stream", "call")
    work = concatenate([{name: raw[table][name] for name in columns} for table in _WORK])
    timed = (work["start"] != NO_TIME) & (work["duration"] >= 0)
    work["end"] = np.where(timed, work["start"] + work["duration"].clip(min=0), NO_TIME)
    impossible = timed & (_holds_later_launches(work, timed) | _is_outside_its_calls(work, raw["calls"]))
    for table, own in zip(_WORK, np.split(impossible, np.cumsum([length(raw[name]) for name in _WORK])), strict=False):
        if own.any():
            keep(raw[table], ~own)
    return int(impossible.sum())


def _holds_later_launches(work: Table, timed: Array) -> Array:
    """The branches of one graph may be drawn on one stream, so it is launches that are counted, and not kernels."""
    found = np.zeros(len(timed), bool)
    for rows in groups(np.flatnonzero(timed), work["device"], work["stream"]):
        rows = rows[np.argsort(work["start"][rows], kind="stable")]
        calls = work["call"][rows]
        launches = np.cumsum((calls != np.roll(calls, 1)) | (calls == NONE))
        last_within = np.searchsorted(work["start"][rows], work["end"][rows] - _OVERLAP_NS) - 1
        found[rows] = pick(launches, last_within, 0) - launches > _MOST_LAUNCHES_OVERLAPPED
    return found


def _is_outside_its_calls(work: Table, calls: Table) -> Array:
    """Work begins after its launch, and on a lone GPU it has ended when the next wait for the whole device returns."""
    launched = pick(calls["start"], work["call"], NO_TIME)
    known = launched != NO_TIME
    found = known & (work["start"] < np.where(known, launched, 0) - _WORST_DRIFT_NS)
    if len(distinct(work["device"])) == 1:
        waits = np.flatnonzero(calls["name"].each(lambda name: "DeviceSynchronize" in name) & (calls["duration"] >= 0))
        following = np.searchsorted(waits, work["call"], "right")
        returned = np.append(calls["start"][waits] + calls["duration"][waits], np.iinfo(np.int64).max // 2)
        found |= known & (work["end"] > returned[following] + _WORST_DRIFT_NS)
    return found
