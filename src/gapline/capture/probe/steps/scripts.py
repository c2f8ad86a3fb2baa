"""What is done with the steps: timing, tracing and attributing them under nsys, or timing them alone."""

import gc
import io
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from threading import Thread, main_thread
from time import perf_counter_ns, sleep

from .. import Orders, kernels, nvtx
from ..channel import ask
from ..ranks import Rank, rank
from . import gpu, hooks, observer
from .follower import FollowedLoop, Script, next_step
from .frames import Frames
from .meeting import Meeting
from .periods import named_periods
from .rare_work import RareWork
from .settings import compilations, settings
from .timing import TimedSteps, time_steps
from .turn import Turns

DOMAIN, CAPTURE = "gapline", "capture"  # nsys records while any process has this range open
TRACED, ATTRIBUTED, END = "traced step", "attributed step", "end of steps"
ATTRIBUTED_STEPS = 2
_MOST_LEAD_IN_STEPS = 10
_MOST_ATTEMPTS = 3
_FEWEST_TRACED, _ENOUGH_TRACED_NS = 3, 1e9  # two of anything may be chance, and a second can be 50,000 calls
_WITH_NO_LOOP_S = 2
_RECORDING_STOPS_S = 0.1  # nsys takes about a millisecond, and longer on a busy host
_FIRST_STEPS = 6  # which compile, take memory and record graphs. A loop that had to be looked for is past them
_COUNTED_STEPS = 4  # at most, as some kernels are not launched in every step


def time_in_turns(orders: Orders, place: FollowedLoop) -> Script[None]:
    """The program stands still until gapline gives it a turn, so that several can share a GPU."""
    for _ in range(_FIRST_STEPS if orders.step_line else 1):
        yield from next_step()
    own, heard = rank() or Rank(0, 1), ask(orders.address, "found", line=place.line)
    gpu.wait()
    periods = named_periods(place.paths)
    turns = Turns(periods, lambda block: ask(orders.address, "block", line=place.line, block=block))
    while heard:
        if own.number or not ask(orders.address, "turn", pid=os.getpid(), ranks=own.size, memory=gpu.memory_share()):
            return  # another process is the one that is timed
        if orders.short_turns:
            yield from turns.take()
        else:
            timed = yield from time_steps(periods)
            heard = ask(orders.address, "timed", line=place.line, steps=timed.steps, step_ns=timed.step_ns)


def count(orders: Orders, place: FollowedLoop) -> Script[None]:
    """Has Nsight Compute count one steady step. That ends the program, once it has all the launches that it wants."""
    for _ in range(_FIRST_STEPS):
        yield from next_step()
    gpu.wait()
    gpu.start_profiler()
    for _ in range(_COUNTED_STEPS):
        yield from next_step()
    gpu.wait()
    os.kill(os.getpid(), signal.SIGKILL)


def record(orders: Orders, place: FollowedLoop) -> Script[None]:
    """Timing comes first, as a program stays slow after a capture."""
    yield from next_step()
    gpu.wait_unless_capturing()  # it may now wait for another command's timing, which its queued work would disturb
    ask(orders.address, "found", line=place.line)
    compiled = compilations()
    timed = yield from _time_and_inspect(place)
    own, meeting = rank(), None
    if orders.fewer_if_slow and not (own and own.size > 1):  # ranks must agree
        enough = max(_FEWEST_TRACED, round(_ENOUGH_TRACED_NS / min(timed.step_ns)))
        orders = replace(orders, steps=min(orders.steps or 0, enough))
    ask(orders.address, "timed", line=place.line, steps=timed.steps, step_ns=timed.step_ns, tracing=orders.steps)
    if own and own.size > 1:
        meeting = Meeting(Path(orders.meeting), own, max(timed.step_ns) / 1e9)
        if not (yield from meeting.wait_until_all_timed()):
            meeting = None
            ask(orders.address, "alone")
    notes = notes_of(place, timed, compiled) + ([f"rank {own.number} of {own.size}"] if own else [])
    if not ask(orders.address, "open"):
        return
    close_capture = nvtx.domain(DOMAIN).start_range(CAPTURE)
    done = {TRACED: 0, ATTRIBUTED: 0}
    try:
        frames = yield from trace_steps(orders, place, timed, notes, done, meeting)
    except BaseException:
        _close(orders, done, close_capture, watch=False)
        raise
    if _close(orders, done, close_capture, watch=(orders.watch or orders.observe) and not meeting):
        watch = observer.current or RareWork(place, timed, frames.user_code() if frames else [])
        try:
            yield from watch.steps()
        except Exception as error:  # once it has been watched, the program may be killed
            ask(orders.address, "failed", error=f"{type(error).__name__}: {error}")
            raise
        finally:
            ask(orders.address, "watched", pid=os.getpid(), note=watch.note())
        _pause(orders)


def record_a_while(orders: Orders) -> None:
    """For a program that goes on working, but in no Python loop."""
    if ask(orders.address, "open", no_loop=True):
        close_capture = nvtx.domain(DOMAIN).start_range(CAPTURE)
        sleep(_WITH_NO_LOOP_S)
        ask(orders.address, "close", traced=0, attributed=0, whole=True, exiting=False, watch=False)
        close_capture()


def _close(orders: Orders, done: dict[str, int], close_capture: Callable[[], object], *, watch: bool) -> bool:
    """Tells whether the loop is to be watched."""
    gpu.wait()
    whole = done[TRACED] == orders.steps and (done[ATTRIBUTED] or not orders.lines)
    counts = {"traced": done[TRACED], "attributed": done[ATTRIBUTED], "whole": bool(whole)}
    exiting = not main_thread().is_alive()  # nsys then closes the capture itself
    ask(orders.address, "close", **counts, exiting=exiting, watch=watch)
    if exiting:
        return watch
    if watch:
        _close_meanwhile(close_capture)
    else:
        close_capture()
        _pause(orders)
    return watch


def _close_meanwhile(close_capture: Callable[[], object]) -> None:
    """nsys holds the thread that closes a capture for seconds, until it has written the trace. The loop can be watched
    in that time. The thread is no daemon, so that a program which ends waits for it."""
    closing = Thread(target=close_capture, name="gapline", daemon=False)
    closing.start()
    closing.join(_RECORDING_STOPS_S)


def _pause(orders: Orders) -> None:
    """gapline may now kill the program, so what it has printed and logged must be out of its buffers."""
    for stream in (each for each in gc.get_objects() if type(each) is io.TextIOWrapper):
        with suppress(Exception):
            if stream.writable():
                stream.flush()
    ask(orders.address, "pause")


def _time_and_inspect(place: FollowedLoop) -> Script[TimedSteps]:
    """The hooks on the user's own kernels are out of the way for the timed steps, and then get one to themselves."""
    if watcher := kernels.watcher:
        watcher.rest()
    timed = yield from time_steps(named_periods(place.paths), usual_only=True)
    if watcher and watcher.has_kernels:
        with watcher.inspecting(min(timed.step_ns), gpu.wait_unless_capturing):
            yield from next_step()
    return timed


def notes_of(place: FollowedLoop, timed: TimedSteps, compiled: dict[str, int]) -> list[str]:
    facts = {"line": place.line, "steps": timed.steps, "step_ns": timed.step_ns, "median_ns": timed.median_ns}
    return [f"timed steps {json.dumps(facts)}", f"settings {json.dumps(settings(compiled), default=str)}"]


def trace_steps(
    orders: Orders,
    place: FollowedLoop,
    timed: TimedSteps,
    notes: list[str],
    done: dict[str, int],
    meeting: Meeting | None = None,
) -> Script[Frames | None]:
    """All that happens while a profiler records, whichever that is. It counts the steps in `done`."""
    place.capturing = True
    for note in notes:
        nvtx.domain(DOMAIN).mark(note)
    yield from _lead_in(timed)
    if meeting:
        if not (yield from meeting.reach_same_step()):
            ask(orders.address, "alone")
        yield from next_step()
    yield from _trace(orders.steps or 0, done)
    frames = Frames(place.paths) if orders.lines else None
    if frames:
        yield from _attribute(frames, done)
    return frames


def _lead_in(timed: TimedSteps) -> Script[None]:
    """While the capture opened, a DataLoader's workers got ahead. Steps are too quick until that is used up."""
    yield from next_step()
    for _ in range(_MOST_LEAD_IN_STEPS):
        began = perf_counter_ns()
        yield from next_step()
        if perf_counter_ns() - began > 0.9 * timed.host_ns:
            return


def _trace(steps: int, done: dict[str, int]) -> Script[None]:
    """Ends as a step begins."""
    begin, end = map(nvtx.domain(DOMAIN).prepare, (TRACED, END))
    while done[TRACED] < steps:
        follows = True
        try:
            while follows and done[TRACED] < steps:
                begin()
                follows = yield
                done[TRACED] += 1
        finally:
            end()
        if not follows:
            yield from _into_next_run()


def _attribute(frames: Frames, done: dict[str, int]) -> Script[None]:
    """The steps must follow each other, to cover the time between them. If the loop is left, they begin again."""
    begin, end = map(nvtx.domain(DOMAIN).prepare, (ATTRIBUTED, END))
    for _ in range(_MOST_ATTEMPTS):
        with _operator_ranges(), ExitStack() as stack:
            hooks.add(frames)
            stack.callback(hooks.remove, frames)
            if follows := (yield):  # the rehearsal
                stack.callback(frames.end_steps)
                stack.callback(end)
            for count in range(ATTRIBUTED_STEPS):
                if follows:
                    begin()
                    frames.begin_step()
                    follows = yield
                    done[ATTRIBUTED] = max(done[ATTRIBUTED], count + 1)
        if follows:
            return
        yield from next_step()


def _into_next_run() -> Script[None]:
    """A run's first step is unlike the others: its batch, or a prompt's first token, was ready before the loop."""
    yield from next_step()
    yield from next_step()


@contextmanager
def _operator_ranges() -> Iterator[None]:
    """PyTorch hands this setting on to its backward threads."""
    torch, ranges = sys.modules.get("torch"), None
    with suppress(Exception):  # the program may be running a profiler of its own
        if torch and torch.cuda.is_initialized() and not torch.autograd._profiler_enabled():
            ranges = torch.autograd.profiler.emit_nvtx(record_shapes=True).__enter__()
    try:
        yield
    finally:
        if ranges:
            with suppress(Exception):
                ranges.__exit__(None, None, None)
