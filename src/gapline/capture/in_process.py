"""Records code in this process, with the probe that `gapline run` uses: a notebook's cell, or a test's function."""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

from gapline.base.errors import GaplineError
from gapline.capture import driver
from gapline.capture.probe import Orders, dynamo, lines
from gapline.capture.probe.sources import Paths
from gapline.capture.probe.steps import gpu, scripts
from gapline.capture.probe.steps.follower import FollowedLoop, Follower, Script, next_step
from gapline.capture.probe.steps.settings import compilations
from gapline.capture.probe.steps.timing import time_steps
from gapline.capture.recorders import recorder

STEPS = 10

# Code is recorded from its start until the GPU has been in use for so long, which can be half a million events.
# With the GPU unused, as in compiling, the recording still must not fill the memory.
_OPENING_GPU_S, _OPENING_S = 2, 30
_LOOK_S = 0.01


@dataclass
class Recorded:
    profiler: str
    trace: Path | None = None
    steps: int = 0  # how many were traced, if a loop was measured by steps
    line: str = ""  # of that loop
    first_s: float | None = None  # if the trace holds only the start of the code, how long that is
    gave_way: bool = False  # the code started the same profiler itself, and this recording ended there


def record_calls(function: Callable[[], object], folder: Path, root: Path, steps: int = STEPS) -> Recorded:
    """Calls a function again and again as the step: until its time is steady, and then under the profiler.

    The trace goes into `folder`, which should be private. Files under `root` are the user's.
    """
    capture = _CaptureInProcess(folder, root, steps)
    with capture.alone(), closing(capture.by_steps(FollowedLoop("", Paths(root)))) as script:
        next(script)
        while not capture.recorded.gave_way and _goes_on(script):
            function()
    if capture.recorded.gave_way:
        raise GaplineError(f"The function starts {capture.recorded.profiler} itself, so it cannot be recorded.")
    return capture.recorded


def _goes_on(script: Script[None]) -> bool:
    with suppress(StopIteration):
        script.send(True)
        return True
    return False


@contextmanager
def recording(
    folder: Path,
    root: Path,
    steps: int = STEPS,
    step_line: str | None = None,
    say: Callable[[str], None] = lambda _: None,
) -> Iterator[Recorded]:
    """Records code that runs once, and to its end. The result is filled in as the block is left, by an error too.

    Short code is recorded whole. In longer code the loop is looked for, and measured by steps as in `gapline run`;
    if none is found, the recording of its start stands.
    """
    if threading.current_thread() is not threading.main_thread():
        raise GaplineError("Only code that runs on the main thread can be recorded.")
    capture = _CaptureInProcess(folder, root, steps, step_line, say)
    with capture.alone():
        capture.open()
        try:
            yield capture.recorded
        finally:
            capture.close()


class _CaptureInProcess:
    def __init__(
        self,
        folder: Path,
        root: Path,
        steps: int,
        step_line: str | None = None,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._recorder, self._folder, self._say = recorder(), folder, say
        self._orders = Orders(str(root), steps=steps, step_line=step_line, gpu=driver.first_gpu() is not None)
        self.recorded = Recorded(self._recorder.name)
        self._follower = Follower(self._orders, self.by_steps)
        self._running: Callable[[Path], None] | None = None  # while it records: what is then done with the trace
        self._unmark_lines: Callable[[], None] = lambda: None
        self._closed = threading.Event()
        self._failure: Exception | None = None
        os.register_at_fork(after_in_child=self._forget)

    def alone(self) -> AbstractContextManager[None]:
        """While no profiler of the user's runs."""

        def give_way() -> None:
            self.recorded.gave_way = not self.recorded.steps
            self.close()

        return self._recorder.giving_way(give_way)

    def open(self) -> None:
        self._start("start", lambda trace: setattr(self.recorded, "trace", trace))
        threading.Thread(target=self._limit_the_opening, daemon=True).start()
        self._unmark_lines = lines.install(Path(self._orders.root))

    def close(self) -> None:
        self._closed.set()
        self._follower.finish()
        self._stop()
        if self._failure and not self.recorded.trace:
            raise self._failure

    def by_steps(self, place: FollowedLoop) -> Script[None]:
        yield from next_step()
        while threading.current_thread() is not threading.main_thread():  # no other could stop the profiler
            yield
        compiled = compilations()
        timed = yield from time_steps()
        notes, done = scripts.notes_of(place, timed, compiled), {scripts.TRACED: 0, scripts.ATTRIBUTED: 0}

        def keep(trace: Path) -> None:
            if done[scripts.ATTRIBUTED]:  # with no lines, the recording of the start says more
                vars(self.recorded).update(trace=trace, steps=done[scripts.TRACED], line=place.line, first_s=None)
                self._say(f"Recorded {done[scripts.TRACED]} steps of the loop at {place.line}.")

        self._start("steps", keep)
        try:
            yield from scripts.trace_steps(self._orders, place, timed, notes, done)
        finally:
            if threading.current_thread() is threading.main_thread():
                self._stop()
            else:  # the follower has given the loop up
                _on_main_thread(self._stop_if_safe)

    def _start(self, name: str, keep: Callable[[Path], None]) -> None:
        (self._folder / name).mkdir(parents=True, exist_ok=True)
        gpu.wait()  # for earlier work, whose launches the trace would lack
        self._recorder.start(self._folder / name)
        self._running = keep

    def _stop(self) -> None:
        keep, self._running = self._running, None
        if keep:
            self._unmark_lines()
            self._unmark_lines = lambda: None
            gpu.wait()
            keep(self._recorder.stop())

    def _forget(self) -> None:
        if self._running:
            self._running = None
            self._unmark_lines()
            self._recorder.forget()

    def _stop_if_safe(self) -> None:
        """This interrupts the user's code, which must get no error of ours, nor a wait while it captures a graph."""
        try:
            if not gpu.is_capturing_graph():
                self._stop()
        except Exception as error:
            self._failure = error

    def _limit_the_opening(self) -> None:
        began, activity, gpu_s = perf_counter(), gpu.GpuWatch(), 0.0
        while gpu_s < _OPENING_GPU_S and (looked := perf_counter()) - began < _OPENING_S:
            if self._closed.wait(_LOOK_S):
                return
            gpu_s += (perf_counter() - looked) * (activity.seen() or not self._orders.gpu)

        def search_for_steps() -> None:
            if not self._closed.is_set():
                seconds = perf_counter() - began
                self._stop_if_safe()
                if not self._running:
                    self.recorded.first_s = seconds
                    self._follower.start()

        while self._running and not self._closed.is_set():
            _on_main_thread(search_for_steps).wait()


_PendingCall = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
_pending: list[object] = []  # Python holds no reference to a call that is waiting


def _on_main_thread(function: Callable[[], None]) -> threading.Event:
    """Has it called between two of that thread's instructions, as a signal's handler is. Gives the sign that it was."""
    called = threading.Event()

    def call(_: object) -> int:
        try:
            function()
        finally:
            called.set()
        return 0

    dynamo.hide(call.__code__)
    _pending.append(_PendingCall(call))
    ctypes.pythonapi.Py_AddPendingCall(_pending[-1], None)
    return called
