"""What each step had to wait for in the recording: its stream, an event, the legacy stream, or an engine."""

from dataclasses import dataclass

import numpy as np

from gapline.analysis.replay.engines import Turns, turns_of
from gapline.analysis.replay.steps import SKEW_NS, Kind, Steps
from gapline.trace.arrays import NEVER, NONE, Array, groups, pick

_RECENT_RECORDS = 16


@dataclass(frozen=True, eq=False)
class Order:
    stream: Array  # as in Steps, with a guess where the trace does not name an event's stream
    source: Array  # for a step that waits for an event, the step that recorded it
    target: Array  # for a step that waits for streams, its entry in `targets`
    targets: list[tuple[int, ...]]
    joined: list[tuple[int, ...]]  # for each stream, the others that its work waits for under the legacy rules
    turns: Turns
    free_at: Array  # when all that the step waited for was done
    queues: "Queues"


class Queues:
    """When each stream's queue was done, as of any step."""

    def __init__(self, steps: Steps, stream: Array, finish: Array) -> None:
        self.members = [np.empty(0, np.int32)] * len(steps.streams)
        self.reach, self.earlier = list(self.members), steps.busy_until
        for own in groups(np.flatnonzero((finish != NEVER) & (stream != NONE)).astype(np.int32), stream):
            self.members[stream[own[0]]], self.reach[stream[own[0]]] = own, np.maximum.accumulate(finish[own])

    def done(self, streams: tuple[int, ...], before: Array) -> Array:
        done = np.full(len(before), NEVER)
        for stream in streams:
            done = np.maximum(
                done, pick(self.reach[stream], np.searchsorted(self.members[stream], before) - 1, self.earlier[stream])
            )
        return done

    def own(self, stream: Array, before: Array) -> Array:
        """The same, for each step's own stream."""
        done = np.full(len(stream), NEVER)
        for own in groups(before[stream[before] != NONE], stream):
            done[own] = self.done((stream[own[0]],), own)
        return done


def order_of(steps: Steps) -> Order:
    stream, source = _events(steps)
    finish = _follow_events(steps, stream, source)
    queues = Queues(steps, stream, np.where(steps.kind == Kind.RECORD, NEVER, finish))
    joined = _legacy_joins(steps, queues)
    free_at = queues.own(stream, np.flatnonzero(steps.works))
    for own, others in zip(queues.members, joined, strict=True):
        if others:
            free_at[own] = np.maximum(free_at[own], queues.done(others, own))
    turns = turns_of(steps, free_at)

    waits = (steps.kind == Kind.WAIT) & (source != NONE)
    free_at[waits] = finish[source[waits]]
    target, targets = _targets(steps, queues, joined, source, free_at)
    return Order(stream, source, target, targets, joined, turns, free_at, queues)


def _events(steps: Steps) -> tuple[Array, Array]:
    """Most traces say neither on which stream an event was recorded, nor by which call. Programs nearly always
    record after the work that they mean and wait before the work that needs it, so the neighbours tell."""
    stream, source = steps.stream.copy(), np.full(len(steps), NONE, np.int32)
    records, held = steps.kind == Kind.RECORD, steps.kind == Kind.STREAM_WAIT
    if not records.any():
        return stream, source
    for guessed, neighbour in ((records, steps.last_with(steps.works)), (held, steps.next_with(steps.works))):
        guessed = guessed & (stream == NONE)
        stream[guessed] = pick(steps.stream, neighbour[guessed], NONE)

    waits = np.flatnonzero(held | ((steps.kind == Kind.WAIT) & steps.named("Event")))
    record = steps.column("record")[waits]
    found = np.searchsorted(steps.call, record).clip(max=len(steps) - 1)
    source[waits] = np.where((steps.call[found] == record) & records[found], found, NONE)
    if (steps.column("event")[records] == NONE).all():
        _guess_sources(steps, stream, source, waits)
    return stream, source


def _guess_sources(steps: Steps, stream: Array, source: Array, waits: Array) -> None:
    """Takes the latest record, on another stream, whose work was done in time. But an upload that waits for several
    events in turn is waiting to get a buffer back, so its record is as many back as there are events."""
    records = np.flatnonzero((steps.kind == Kind.RECORD) & (stream != NONE))
    done = Queues(steps, stream, steps.work_end).own(stream, records)[records].tolist()
    recorded_on, event = stream[records].tolist(), steps.column("event")
    deadline = steps.end + SKEW_NS
    for own in groups(np.flatnonzero((stream != NONE) & (steps.works | (steps.kind == Kind.STREAM_WAIT))), stream):
        deadline[own] = np.minimum.accumulate(steps.work_start[own][::-1])[::-1]
    for own in groups(waits, stream, steps.kind):
        held = steps.kind[own[0]] == Kind.STREAM_WAIT
        itself = stream[own[0]] if held else NONE
        buffers = _events_in_turn(event[own]) if held and steps.kind[steps.following[own[0]]] == Kind.UPLOAD else 1
        for wait, last in zip(own.tolist(), np.searchsorted(records, own).tolist(), strict=True):
            recent = [i for i in reversed(range(max(last - _RECENT_RECORDS, 0), last)) if recorded_on[i] != itself]
            source[wait] = next((records[i] for i in recent[buffers - 1 :] if done[i] <= deadline[wait]), NONE)


def _events_in_turn(events: Array) -> int:
    count = len(np.unique(events))
    return count if len(events) >= 2 * count and (events[count:] == events[:-count]).all() else 1


def _follow_events(steps: Steps, stream: Array, source: Array) -> Array:
    """When each step's place in its stream was reached: the end of its work, or of all before a record or a wait."""
    finish = steps.work_end.copy()
    events = np.flatnonzero(((steps.kind == Kind.RECORD) | (steps.kind == Kind.STREAM_WAIT)) & (stream != NONE))
    if len(events):
        before = Queues(steps, stream, finish).own(stream, events)[events]
        held = [NEVER] * len(steps.streams)
        for step, own, done, record in zip(
            *(x.tolist() for x in (events, stream[events], before, source[events])), strict=True
        ):
            finish[step] = held[own] = max(held[own], done, finish[record] if record != NONE else NEVER)
    return finish


def _legacy_joins(steps: Steps, queues: Queues) -> list[tuple[int, ...]]:
    """Pairs the legacy stream with each blocking stream of its device, unless the recording shows them overlap."""
    joined: list[list[int]] = [[] for _ in queues.members]
    kinds, devices = steps.streams["kind"].to_numpy(), steps.streams["device"].to_numpy()

    def waited(stream: int, other: int) -> bool:
        own = queues.members[stream][steps.works[queues.members[stream]]]
        return bool((queues.done((other,), own) <= steps.work_start[own] + SKEW_NS).all())

    for legacy in np.flatnonzero(kinds == "legacy").tolist():
        for other in np.flatnonzero((kinds == "blocking") & (devices == devices[legacy])).tolist():
            if len(queues.members[other]) and waited(legacy, other) and waited(other, legacy):
                joined[legacy].append(other)
                joined[other].append(legacy)
    return [tuple(others) for others in joined]


def _targets(
    steps: Steps, queues: Queues, joined: list[tuple[int, ...]], source: Array, free_at: Array
) -> tuple[Array, list[tuple[int, ...]]]:
    """The streams that each wait, or each free that waits, was for."""
    devices = steps.streams["device"].to_numpy()
    whole = {device: tuple(np.flatnonzero(devices == device).tolist()) for device in np.unique(devices).tolist()}
    legacy = (steps.streams["kind"] == "legacy").tolist()
    targets = [(stream, *(others if legacy[stream] else ())) for stream, others in enumerate(joined)]
    targets += whole.values()
    of_device = len(joined) + np.searchsorted(list(whole), devices)

    frees = (steps.kind == Kind.FREE) & ~steps.named("Async")
    waits = (steps.kind == Kind.WAIT) & (source == NONE)
    narrow = waits & steps.named("Stream|Event")
    last_used = pick(steps.stream, steps.last_with(steps.works), NONE)
    target = np.where(narrow, steps.stream, NONE).astype(np.int32)
    for unnamed, choices, usual in (
        (narrow & (target == NONE), range(len(joined)), last_used),
        (frees | (waits & ~narrow), range(len(joined), len(targets)), pick(of_device, last_used, NONE)),
    ):
        rows = np.flatnonzero(unnamed)
        target[rows] = _likeliest(steps, queues, rows, {i: targets[i] for i in choices}, usual[rows])
    for own in groups(np.flatnonzero(target != NONE), target):
        free_at[own] = queues.done(targets[target[own[0]]], own)
    # A call that returned before the work was done did not wait for it.
    target[(frees | (narrow & (steps.stream == NONE))) & (free_at > steps.end + SKEW_NS)] = NONE
    return target, targets


def _likeliest(steps: Steps, queues: Queues, rows: Array, choices: dict[int, tuple[int, ...]], usual: Array) -> Array:
    """The choice that was last to finish during the call, or else the usual one."""
    best, best_done = usual.copy(), steps.start[rows]
    for number, streams in choices.items() if len(rows) else ():
        done = queues.done(streams, rows)
        better = (done > best_done) & (done <= steps.end[rows] + SKEW_NS)
        best, best_done = np.where(better, number, best), np.where(better, done, best_done)
    return best
