"""Uploads that look pinned, but for which CuPy first copied a pageable array into a pinned buffer of its own.

`cupy.asarray` does that on the host, where no call shows it. The calls around it do: CuPy asks after its earlier
uploads' events as it takes the buffer, and makes a new event straight after the copy.
"""

import numpy as np

from gapline.analysis.replay.steps import Kind, Steps
from gapline.trace.arrays import Array, among, groups, latest, matches, pick

_FASTEST_HOST_COPY_BYTES_PER_NS = 50


def staging_ns(steps: Steps, smallest_bytes: int) -> Array:
    """For each step, the host time before it that went on filling such a buffer."""
    found, calls = np.zeros(len(steps), np.int64), steps.trace.calls
    uploads = np.flatnonzero((steps.kind == Kind.UPLOAD) & ~steps.pageable & (steps.bytes >= smallest_bytes))
    if not len(uploads):
        return found
    creates, asks, destroys, pins = (
        matches(calls["name"], f"^cuda{name}") for name in ("EventCreate", "EventQuery", "EventDestroy", "HostAlloc")
    )
    tid, records = calls["tid"].to_numpy(), among(calls["kind"], "event_record")
    telling = (asks | ~among(calls["kind"], "query")) & ~calls["nested"].to_numpy()
    for own in groups(uploads, steps.thread):
        rows = np.flatnonzero(telling & (calls["pid"].to_numpy() == steps.pid) & (tid == tid[steps.call[own[0]]]))
        # CuPy also asks after each upload, whatever its memory.
        begins = asks[rows] & ~np.roll((records | destroys)[rows], 1)
        takes_a_buffer = latest(begins) > latest(~(asks | destroys | pins)[rows])
        at = np.searchsorted(rows, steps.call[own])
        staged = pick(takes_a_buffer, at - 1, False) & np.append(creates[rows], False)[at + 1]
        pause = steps.start[own] - calls["end_ns"].to_numpy()[rows[at - 1]]
        found[own] = np.where(staged & (pause * _FASTEST_HOST_COPY_BYTES_PER_NS > steps.bytes[own]), pause, 0)
    return found
