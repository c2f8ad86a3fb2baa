"""Who made each call, and where the CPU time before it went: the user's line, the Python frames and the operator.

Steps repeat, so a call that was recorded without these takes them from the same call in a step that has them. That
serves the steps traced by `gapline run --steps`, and hot loops that soon go unmarked.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from gapline.simulate.calls import Calls
from gapline.simulate.sample import Sample
from gapline.simulate.threads import woken_by
from gapline.trace.arrays import NONE, Array, changes, codes, heaviest, latest, pick
from gapline.trace.places import CodePlaces

_MOMENTS = (np.arange(9) + 0.5) / 9  # at which the CPU time before a call is sampled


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
    each_moment = np.broadcast_to(blame.before[:, None] * blame.moments / len(_MOMENTS), at_moments.shape)
    values, weights = np.append(at_call, at_moments), np.append(blame.within, each_moment)
    return heaviest(values[weights > 0], weights[weights > 0]) if (weights > 0).any() else []


def origins_of(places: CodePlaces, *parts: tuple[Calls, Sample]) -> Origins:
    """Of the first part's calls. Any other only lends them its own."""
    seen = pd.concat([_identities(*part) for part in parts], ignore_index=True)
    line, borrowed, frame, operator, cpu, cpu_line, last_line, cpu_frame, detail = (
        np.concatenate(column) for column in zip(*(_as_recorded(places, *part) for part in parts), strict=True)
    )
    for position in (["does", "nth"], ["does", "after"], ["does"]):
        unknown = (line == NONE) & (frame == NONE)
        if unknown.all() or not (unknown.any() or (cpu_line == NONE).any()):
            break
        same = seen.groupby(position, sort=False).ngroup().to_numpy()
        model = _best(same, np.where(unknown, -1, detail))
        if "nth" not in position:  # the same kernel may be launched from several lines
            model[np.isin(same, same[~unknown & (line != line[model])])] = NONE
        rows = np.flatnonzero(unknown & (model != NONE))
        for column in (line, borrowed, frame, operator, cpu_frame):
            column[rows] = column[model[rows]]
        cpu_line = np.where((cpu_line == NONE) & (model != NONE)[:, None], last_line[model], cpu_line)
    own = slice(len(parts[0][0]))
    same = seen[own].groupby(["does", "nth"], sort=False).ngroup().to_numpy()
    columns = (line, borrowed, frame, operator, cpu, cpu_line, cpu_frame)
    of_own = [column[own] for column in columns]
    return Origins(places, parts[0][0].trace.operators, *[*of_own, same])


def _identities(calls: Calls, steps: Sample) -> pd.DataFrame:
    """What each call does, what the one before it did, and how often its step has done that so far."""
    does = calls.kernel.astype(np.int64) << 24 | calls.column("name").astype(np.int64) << 4 | calls.kind
    table = pd.DataFrame({"does": does, "after": pick(does, calls.previous, 0), "step": steps.of(calls)})
    return table.assign(nth=table.groupby(["step", "does"]).cumcount())


def _as_recorded(places: CodePlaces, calls: Calls, steps: Sample) -> tuple[Array, ...]:
    waker, unbroken = woken_by(calls), steps.start[latest(steps.start != np.roll(steps.end, 1))]
    since = np.maximum(pick(calls.end, np.where(waker == NONE, calls.previous, waker), 0), unbroken[steps.of(calls)])
    cpu = (calls.start - since).clip(min=0)
    times = calls.start[:, None] - (cpu[:, None] * np.array([1, *_MOMENTS, 0])).astype(np.int64)
    at = places.at(calls.column("pid"), calls.column("tid"), times)
    operators, operator = calls.trace.operators, calls.column("operator")
    forward = pick(operators["frame"].to_numpy(), pick(operators["forward"].to_numpy(), operator, NONE), NONE)
    forward_line = pick(places.line_of_frame, forward, NONE)
    backward = forward_line != NONE
    line, frame = np.where(backward, forward_line, at.line[:, -1]), np.where(backward, forward, at.frame[:, -1])
    detail = (at.changes[:, -1] - at.changes[:, 0] + 1.0) * cpu
    samples = (column[:, 1:-1] for column in (at.line, at.last_line, at.frame))
    return line, at.borrowed[:, -1] & ~backward, frame, operator, cpu, *samples, detail


def _best(group: Array, score: Array) -> Array:
    """For each row, the one of its group with the highest score, unless that is negative."""
    order = np.lexsort((-score, group))
    best = order[changes(group[order])]
    return np.where(score[best] < 0, NONE, best)[group]
