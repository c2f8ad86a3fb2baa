"""What has been seen of a loop, and whether that makes it the program's step.

A run is the iterations from entering a loop to leaving it. An inner loop has many iterations before its outer one has,
so the first loop to qualify is the innermost that does: the tokens and not the requests, the batches and not the
epochs. A loop over cells, heads or parameters never qualifies, as its runs are brief and a small part of the time.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise

_FEW, _SOME, _MANY = 5, 10, 50  # iterations of one run
_QUICK_S, _WEIGHTY_S = 1e-3, 2.5e-3  # a cell takes less than the first, and a cluster or a head than the second
_LONG_RUN_S = 0.25
_MOST_OF_THE_TIME = 0.75
_ONE_ITEM_S = 50e-6  # time for a call or two of CUDA's
_LOPSIDED = 2  # the mean iteration, in typical ones


def median(values: Iterable[float]) -> float:
    ordered = sorted(values)
    return ordered[len(ordered) // 2] if ordered else 0.0


@dataclass
class LoopRun:
    began: float
    iterations: int = 0
    trained: int = 0  # calls of an optimizer
    starts: deque[float] = field(default_factory=lambda: deque(maxlen=33))  # of its latest iterations
    repeats: bool = False  # it follows another, and no optimizer has been called since that began
    slowest_s: float = 0
    ended: bool = False

    @property
    def durations(self) -> list[float]:
        return [end - start for start, end in pairwise(self.starts.copy())]

    @property
    def length_s(self) -> float:
        """Without its slowest iteration, which may have compiled."""
        return self.starts[-1] - self.began - self.slowest_s if self.starts else 0

    @property
    def goes_item_by_item(self) -> bool:
        return median(self.durations) < _ONE_ITEM_S

    @property
    def is_lopsided(self) -> bool:
        """Whether a few of its iterations do most of the work."""
        return self.length_s > _LOPSIDED * self.steady_s

    @property
    def steady_s(self) -> float:
        """Its length if every iteration were a typical one, so without compilation and other stalls."""
        return median(self.durations) * (self.iterations - 1)


@dataclass
class LoopTally:
    line: str
    patience_s: float = 0  # how long one run must last, for a loop that is unlikely to be the step
    run: LoopRun = field(default_factory=lambda: LoopRun(0, ended=True))
    last_run: LoopRun = field(default_factory=lambda: LoopRun(0))
    iterations: int = 0
    leads_on: bool = False  # to another loop of the user's
    repeated_s: float = 0  # the length of all the runs that repeat
    _repeating: bool = False

    def trained(self) -> None:
        self.run.trained += not self.run.ended
        self._repeating = False

    def began(self, now: float) -> None:
        if self.run.ended:
            self.repeated_s += self.run.length_s * self.run.repeats
            self.last_run, self.run = self.run, LoopRun(now, repeats=self._repeating)
            self._repeating = True
        else:
            self.run.slowest_s = max(self.run.slowest_s, now - self.run.starts[-1])
        self.iterations += 1
        self.run.iterations += 1
        self.run.starts.append(now)

    def evidence(self, patience_s: float = 0) -> tuple[float, float] | None:
        """If it looks like the step, the interval that shows so. The GPU must have worked all through that."""
        run, last, patience_s = self.run, self.last_run, max(patience_s, self.patience_s)
        if run.ended or not run.starts:
            return None
        if run.iterations >= _FEW and self._is_long(patience_s):
            return max(run.began, min(run.starts[0], run.starts[-1] - _LONG_RUN_S)), run.starts[-1]
        weighty = last.iterations >= _SOME and median(last.durations) >= _WEIGHTY_S
        if weighty and not patience_s and last.steady_s >= _MOST_OF_THE_TIME * (run.began - last.began):
            return last.began, last.starts[-1]
        return None

    def _is_long(self, patience_s: float) -> bool:
        run, durations = self.run, self.run.durations
        if run.iterations >= _SOME and run.length_s >= max(patience_s, 3):
            return True  # most of its time may be in a few iterations, such as those that wait for the GPU
        if patience_s:
            return False
        if run.trained >= 2 or (run.iterations >= _MANY and median(durations) >= _QUICK_S):
            return True
        return run.steady_s >= (_LONG_RUN_S if run.iterations >= _SOME else 4 * _LONG_RUN_S)
