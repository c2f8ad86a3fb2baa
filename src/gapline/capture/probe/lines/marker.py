"""Decides which marks to leave. Whenever a line goes unmarked, its thread's last mark is `-`, never another line."""

from _thread import start_new_thread
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import get_ident
from time import perf_counter, sleep
from types import FrameType

from .. import nvtx
from .line import BATCH, LINE_MARKS_A_SECOND, Files, Line
from .pauses import Pauses

DOMAIN = "lines"
NO_LINE = "-"
NOTES_DOMAIN, SLOWED, ALL_SLOWED = "gapline", "slowed by line marks", "all Python slowed by line marks"

# The bound on all lines' marks together: a budget at the start, and another each second.
ALL_MARKS, ALL_MARKS_A_SECOND = 500_000, 20_000

_REVIEW_EVERY = 1021  # a prime, so that reviews fall on each line of a loop in turn
_REPEATS_BEFORE_SLEEP = 10
_PURE_PYTHON_SECONDS_A_LINE = 2.5e-6  # with the hook; no launch is this quick under the profiler
_LAUNCH_BOUND_SECONDS_A_LINE = 50e-6


class Marker:
    """The marks of one process.

    Even a line that leaves no mark costs a call of the hook. So while `asleep`, the hook may stop reporting each line
    that it meets: the line is muted, or is the only one that any thread is on. `on_wake` must undo that, and runs
    before the next line is marked.
    """

    def __init__(self, root: Path, named_from: Path | None = None) -> None:
        self.files = Files(root.absolute(), named_from)
        self.current: dict[int, Line] = {}
        self.asleep = False
        self.on_wake: Callable[[], None] | None = None
        self.pauses: Pauses | None = None
        self.slows_libraries = False
        self._mark_no_line: Callable[[], object] = int
        self._budget = ALL_MARKS
        self._muted: list[Line] = []
        self._unmarked = 0
        self._alarm_set = False
        self._reviewed_at = self._renewed_at = self._reminded_at = perf_counter()
        self._warned_at = 0.0

    def enter(self, line: Line) -> None:
        """This thread is now on `line`."""
        thread = get_ident()
        last = self.current.get(thread)
        if line is not last:
            if line.marks_left > 0 or (not line.muted and self._give_batch(line)):
                line.marks_left -= 1
                self.current[thread] = line
                if self.asleep:
                    self._wake()
                line.mark()
                return
            if last is not None:
                self.leave()
                self._renew(perf_counter())
            if line.skips:  # a pause is too short to sleep through
                if self.asleep:
                    self._wake()
                return
        else:
            line.repeats = line.repeats + 1 if line.repeated_at == line.marks_left else 1
            line.repeated_at = line.marks_left
            if line.repeats > _REPEATS_BEFORE_SLEEP and self.on_wake and self.current == {thread: line}:
                self.asleep = True
        self._unmarked += 1
        if self._unmarked >= _REVIEW_EVERY:
            self._review(line)

    def leave(self) -> None:
        """This thread is now on no line that is marked."""
        if self.current.pop(get_ident(), None) is not None:
            self._mark_no_line()

    def line_of(self, frame: FrameType | None) -> Line | None:
        """The user's line that `frame`, or the nearest of its callers, is on."""
        while frame is not None:
            if (file := self.files[frame.f_code.co_filename]) is not None:
                return file[frame.f_lineno] if frame.f_lineno else None
            frame = frame.f_back
        return None

    def resume(self, frame: FrameType | None) -> None:
        """This thread carries on in the middle of a line of `frame`."""
        line = self.line_of(frame)
        if line is None:
            self.leave()
        else:
            self.enter(line)

    def _give_batch(self, line: Line) -> bool:
        first = not line.prepared
        if line.budget <= 0 or self._budget <= 0:
            self._renew(perf_counter())
        if not first and (line.budget <= 0 or self._budget <= 0):
            self._mute(line)
            return False
        if self.pauses and self.pauses.holds_back(line):
            line.budget -= line.skips  # they cost time too, which ends only when the line is muted
            return False
        if first:
            domain = nvtx.domain(DOMAIN)  # no sooner, so that a process with no line of the user's is left alone
            line.mark, line.prepared, self._mark_no_line = domain.prepare(line.text), True, domain.prepare(NO_LINE)
        else:
            self._budget -= BATCH
        line.budget -= BATCH
        line.marks_left = BATCH
        if self.slows_libraries and perf_counter() - self._warned_at > 0.05:  # again, as a capture may begin late
            self._warned_at = perf_counter()
            nvtx.domain(NOTES_DOMAIN).mark(ALL_SLOWED)
        return True

    def _mute(self, line: Line) -> None:
        line.marks_left = line.skips = 0
        if not line.muted:
            line.muted = True
            self._muted.append(line)

    def _renew(self, now: float) -> None:
        if now - self._renewed_at < 1:
            return
        self._budget = min(ALL_MARKS, max(self._budget, 0) + int((now - self._renewed_at) * ALL_MARKS_A_SECOND))
        self._renewed_at = now
        for file in list(self.files.values()):
            for line in list(file.values()) if file else ():
                line.budget = max(line.budget, LINE_MARKS_A_SECOND)
        while self._muted:
            self._muted.pop().muted = False

    def _review(self, line: Line) -> None:
        now = perf_counter()
        pace = (now - self._reviewed_at) / _REVIEW_EVERY
        self._reviewed_at, self._unmarked = now, 0
        self._renew(now)
        if self.on_wake and pace < _LAUNCH_BOUND_SECONDS_A_LINE and not self.current:
            self.asleep = True
            if pace > _PURE_PYTHON_SECONDS_A_LINE:
                self._set_alarm()
        elif now - self._reminded_at > 0.01:
            self._reminded_at = now
            if self.current.get(get_ident()) is line:
                line.mark()  # a capture may have begun since this line's mark
            if pace < _PURE_PYTHON_SECONDS_A_LINE:
                nvtx.domain(NOTES_DOMAIN).mark(SLOWED)

    def _wake(self) -> None:
        self.asleep = False
        if self.on_wake:
            self.on_wake()

    def _set_alarm(self) -> None:
        """A loop that may be launching must be marked now and then, as a capture can begin in the middle of it."""

        def ring() -> None:
            sleep(1)
            self._alarm_set = False
            self._wake()

        if not self._alarm_set:
            self._alarm_set = True
            with suppress(RuntimeError):  # Python is exiting
                start_new_thread(ring, ())
