"""Findings that rest on no simulation: the trace lacks their calls, so only their cost is known."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from gapline.base.prose import Text, say
from gapline.base.units import duration, percent
from gapline.patterns import patterns
from gapline.patterns.shared.ranks import who_waits
from gapline.steps.profile import StepProfile
from gapline.trace import notes
from gapline.trace.arrays import NONE
from gapline.trace.model import Trace
from gapline.trace.ranks import stragglers

_MUCH_WAITING = 0.05  # of the trace
_RECORD_CALLS = "Record the job with its CUDA calls and all its kernels, to see what this rank does meanwhile."
_TRACE_MORE = "To find its line, raise `--steps` until the traced steps hold it."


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


def periodic_work_in(trace: Trace, min_share: float) -> Iterator[Observation]:
    """That which `gapline run --steps` saw after its capture. It is no part of the steps that were timed."""
    for work in notes.rare_work(trace.marks):
        if work.every and work.share >= min_share:
            what = say(
                "Every {:,} steps, this adds {}, which is {} of the run. The timed steps do not have it: with it, the "
                "mean step takes {}.",
                work.every,
                duration(work.ns),
                percent(work.share),
                duration(work.step_ns + work.ns / work.every),
            )
            advice = say(patterns()["periodic_work"].advice[-1].fix)
            wall_ns, step_ns, cost_ns = round(work.wall_ns), round(work.step_ns), round(work.ns / work.every)
            yield Observation("periodic_work", what, advice, work.count, wall_ns, step_ns, cost_ns, work.lines)


def untraced_work_in(step: StepProfile, min_share: float) -> Iterator[Observation]:
    """That which made some of the timed steps slower than any that was traced."""
    extra_ns = step.timing.untraced_ns if step.timing else 0
    mean_ns = step.step_ns + extra_ns
    if extra_ns > min_share * mean_ns:
        what = say(
            "Some of the timed steps had work that the traced ones lack, or a busy host: with them, the mean step "
            "takes {}.",
            duration(mean_ns),
        )
        yield Observation("periodic_work", what, say(_TRACE_MORE), 1, step.wall_ns, round(mean_ns), round(extra_ns))
