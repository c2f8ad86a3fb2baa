"""Keeps the cost of marks under a tenth of a launch-bound loop, by marking only some of its rounds."""

from time import perf_counter

from .line import GRANT, Line

# A mark takes over 1 µs between two launches. Under the profiler no launch is as quick as the first of these.
_QUICK_SECONDS_A_MARK = (3e-6, 16e-6)
_REST_OVER_MARKING = 8
_LONGEST_REST_SECONDS = 0.02
_SKIPS = 16


class Rests:
    """A rest is a time in which no line gets a new grant. It follows a grant that was used up at a launch's pace."""

    def __init__(self) -> None:
        self._grants = 0
        self._until = 0.0
        self._resting: set[Line] = set()

    def holds_back(self, line: Line) -> bool:
        """Whether a line that asks for a grant must wait. If not, it is taken to get one."""
        now = perf_counter()
        if now >= self._until:
            while self._resting:  # the lines of a loop start together, as each one left out costs a mark too
                self._resting.pop().skips = 0
            took, grants = now - line.grant_time, self._grants - line.grant_number
            if _QUICK_SECONDS_A_MARK[0] * GRANT * grants < took < _QUICK_SECONDS_A_MARK[1] * GRANT * grants:
                self._until = now + min(_REST_OVER_MARKING * took, _LONGEST_REST_SECONDS)
        if now < self._until and line.prepared:
            line.skips, line.grant_time = _SKIPS, 0
            self._resting.add(line)
            return True
        line.grant_time, line.grant_number = now, self._grants
        self._grants += 1
        return False
