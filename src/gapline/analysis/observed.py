"""Findings that rest on no simulation: the trace lacks their calls, so only their cost is known."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from gapline.base.prose import Text, say
from gapline.base.units import duration, percent
from gapline.patterns import patterns
from gapline.patterns.periodic_work import LESS_OFTEN
from gapline.patterns.shared.ranks import who_waits
from gapline.steps.profile import StepProfile
from gapline.trace import notes
from gapline.trace.arrays import NONE
from gapline.trace.model import Trace
from gapline.trace.notes import NotedWork
from gapline.trace.ranks import stragglers

_MUCH_WAITING = 0.05  # of the trace
_MORE_THAN_NOISE = 0.1  # of the step, for work that keeps no beat and so may be a busy host's
_RECORD_CALLS = "Record the job with its CUDA calls and all its kernels, to see what this rank does meanwhile."
_ON_A_BEAT = (
    "Every {0:,} steps, this adds {1}, which is {2} of the run. With such work, the mean step takes {3}.",
    LESS_OFTEN,
)
_WITH_NO_BEAT = (
    "Some timed steps had work that the traced ones lack, or a busy host. With them, the mean step takes {3}.",
    "To find its line, use `gapline run` with so many `--steps` that the traced ones hold it.",
)


@dataclass(frozen=True)
class Observation:
    pattern: str
    what: Text
    advice: Text
    count: int
    wall_ns: int
    step_ns: int
    step_cost_ns: int | None = None
    lines: tuple[str, ...] = ()  # the main one first
    rank: int = NONE

    @property
    def title(self) -> str:
        return patterns()[self.pattern].title


def late_rank_in(ranks: pd.DataFrame | None, wall_ns: int) -> Iterator[Observation]:
    """For a job with no calls to simulate, whose collectives can still show it."""
    if ranks is not None and not ranks.empty and ranks["held_ns"].max() >= _MUCH_WAITING * wall_ns:
        for rank in stragglers(ranks)[:1]:
            count = int(ranks["last"][ranks["rank"] == rank].sum())
            yield Observation("late_rank", who_waits(ranks, ""), say(_RECORD_CALLS), count, wall_ns, wall_ns, rank=rank)


def periodic_work_in(trace: Trace, step: StepProfile | None, min_share: float) -> Iterator[Observation]:
    """That which the traced steps lack, and `gapline run --steps` saw after its capture or in the timed steps. Each is
    held against the mean step with all of it."""
    traced = step.beat[0] if step else 0  # work on this beat is a finding of the traced steps
    periodic = [work for work in notes.rare_work(trace.marks) if work.every not in (0, traced)]
    if step and step.timing and (untraced_ns := step.timing.untraced_ns) and not periodic:
        every, lines = notes.beat(trace.marks, step.pid)
        periodic = [NotedWork(lines, untraced_ns * (every or 1), 1, every or 1, step.step_ns, step.wall_ns)]
    if not periodic:
        return
    mean_ns = (step.step_ns if step else periodic[0].step_ns) + sum(work.ns / work.every for work in periodic)
    for work in periodic:
        cost_ns, has_a_beat = work.ns / work.every, work.every > 1
        least_share = min_share if has_a_beat else max(min_share, _MORE_THAN_NOISE)
        if cost_ns >= least_share * mean_ns:
            said, advice = _ON_A_BEAT if has_a_beat else _WITH_NO_BEAT
            what = say(said, work.every, duration(work.ns), percent(cost_ns / mean_ns), duration(mean_ns))
            times = round(work.wall_ns), round(mean_ns), round(cost_ns)
            yield Observation("periodic_work", what, say(advice), work.count, *times, work.lines)
