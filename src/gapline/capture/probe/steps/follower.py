"""Wakes a script as each step begins, and looks for the step again whenever its loop stops running."""

import atexit
import os
import sys
from _thread import start_new_thread
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import RLock, get_ident
from time import perf_counter, sleep
from typing import TypeVar

from .. import Orders
from ..channel import ask
from ..interruptions import held_off
from ..sources import Paths
from .finder import Finder, Found
from .hooks import remove_all, stack_of
from .loops import Loop
from .resting import RestingWatch
from .watch import new_watch

_Result = TypeVar("_Result")
# A script runs on the loop's thread. Each `yield` lets the program go on: it gives True as the next step begins, or
# False as the loop is left.
Script = Generator[None, bool, _Result]

_CHECK_S = 0.05
_COMEBACK_S = 5  # how long an open capture waits for its loop to run again
_LONGEST_SEARCH_S = 120  # from the first GPU work. It leaves time to compile, and for five steps of 10 s


@dataclass
class FollowedLoop:
    """What a script knows of its loop."""

    line: str
    paths: Paths
    capturing: bool = False  # then no other loop will do


def next_step() -> Script[bool]:
    """Waits for a step to begin, and tells whether it follows the last at once."""
    if (yield):
        return True
    while not (yield):
        pass
    return False


class Follower:
    def __init__(
        self,
        orders: Orders,
        script: Callable[[FollowedLoop], Script[None]],
        with_no_loop: Callable[[], None] | None = None,
    ) -> None:
        self._orders, self._new_script, self._with_no_loop = orders, script, with_no_loop
        self._paths = Paths(Path(orders.root))
        self._finder = Finder(orders, self._paths)
        self._scripts: dict[Loop, tuple[FollowedLoop, Script[None]]] = {}  # training and evaluation may take turns
        self._lock = RLock()
        self._finished = False
        self._steps, self._told_at = 0, 0.0
        self._close_counter: Callable[[], None] = lambda: None

    def start(self) -> None:
        atexit.register(self.finish)
        os.register_at_fork(after_in_child=self._forget)
        start_new_thread(self._follow, ())

    def _follow(self) -> None:
        with self._harmless():
            while found := self._find():
                with self._counting(found):
                    self._wait_while_running(found)
            self.finish()

    def _find(self) -> Found | None:
        capturing = next((loop for loop, (place, _) in self._scripts.items() if place.capturing), None)
        deadline = perf_counter() + _COMEBACK_S

        def give_up() -> bool:
            if not self._scripts and perf_counter() - self._told_at > 5:
                self._tell_busiest_loop()
                if self._with_no_loop and self._finder.gpu_worked_s > _LONGEST_SEARCH_S:
                    self.finish()
                    self._with_no_loop()
            return self._finished or (capturing is not None and perf_counter() > deadline)

        return self._finder.find(give_up, capturing)

    @contextmanager
    def _counting(self, found: Found) -> Iterator[None]:
        if fresh := found.loop not in self._scripts:
            place = FollowedLoop(found.line, self._paths)
            self._scripts[found.loop] = place, self._new_script(place)
            next(self._scripts[found.loop][1])
        script, resumed = self._scripts[found.loop][1], not fresh

        def began(loop: Loop) -> None:
            nonlocal resumed
            if get_ident() == found.thread:
                if resumed:  # some steps have gone by unseen
                    resumed = False
                    self._wake(script, False)
                self._steps += 1
                self._wake(script, True)

        def left(loop: Loop) -> None:
            if get_ident() == found.thread:
                self._wake(script, False)

        if sys.version_info >= (3, 12):
            counter = new_watch(began, left)
            counter.add(found.loop)
        else:
            counter = RestingWatch(found.loop, found.thread, began, left)
        self._close_counter = counter.close
        with closing(counter):
            yield

    def _wake(self, script: Script[None], began: bool) -> None:
        held_off(self._send, script, began)

    def _send(self, script: Script[None], began: bool) -> None:
        with self._lock:
            try:
                script.send(began)
            except StopIteration:
                self.finish()
            except Exception as error:
                self._fail(error)

    def _wait_while_running(self, found: Found) -> None:
        steps, stepped_at, slowest, absences = self._steps, perf_counter(), 0.0, 0
        while not self._finished and absences < 2:
            sleep(_CHECK_S)
            with self._lock:
                now = perf_counter()
                if steps != self._steps:
                    steps, stepped_at, slowest, absences = self._steps, now, max(slowest, now - stepped_at), 0
                    continue
                # Python 3.11 drops its hook if a signal's handler raises in it.
                stalled = slowest and now - stepped_at > _COMEBACK_S + 30 * slowest
                absences = absences + 1 if stalled or not _is_running(found) else 0

    def _tell_busiest_loop(self) -> None:
        """For gapline's message, if no step is found."""
        self._told_at = perf_counter()
        tallies = [tally for tally in list(self._finder.tallies.values()) if tally.run.starts]
        if busiest := max(tallies, key=lambda tally: tally.run.starts[-1] - tally.run.began, default=None):
            ask(self._orders.address, "seen", line=busiest.line, iterations=busiest.run.iterations)

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        """The program must run on as it would have."""
        ask(self._orders.address, "failed", error=f"{type(error).__name__}: {error}")
        self.finish()

    def finish(self) -> None:
        with self._lock:
            if self._finished:
                return
            self._unhook()
            if not self._scripts:
                self._tell_busiest_loop()
            for _, script in self._scripts.values():
                with suppress(Exception):
                    script.close()

    def _forget(self) -> None:
        """A forked child, such as a DataLoader's worker, has the hooks but not this object's thread."""
        self._lock = RLock()
        self._unhook()

    def _unhook(self) -> None:
        self._finished = True
        self._close_counter()
        self._finder.stop()
        remove_all()


def _is_running(found: Found) -> bool:
    stack = stack_of(sys._current_frames().get(found.thread))
    return any(frame.f_code is found.loop.code and frame.f_lineno in found.loop.lines for frame in stack)
