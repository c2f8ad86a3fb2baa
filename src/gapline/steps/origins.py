"""Who made each call, and where the CPU time before it went: the user's line, the Python frames and the operator.

Steps repeat, so a call that was recorded without these takes them from the same call in a step that has them. That
serves the steps traced by `gapline run --steps`, and hot loops that soon go unmarked.
"""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from gapline.simulate.calls import AROUND_A_CALL_NS, Calls
from gapline.simulate.sample import Sample
from gapline.simulate.threads import woken_by
from gapline.trace.arrays import NONE, Array, changes, codes, heaviest, latest, numbered, pick
from gapline.trace.places import CodePlaces

_MOMENTS = 9  # at which the CPU time before a call is sampled
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # whose multiples spread evenly, however many there are
_FINE_MOMENTS = (np.arange(200) + 0.5) / 200
_WAITING = r"^(?:queue|threading|selectors|multiprocessing/(?:queues|connection))\.py:"
_BACKWARD_WEIGHT = 1e-3  # so that it counts only where nothing else does
_LONG_STAY_NS = 50_000  # no line of Python takes this long, even while its frames are recorded


class Blame(NamedTuple):
    """Some of a step's time, to be traced to its source: in each call, and in the CPU time before it."""

    within: Array
    before: Array
    moments: Array | bool = True  # those of the sampled moments of that CPU time that count

    @property
    def total(self) -> Array:
        return self.within + self.before


@dataclass(frozen=True, eq=False)
class Origins:
    """An entry for each call. A line is a position in `places.lines`, and the others are rows of their tables."""

    places: CodePlaces
    operators: pd.DataFrame
    line: Array
    borrowed: Array  # the line is the main thread's, for a call of a library's own thread
    frame: Array
    operator: Array
    cpu: Array  # the CPU time before each call, as recorded
    cpu_line: Array  # a row of moments of that time for each call
    cpu_frame: Array
    same: Array  # a number that a call shares with the same call in other steps and on other ranks

    @property
    def weight_of_lines(self) -> Array:
        """A backward pass that the trace cannot tie to its forward lines would put the blame on `backward()`."""
        return np.where(self.borrowed, _BACKWARD_WEIGHT, 1)

    def inside(self, frames: str) -> tuple[Array, Array]:
        """Whether each call was made inside a library's frames, and what share of the CPU time before it went there."""
        within = self.places.inside(frames)
        return pick(within, self.frame, False), pick(within, self.cpu_frame, False).mean(axis=1)

    def share_inside(self, frames: str, blame: Blame) -> float:
        calls, cpu = self.inside(frames)
        return float((blame.within * calls + blame.before * cpu).sum() / max(blame.total.sum(), 1))

    def lines_of(self, blame: Blame) -> list[tuple[str, float]]:
        """The lines that hold the time, with their shares, the largest first."""
        shares = _heaviest(self.line, self.cpu_line, blame)
        return [(self.places.lines[line], share) for line, share in shares if line != NONE]

    def frames_of(self, blame: Blame) -> list[tuple[int, float]]:
        return _heaviest(self.frame, self.cpu_frame, blame)

    def stacks_of(self, calls: Array) -> list[tuple[list[str], float]]:
        """The user's lines that lead to some calls, outermost first, each with its share of them."""
        found = []
        for (frame, line), count in Counter(
            zip(self.frame[calls].tolist(), self.line[calls].tolist(), strict=True)
        ).items():
            own = [f"{each.file}:{each.line}" for each in self.places.stack(frame) if each.own]
            found.append((own or ([] if line == NONE else [self.places.lines[line]]), count / len(calls)))
        return found

    def operators_of(self, ns: Array) -> list[str]:
        """The operator whose calls hold most of some time, and those around it, outermost first."""
        calls, found = np.flatnonzero(ns), []
        if len(calls) and len(self.operators):
            name = pick(codes(self.operators["name"]), self.operator[calls], NONE)
            row = self.operator[calls[np.argmax(name == heaviest(name, ns[calls])[0][0])]]
            while row != NONE:
                found.append(self.operators["name"].iloc[row])
                row = self.operators["parent"].iloc[row]
        return found[::-1]


def _heaviest(at_call: Array, at_moments: Array, blame: Blame) -> list[tuple[int, float]]:
    counted = np.broadcast_to(blame.moments, at_moments.shape)
    each_moment = blame.before[:, None] * counted / counted.sum(axis=1, keepdims=True).clip(min=1)
    values, weights = np.append(at_call, at_moments), np.append(blame.within, each_moment)
    return heaviest(values[weights > 0], weights[weights > 0]) if (weights > 0).any() else []


class _PausesBefore(NamedTuple):
    """The CPU time before each call."""

    ns: Array
    is_whole: Array  # or else it lacks what came before its step began, as the fetching of a batch does


@dataclass(eq=False)
class _RecordedOrigins:
    """Columns of `Origins` as they were recorded, which may have holes."""

    line: Array
    borrowed: Array
    frame: Array
    operator: Array
    cpu: Array
    cpu_line: Array
    cpu_frame: Array
    cpu_last_line: Array  # where a hot loop went unmarked, the line before
    detail: Array  # how finely the CPU time was marked

    @property
    def unknown(self) -> Array:
        return (self.line == NONE) & (self.frame == NONE)

    def fill_from_peers(self, peers: Array, *, on_one_line: bool) -> None:
        """Each call takes what it lacks from the best known of those with its number."""
        unknown = self.unknown
        model = _best(peers, np.where(unknown, -1, self.detail))
        if on_one_line:  # the same kernel may be launched from several
            model[np.isin(peers, peers[~unknown & (self.line != self.line[model])])] = NONE
        rows = np.flatnonzero(unknown & (model != NONE))
        for column in (self.line, self.borrowed, self.frame, self.operator, self.cpu_frame):
            column[rows] = column[model[rows]]
        lacking = (self.cpu_line == NONE) & (model != NONE)[:, None]
        self.cpu_line = np.where(lacking, self.cpu_last_line[model], self.cpu_line)


def origins_of(places: CodePlaces, *parts: tuple[Calls, Sample]) -> Origins:
    """Of the first part's calls. A second, of attributed steps, only lends them its own."""
    calls = parts[0][0]
    identities = [
        (each.identity, each.nth_in(sample.of(each)), pick(each.identity, each.previous, 0)) for each, sample in parts
    ]
    does, nth, after = map(np.concatenate, zip(*identities, strict=True))
    same, pauses = numbered(does, nth), [_pauses_before(*part) for part in parts]
    moments = [_moments(parts[0][1].of(calls))]
    if len(parts) > 1:
        traced_ns = pd.Series(pauses[0].ns).groupby(same[: len(calls)]).mean().reindex(same[len(calls) :]).to_numpy()
        moments.append(_as_if_not_slowed(places, parts[1][0], pauses[1].ns, traced_ns))
    recorded = [
        vars(_as_recorded(places, own, before, at)) for (own, _), before, at in zip(parts, pauses, moments, strict=True)
    ]
    seen = _RecordedOrigins(**{name: np.concatenate([each[name] for each in recorded]) for name in recorded[0]})
    for keys in ((same,), (does, after), (does,)):
        if seen.unknown.all() or not (seen.unknown.any() or (seen.cpu_line == NONE).any()):
            break
        seen.fill_from_peers(numbered(*keys), on_one_line=keys[0] is not same)
    kept = ("line", "borrowed", "frame", "operator", "cpu", "cpu_line", "cpu_frame")
    columns = {name: getattr(seen, name)[: len(calls)] for name in kept}
    return Origins(places, calls.trace.operators, same=same[: len(calls)], **columns)


def _moments(step: Array) -> Array:
    """As shares of the CPU time before each call, back from it. Each step has others, or all would err alike."""
    return (np.arange(_MOMENTS) + (0.5 + _GOLDEN_RATIO * step[:, None]) % 1) / _MOMENTS


def _as_if_not_slowed(places: CodePlaces, calls: Calls, cpu: Array, traced_ns: Array) -> Array:
    """Moments of the attributed steps' pauses that are spread as the time of the same pauses in the traced steps is.

    Recording the frames slows Python, by as much as it does between two launches. It shortens a wait for a worker,
    and leaves native code, which shows as a long stay in one frame, as it was. So those have the rest of a pause.
    """
    even = _moments(np.zeros(len(calls)))  # one step lends them to all
    moments = even.copy()
    brief, pauses = traced_ns <= AROUND_A_CALL_NS, np.flatnonzero(traced_ns > AROUND_A_CALL_NS)
    slowed = max(cpu[brief].sum() / max(traced_ns[brief].sum(), 1), 1)
    times = calls.start[pauses, None] - (cpu[pauses, None] * _FINE_MOMENTS).astype(np.int64)
    at = places.at(calls.column("pid")[pauses], calls.column("tid")[pauses], times)
    waits = pick(places.inside(_WAITING), at.frame, False)
    stays = np.where(waits.any(axis=1, keepdims=True), waits, at.stays_ns > _LONG_STAY_NS)
    each_ns, long = cpu[pauses, None] / len(_FINE_MOMENTS), stays.sum(axis=1, keepdims=True)
    rest_ns = traced_ns[pauses, None] - each_ns / slowed * (len(_FINE_MOMENTS) - long)
    so_far = np.cumsum(
        np.where(stays, np.maximum(rest_ns / long.clip(min=1), each_ns / slowed), each_ns / slowed), axis=1
    )
    passed = (so_far[:, None, :] < even[pauses, :, None] * so_far[:, None, -1:]).sum(axis=2)
    moments[pauses] = _FINE_MOMENTS[passed]
    return moments


def _as_recorded(places: CodePlaces, calls: Calls, pauses: _PausesBefore, moments: Array) -> _RecordedOrigins:
    cpu = pauses.ns
    shares_back = np.column_stack([np.ones(len(cpu)), moments, np.zeros(len(cpu))])
    times = calls.start[:, None] - (cpu[:, None] * shares_back).astype(np.int64)
    at = places.at(calls.column("pid"), calls.column("tid"), times)
    operators, operator = calls.trace.operators, calls.column("operator")
    forward_operator = pick(operators["forward"].to_numpy(), operator, NONE)
    forward_frame = pick(operators["frame"].to_numpy(), forward_operator, NONE)
    forward_line = pick(places.line_of_frame, forward_frame, NONE)
    is_backward, during = forward_line != NONE, np.s_[:, 1:-1]
    return _RecordedOrigins(
        line=np.where(is_backward, forward_line, at.line[:, -1]),
        borrowed=at.borrowed & ~is_backward,
        frame=np.where(is_backward, forward_frame, at.frame[:, -1]),
        operator=operator,
        cpu=cpu,
        cpu_line=at.line[during],
        cpu_frame=at.frame[during],
        cpu_last_line=at.last_line[during],
        detail=(at.changes[:, -1] - at.changes[:, 0] + 1.0) * cpu * pauses.is_whole,
    )


def _pauses_before(calls: Calls, sample: Sample) -> _PausesBefore:
    """Since the call that each followed, or since the sample last left steps out."""
    waker = woken_by(calls)
    followed = pick(calls.end, np.where(waker == NONE, calls.previous, waker), 0)
    unbroken_since = sample.start[latest(sample.start != np.roll(sample.end, 1))][sample.of(calls)]
    return _PausesBefore((calls.start - np.maximum(followed, unbroken_since)).clip(min=0), followed >= unbroken_since)


def _best(group: Array, score: Array) -> Array:
    """For each row, the one of its group with the highest score, unless that is negative."""
    order = np.lexsort((-score, group))
    best = order[changes(group[order])]
    return np.where(score[best] < 0, NONE, best)[group]
