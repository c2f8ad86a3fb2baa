"""Patterns in which a call holds the host: waits, copies and allocations."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gapline.analysis.patterns.candidate import FEWEST_ROUNDS, SMALL_BYTES, Candidate, Context
from gapline.analysis.replay.program import Action
from gapline.analysis.replay.steps import Kind
from gapline.trace.arrays import NONE, Array, distinct, groups, heaviest, pick

_SMALLEST_ROUND_TRIP_BYTES = 256  # a flag that is read and reset is a readback
_SAME_CALL_NS = 150_000  # a wait this close to a copy comes from the same library call
_STREAM_ORDERED = "Async"
# The kernels with which CuPy and PyTorch count a mask, and those that then use the count.
_COUNTS_A_MASK = "scan|bsum|DeviceReduce|DeviceCompactInit|DeviceSelect|write_indices"
_USES_A_COUNT = r"getitem_mask|scatter_\w+_mask|cupy_nonzero|DeviceCompactInit|DeviceSelect"


def round_trips(context: Context) -> list[Candidate]:
    """The same number of bytes goes up and comes down, over and over, with the host waiting for it."""
    steps, found = context.steps, []
    upload, download = steps.kind == Kind.UPLOAD, _blocking_downloads(context)
    copies = np.flatnonzero((upload | download) & context.unclaimed & (steps.bytes >= _SMALLEST_ROUND_TRIP_BYTES))
    for same_size in groups(copies, context.layout.scope, steps.bytes):
        for rows in context.interleaved(same_size):
            ups, downs = rows[upload[rows]], rows[download[rows]]
            alternate = np.count_nonzero(np.diff(upload[rows])) >= 2 * FEWEST_ROUNDS - 1
            if alternate and context.repeats(downs, context.kernels_so_far) and not _new_inputs(context, ups, downs):
                found.append(rows)
    if not found:
        return []
    trips = []
    for rows in context.interleaved(np.sort(np.concatenate(found))):
        downs = rows[download[rows]]
        rounds = downs[np.append(True, np.diff(context.kernels_so_far[downs]) > 0)]
        extras = np.concatenate([rows, _own_waits(context, rows), _own_buffers(context, rows)])
        trips.append(Candidate("round_trip", "", rounds, np.setdiff1d(extras, rounds)))
        _note_transfers(context, trips[-1].every)
    return context.claim(trips)


def readbacks(context: Context) -> list[Candidate]:
    steps, found = context.steps, []
    small = steps.bytes < SMALL_BYTES
    flags = _blocking_downloads(context) & (small | ~steps.pageable)
    sizes_a_result = pick(steps.kernel_named(_USES_A_COUNT), steps.next_with(context.computes), False)
    for rows in context.loops(flags, context.kernels_so_far, small):
        extras = _own_waits(context, rows)
        if small[rows[0]] and sizes_a_result[rows].mean() > 0.5:
            found.append(Candidate("readback_in_loop", "mask", rows, distinct(extras, _mask_counting(context, rows))))
            _note_handling(context, found[-1].every)
        else:
            found.append(Candidate("readback_in_loop", "value" if small[rows[0]] else "array", rows, extras))
    return context.claim(_with_leading_waits(context, found))


def pageable_copies(context: Context) -> list[Candidate]:
    """One copy alone is no finding: pinning its memory would cost about as much as it saved."""
    steps, found = context.steps, []
    large = steps.bytes >= SMALL_BYTES
    # Copies in a row count as repeats too, once there are more of one size than a program has arrays.
    progress = context.kernels_so_far + np.cumsum(large & (steps.bytes == pick(steps.bytes, steps.previous, 0))) // 3
    for rows in context.loops(steps.pageable & (large | (steps.kind == Kind.UPLOAD)), progress, steps.kind):
        form = "download" if steps.kind[rows[0]] == Kind.DOWNLOAD else "upload" if large[rows].any() else "small"
        found.append(Candidate("pageable_copy", form, rows, _own_waits(context, rows)))
        if form == "small":
            _note_handling(context, rows)
    for rows in context.loops(context.staging > 0, progress):
        found.append(Candidate("pageable_copy", "staged", rows))
        context.handling[rows] += context.staging[rows]
    return context.claim(found)


def allocations(context: Context) -> list[Candidate]:
    steps, found = context.steps, []
    alloc, pinned = steps.kind == Kind.ALLOC, steps.named("Host")
    flags = (alloc | (steps.kind == Kind.FREE)) & ~steps.named(_STREAM_ORDERED) & context.unclaimed
    for same_memory in groups(np.flatnonzero(flags), pinned):
        for rows in context.interleaved(same_memory):
            cycled = _cycles(context, rows, alloc)
            if len(cycled):
                form = "pinned" if pinned[rows[0]] else "device"
                found.append(Candidate("alloc_in_loop", form, cycled[alloc[cycled]], cycled[~alloc[cycled]]))
    return context.claim(found)


def waits(context: Context) -> list[Candidate]:
    steps = context.steps
    held = (context.program.costs.action == Action.RUN) & ~steps.pageable
    found = [
        Candidate("sync_in_loop", _form_of_wait(context, rows[0]), rows)
        for rows in context.loops((steps.kind == Kind.WAIT) | held, context.work_so_far)
    ]
    return context.claim(_one_for_each_pause(context, found))


def _new_inputs(context: Context, ups: Array, downs: Array) -> bool:
    """More goes up than comes down, and far more, or with the time in between for the host to have made it."""
    steps, think = context.steps, context.program.costs.think - context.staging
    copying = (steps.end - steps.start + context.staging)[ups].sum()
    prepared = think[downs[0] : ups[-1] + 1].sum() > copying + len(downs) * _SAME_CALL_NS
    return len(ups) > (1.5 if prepared else 4) * len(downs)


def _form_of_wait(context: Context, step: int) -> str:
    name = context.steps.trace.calls["name"].cat.categories[context.name[step]]
    forms = {"Memcpy": "copy", "Query": "polling", "Stream": "stream", "Event": "event"}
    return next((form for word, form in forms.items() if word in name), "device")


def _one_for_each_pause(context: Context, found: list[Candidate]) -> list[Candidate]:
    """Waits that always come in a row, as for one stream after another, are one pause."""
    steps, owner = context.steps, np.full(len(context.steps), NONE)
    kept: list[Candidate] = []
    for candidate in sorted(found, key=lambda each: each.steps[0]):
        before = pick(owner, steps.previous[candidate.steps], NONE)
        lead, share = heaviest(before, np.ones(len(before)))[0]
        if lead == NONE or share < 0.9 or steps.works[candidate.steps[0]]:
            lead = len(kept)
            kept.append(candidate)
        else:
            kept[lead] = replace(kept[lead], extras=distinct(kept[lead].extras, candidate.steps))
        owner[candidate.steps] = lead
    return kept


def _blocking_downloads(context: Context) -> Array:
    steps = context.steps
    after = context.awaited_by
    awaited = pick(steps.kind == Kind.WAIT, after, False) & (steps.bytes < SMALL_BYTES)
    awaited &= pick(context.program.costs.think, after, 0) < _SAME_CALL_NS
    return (steps.kind == Kind.DOWNLOAD) & ((context.program.costs.action == Action.RUN) | awaited)


def _own_waits(context: Context, copies: Array) -> Array:
    """The wait with which a library ends each of these copies."""
    steps = context.steps
    after = context.awaited_by[copies]
    copies, after = copies[after != NONE], after[after != NONE]
    close = context.program.costs.think[after] < _SAME_CALL_NS + (steps.end - steps.start)[copies] // 10
    same_place = (context.location[after] == context.location[copies]) & (context.path[after] == context.path[copies])
    ours = (steps.kind[copies] == Kind.DOWNLOAD) | same_place
    return after[(steps.kind[after] == Kind.WAIT) & context.unclaimed[after] & close & ours]


def _with_leading_waits(context: Context, found: list[Candidate]) -> Iterator[Candidate]:
    """A wait just before a readback is there for the readback's sake."""
    steps = context.steps
    spare = (steps.kind == Kind.WAIT) & context.unclaimed
    for each in found:
        spare[each.extras] = False
    for each in found:
        before = steps.previous[each.steps[context.program.costs.think[each.steps] < _SAME_CALL_NS]]
        before = before[pick(spare, before, False)]
        yield Candidate(each.pattern, each.form, each.steps, distinct(each.extras, before))


def _own_buffers(context: Context, copies: Array) -> Array:
    """The allocations, frees and waits that lie among the copies, with no kernel in between."""
    steps = context.steps
    between_kernels = steps.last_with(context.computes).astype(np.int64) + context.layout.part * (len(steps) + 1)
    memory = (steps.kind == Kind.ALLOC) | (steps.kind == Kind.FREE)
    lines = np.unique(context.location[copies])
    rows = np.flatnonzero((memory | ((steps.kind == Kind.WAIT) & np.isin(context.location, lines))) & context.unclaimed)
    rows = rows[np.isin(between_kernels[rows], between_kernels[copies])]
    # Before the first copy and after the last lies the program's own set-up, unless the loop does the same.
    inner = rows[(rows > copies[0]) & (rows < copies[-1])]
    usual = np.isin(context.name[rows], context.name[inner]) & (rows >= copies[0] - 2) & (rows <= copies[-1] + 4)
    return rows[usual]


def _note_handling(context: Context, calls: Array) -> None:
    """Making an array takes a library several times as long as passing a call on."""
    context.handling[calls] += 4 * context.glue_ns


def _note_transfers(context: Context, calls: Array) -> None:
    """A library spends host time between the calls that make up one transfer, and on the host buffers around a
    pageable copy, where it grows with the copy."""
    steps, handling = context.steps, context.handling
    _note_handling(context, calls)
    handling[calls] += context.staging[calls]
    copies = calls[steps.pageable[calls]]
    for neighbour in (copies, steps.following[copies]):
        present = pick(context.layout.part, neighbour, NONE) == context.layout.part[copies]
        handling[neighbour[present]] += (steps.end - steps.start)[copies[present]] // 8
    follows = np.isin(steps.previous[calls], calls)
    coming_down = np.isin(steps.kind[calls], (Kind.WAIT, Kind.FREE)) & (
        steps.kind[steps.previous[calls]] != Kind.UPLOAD
    )
    inner = calls[follows & (coming_down | (steps.kind[steps.previous[calls]] == Kind.ALLOC))]
    handling[inner] += _SAME_CALL_NS


def _mask_counting(context: Context, readbacks: Array) -> Array:
    """The kernels on both sides of each readback that only count the mask or turn it into positions."""
    steps = context.steps
    counting = steps.kernel_named(_COUNTS_A_MASK)
    other = context.computes & ~counting
    stretch = steps.last_with(other)
    return np.flatnonzero(counting & np.isin(stretch, stretch[readbacks]) & context.unclaimed)


def _cycles(context: Context, rows: Array, alloc: Array) -> Array:
    """Those of the allocations and frees that are a loop's: not the set-up before it, nor the clean-up after."""
    turns = np.flatnonzero(np.diff(alloc[rows])) + 1
    renewals = turns[alloc[rows[turns]]]
    if len(renewals) >= FEWEST_ROUNDS - 1:
        usual = int(np.median(np.diff(turns)))
        cycled = rows[max(turns[0] - usual, 0) : turns[-1] + usual]
        balanced = 0.4 <= alloc[cycled].mean() <= 0.6
        return cycled if balanced and context.repeats(cycled[alloc[cycled]], context.work_so_far) else rows[:0]
    # With no frees, only a steady beat tells a loop from a memory pool that is still growing.
    allocs = rows[alloc[rows]]
    beats = np.diff(context.work_so_far[allocs])
    steady = len(beats) >= 8 and np.median(beats) > 0 and np.mean(beats == np.median(beats)) > 0.8
    return allocs if steady and context.repeats(allocs, context.kernels_so_far) else rows[:0]
