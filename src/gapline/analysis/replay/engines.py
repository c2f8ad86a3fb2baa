"""Which work takes turns across streams, because it needs the same part of the GPU."""

from dataclasses import dataclass

import numpy as np

from gapline.analysis.replay.steps import SKEW_NS, Kind, Steps
from gapline.trace.arrays import NEVER, NONE, Array, groups, pick

_CORES, _UPLOADS, _DOWNLOADS = range(3)


@dataclass(frozen=True, eq=False)
class Turns:
    engine: Array  # the one that the step's work needs, if another stream wants it too
    shared_ns: Array  # how long before its end the work lets that engine go
    head_start_ns: Array  # how long before it is ready the work may take its turn


def turns_of(steps: Steps, free_at: Array) -> Turns:
    """Also moves `free_at` to when each step's turn came.

    A kernel that fills the GPU, or a copy over the bus, gains nothing from running beside another of its kind. But
    the next kernel starts as soon as this one's last blocks have, and the recording shows when that was. Work that
    got in at once has been slowed by sharing already, and is left free to share.
    """
    turns = Turns(np.full(len(steps), NONE, np.int16), *np.zeros((2, len(steps)), np.int64))
    if len(steps.streams) < 2:
        return turns
    device = pick(steps.streams["device"].to_numpy(), steps.stream, 0)
    late = steps.works & (steps.work_start - np.maximum(free_at, steps.end) > SKEW_NS)
    wanted = _wanted(steps, device, late)
    for number, users in enumerate(groups(np.flatnonzero(wanted != NONE), device, wanted)):
        if len(np.unique(steps.stream[users])) < 2:
            continue
        users = users[np.argsort(steps.work_start[users], kind="stable")]
        starts, ends = steps.work_start[users], steps.work_end[users]
        let_go = np.maximum.accumulate(ends)
        overlapped = np.flatnonzero(starts[1:] < let_go[:-1])
        by_late = late[users[overlapped + 1]]
        let_go[overlapped] = starts[overlapped + by_late]
        turns.engine[users], turns.shared_ns[users] = number, ends - let_go
        handed_over = np.isin(np.arange(len(users)), overlapped[by_late])
        turns.head_start_ns[users] = _head_starts((ends - let_go) * handed_over) * late[users]
        free_at[users[1:]] = np.maximum(free_at[users[1:]], let_go[:-1])
    return turns


def _head_starts(tails: Array) -> Array:
    """Replay gives turns in the order of the calls, and the GPU did not. An engine that was always wanted must not
    fall idle for that, so work that had to wait may overlap its predecessor as the work just before it did."""
    before = np.append([0, 0], tails)
    return np.maximum(before[:-2], before[1:-1]).clip(min=0)


def _wanted(steps: Steps, device: Array, late: Array) -> Array:
    devices = steps.trace.devices.set_index("device")
    one_copy_engine = np.isin(device, devices.index[devices["copy_engines"] == 1])
    fills = _fills_the_gpu(steps)
    held_up = _starts_during(steps, device, late & np.isin(steps.kind, (Kind.KERNEL, Kind.MEMSET)), fills)
    return np.select(
        [fills | held_up, steps.kind == Kind.UPLOAD, steps.kind == Kind.DOWNLOAD],
        [_CORES, _UPLOADS, np.where(one_copy_engine, _UPLOADS, _DOWNLOADS)],
        NONE,
    )


def _fills_the_gpu(steps: Steps) -> Array:
    kernels, devices = steps.trace.kernels, steps.trace.devices
    counts = np.where(devices["sm_count"] > 0, devices["sm_count"], 100)
    multiprocessors = counts[np.searchsorted(devices["device"].to_numpy(), kernels["device"].to_numpy())]
    blocks = kernels["grid_x"].to_numpy(np.int64) * kernels["grid_y"].to_numpy() * kernels["grid_z"].to_numpy()
    fills = pick(blocks >= multiprocessors, np.where(steps.kind == Kind.KERNEL, steps.row, NONE), False)
    return fills | ((steps.kind == Kind.DEVICE_COPY) & (steps.bytes >= 1 << 20))


def _starts_during(steps: Steps, device: Array, asked: Array, others: Array) -> Array:
    """Which of the asked steps' work began while that of one of the others ran on its device."""
    found = np.zeros(len(steps), bool)
    for own in groups(np.flatnonzero(asked), device):
        running = np.flatnonzero(others & (device == device[own[0]]))
        running = running[np.argsort(steps.work_start[running], kind="stable")]
        last = np.searchsorted(steps.work_start[running], steps.work_start[own]) - 1
        found[own] = pick(np.maximum.accumulate(steps.work_end[running]), last, NEVER) > steps.work_start[own]
    return found
