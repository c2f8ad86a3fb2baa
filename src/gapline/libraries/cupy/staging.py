"""CuPy copies a NumPy array into a pinned buffer of its own before it uploads it. No call shows that."""

import numpy as np

from gapline.simulate.calls import Calls
from gapline.trace.arrays import Array, among, groups, latest, matches, pick

_CALLS_AROUND_AN_UPLOAD = 8


def staging_ns(calls: Calls, uploads: Array) -> Array:
    """The time of that copy before each call. CuPy asks after its earlier uploads' events as it takes the buffer, and
    makes a new event after the upload."""
    first = max(calls.row.min() - _CALLS_AROUND_AN_UPLOAD, 0)
    table = calls.trace.calls.iloc[first : calls.row.max() + _CALLS_AROUND_AN_UPLOAD]
    creates, asks, destroys, pins = (
        matches(table["name"], f"^cuda{name}") for name in ("EventCreate", "EventQuery", "EventDestroy", "HostAlloc")
    )
    pid, tid, records = table["pid"].to_numpy(), table["tid"].to_numpy(), among(table["kind"], "event_record")
    telling = (asks | ~among(table["kind"], "query")) & ~table["nested"].to_numpy()
    staging = np.zeros(len(calls))
    for own in groups(uploads, calls.thread):
        upload = calls.row[own] - first
        rows = np.flatnonzero(telling & (pid == pid[upload[0]]) & (tid == tid[upload[0]]))
        asks_for_a_buffer = asks[rows] & ~np.roll((records | destroys)[rows], 1)  # it also asks after each upload
        is_taking_one = latest(asks_for_a_buffer) > latest(~(asks | destroys | pins)[rows])
        at = np.searchsorted(rows, upload)
        staged = pick(is_taking_one, at - 1, False) & np.append(creates[rows], False)[at + 1]
        staging[own] = np.where(staged, calls.start[own] - table["end_ns"].to_numpy()[rows[at - 1]], 0)
    return staging
