"""One time a step for each run of several versions, from the blocks of steps that their turns were timed in.

A quick version gets through more steps than a slow one, and may alone come to an evaluation or a checkpoint. So such
stalls count only in the steps that every run has had.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, median

from gapline.capture.probe.steps.turn import TurnBlock

_WARMING_UP = 3  # one step in so many, from the start. They also use up the batches that were made meanwhile
_RAREST = 150  # steps from one stall to the next. Rarer ones are no part of a step
_STALL = 1.25  # times a whole block's time, in one step. A wait for the GPU explains up to 1
_TELLING = 0.1  # of a run's time, in stalls
_UNSTEADY = 2  # a run's slowest block over its quickest


@dataclass(frozen=True)
class TimedTurns:
    """Those of one run."""

    blocks: Sequence[TurnBlock]

    @property
    def steps(self) -> int:
        return self.blocks[-1].end

    @cached_property
    def _counted(self) -> list[TurnBlock]:
        warm = [block for block in self.blocks if block.is_warm]
        return warm[(len(warm) + 1) // _WARMING_UP :]

    @cached_property
    def _quickest(self) -> TurnBlock:
        return min(self._counted, key=lambda block: block.step_ns)

    def _has_stall(self, block: TurnBlock) -> bool:
        return block.longest_ns > _STALL * self._quickest.step_ns * max(block.steps, self._quickest.steps)

    @cached_property
    def _usual_ns(self) -> list[float]:
        return [block.step_ns for block in self._counted if block is self._quickest or not self._has_stall(block)]

    @property
    def spread(self) -> float:
        return max(self._usual_ns) / min(self._usual_ns)

    def _stalls_ns(self, steps: int) -> dict[int, float]:
        """What each adds, by its step, in the part of so many steps that counts."""
        counted = range(steps // _WARMING_UP, steps)
        stalled = (block for block in self.blocks if self._has_stall(block) and block.longest_at in counted)
        return {block.longest_at: block.total_ns - block.steps * fmean(self._usual_ns) for block in stalled}

    @property
    def may_have_stalled_once(self) -> bool:
        """As by compiling for a smaller last batch. Only more steps tell that from work that comes in each epoch."""
        if not (self._counted and self.stalls_often):
            return False
        stalls = self._stalls_ns(self.steps)
        return max(stalls) < 2 * min(stalls) and sum(stalls.values()) > _TELLING * fmean(self._usual_ns) * self.steps

    @property
    def stalls_often(self) -> bool:
        return len(self._stalls_ns(self.steps)) * _RAREST >= self.steps - self.steps // _WARMING_UP

    def step_ns(self, stalls_within: int) -> float:
        stalls_ns = sum(self._stalls_ns(stalls_within).values())
        return fmean(self._usual_ns) + stalls_ns / max(stalls_within - stalls_within // _WARMING_UP, 1)


def step_times(versions: Sequence[Sequence[TimedTurns]]) -> list[list[float]]:
    """A stall that only some runs of a version have is the host's doing."""
    often = any(2 * sum(run.stalls_often for run in runs) > len(runs) for runs in versions)
    shared = min(run.steps for runs in versions for run in runs) if often else 0
    return [[run.step_ns(shared) for run in runs] for runs in versions]


def is_steady(runs: Sequence[TimedTurns]) -> bool:
    """What disturbs all runs at the same time leaves their means alike, and shows only between blocks."""
    return not runs or median(run.spread for run in runs) < _UNSTEADY
