"""Keeps the cost of marks under a tenth of a launch-bound loop, by marking only some of its iterations."""

from time import perf_counter

from .line import BATCH, Line

# A mark takes over 1 µs between two launches. Under the profiler no launch is as quick as the first of these.
_QUICK_SECONDS_A_MARK = (3e-6, 16e-6)
_PAUSE_OVER_MARKING = 8
_LONGEST_PAUSE_SECONDS = 0.02
_SKIPS = 16


class Pauses:
    """A pause is a time in which no line gets a new batch. It follows a batch that was used up at a launch's pace."""

    def __init__(self) -> None:
        self._batches = 0
        self._until = 0.0
        self._paused: set[Line] = set()

    def holds_back(self, line: Line) -> bool:
        """Whether a line that asks for a batch must wait. If not, it is taken to get one."""
        now = perf_counter()
        if now >= self._until:
            while self._paused:  # the lines of a loop start together, as each one left out costs a mark too
                self._paused.pop().skips = 0
            took, batches = now - line.batch_time, self._batches - line.batch_number
            if _QUICK_SECONDS_A_MARK[0] * BATCH * batches < took < _QUICK_SECONDS_A_MARK[1] * BATCH * batches:
                self._until = now + min(_PAUSE_OVER_MARKING * took, _LONGEST_PAUSE_SECONDS)
        if now < self._until and line.prepared:
            line.skips, line.batch_time = _SKIPS, 0
            self._paused.add(line)
            return True
        line.batch_time, line.batch_number = now, self._batches
        self._batches += 1
        return False
