"""Times the steady steps of several programs with no profiler.

The host's speed drifts by more than most fixes save, so the programs load side by side and then take short turns. A
process also has a speed of its own, so each program is run several times.
"""

import math
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from select import select

import psutil

from gapline.base.rounds import as_given, back_and_forth, in_turns
from gapline.capture import jobs
from gapline.capture.launch import POLL_S
from gapline.capture.probe import channel
from gapline.capture.probe.steps.turn import TurnBlock
from gapline.capture.step_times import TimedTurns, is_steady, step_times
from gapline.capture.steps import NO_PROBE
from gapline.capture.turns import Version, timed_program

TURNS, _FEWEST_TURNS, _MOST_TURNS = 3, 2, 15
PATIENCE_S = 120  # beyond ten times what the first run took to load

_REMIND_S = 60
_ENOUGH_S = 20  # of turns. Slow steps even out the host's noise by themselves
_FEWEST_BLOCKS = 2  # of which the first warms up
_MOST_MEMORY = 0.7  # of the GPU's, and of what the host has free, for all that are loaded at once


@dataclass(frozen=True)
class Size:
    """Of one run of a program."""

    memory: float  # its share of the GPU's, or of what the host has free if that is more
    load_s: float

    def at_once(self, wanted: int = 1) -> int:
        """Under WSL2 a GPU that is too full gives no error, and only becomes slow."""
        return max(min(int(_MOST_MEMORY / max(self.memory, 1e-3)), max(len(os.sched_getaffinity(0)), wanted)), 1)

    @property
    def patience_s(self) -> float:
        return PATIENCE_S + 10 * self.load_s


@dataclass(frozen=True)
class Timings:
    step_ns: list[float]  # of each run
    is_steady: bool = True
    line: str = ""  # of the loop
    failure: str = ""


@dataclass
class _Tally:
    """Of one program's runs so far."""

    runs: list[TimedTurns] = field(default_factory=list)
    line: str = ""
    failure: str = ""

    def add(self, line: str, blocks: list[TurnBlock], failure: str) -> None:
        if self.line not in ("", line) and not failure:
            failure = f"was timed at {self.line} and then at {line}. Name its loop with --step-line"
        self.line, self.failure = line, self.failure or failure
        if not failure:
            self.runs.append(TimedTurns(blocks))


class _TimedRun:
    """One start of a program."""

    def __init__(self, version: Version, stack: ExitStack) -> None:
        self._output, self._command = stack.enter_context(tempfile.TemporaryFile()), version.command  # noqa: SIM115
        self.timed = stack.enter_context(timed_program(version, self._output, short_turns=True))
        self.by_loop: dict[str, list[TurnBlock]] = {}  # one that warms up or evaluates may be found too
        self.hung = False

    @property
    def line(self) -> str:
        return max(self.by_loop, key=lambda line: len(self.by_loop[line]), default="")

    @property
    def blocks(self) -> list[TurnBlock]:
        return self.by_loop.get(self.line, [])

    @property
    def failure(self) -> str:
        if status := self.timed.program.wait(0):
            return jobs.failure("hung" if self.hung else jobs.ending(status), self._output, self._command)
        if sum(block.is_warm for block in self.blocks) >= _FEWEST_BLOCKS:
            return ""
        if not channel.was_noted(self.timed.steps.listener.getsockname(), "started"):
            return f"was not timed. {NO_PROBE.removesuffix('.')}"
        return "ended before it could be timed. Let its loop run for longer, or name that with --step-line FILE:LINE"


def time_programs(
    programs: Sequence[Version],
    runs: int,
    say: Callable[[str], None],
    *,
    side_by_side: bool = True,
    size: Size | None = None,
) -> list[Timings]:
    """Stops early if the first program fails, as the others are held against it. With no `size`, one run shows it."""
    tallies = [_Tally() for _ in programs]
    left = list(in_turns(range(len(programs)), back_and_forth, rounds=runs))
    while left and not tallies[0].failure:
        with ExitStack() as stack:
            if size is None:
                first, size = _sized(programs[left[0]], stack, say)
            else:
                first = _TimedRun(programs[left[0]], stack)
            at_once, patience_s = _at_once(size, len(programs)) if side_by_side else 1, size.patience_s
            group = [first, *(_TimedRun(programs[index], stack) for index in left[1:at_once])]
            say(f"timing {len(group)} at once, with {len(left) - len(group)} to follow.")
            _wait_for(group, patience_s, say)
            _take_turns(group, patience_s, say)
            results = [(run.line.removeprefix("@"), run.blocks, run.failure) for run in group]
        for index, (line, blocks, failure) in zip(left, results, strict=False):
            is_news = failure and not tallies[index].failure
            if is_news and len(group) > 1 and _works_alone(programs[index], patience_s, say):
                say("the program does not work beside copies of itself, so they run one at a time.")
                return time_programs(programs, runs, say, side_by_side=False, size=size)
            tallies[index].add(line, blocks, failure)
        left = [index for index in left[at_once:] if not tallies[index].failure]
    times = step_times([tally.runs for tally in tallies])
    return [
        Timings(own, is_steady(each.runs), each.line, each.failure) for own, each in zip(times, tallies, strict=True)
    ]


def _works_alone(program: Version, patience_s: float, say: Callable[[str], None]) -> bool:
    with ExitStack() as stack:
        alone = [_TimedRun(program, stack)]
        _wait_for(alone, patience_s, say)
        _take_turns(alone, patience_s, say)
        return not alone[0].failure


def _sized(program: Version, stack: ExitStack, say: Callable[[str], None]) -> tuple[_TimedRun, Size]:
    """A run that has loaded by itself, and so shows what each takes."""
    began, free_before = time.monotonic(), psutil.virtual_memory().available
    run = _TimedRun(program, stack)
    _wait_for([run], math.inf, say)
    asked, load_s = run.timed.waiting, time.monotonic() - began
    if not asked or asked.facts["ranks"] > 1:  # a stopped rank leaves the others' kernels spinning
        return run, Size(1, load_s)
    return run, Size(max(asked.facts["memory"], 1 - psutil.virtual_memory().available / free_before), load_s)


def _at_once(size: Size, versions: int) -> int:
    """Whole rounds of all versions, if one fits."""
    fit = size.at_once(versions)
    return fit // versions * versions or fit


def _wait_for(group: list[_TimedRun], patience_s: float, say: Callable[[str], None]) -> None:
    """Until each stands still or has ended."""
    began, remind_s = time.monotonic(), _REMIND_S
    while busy := [run for run in group if run.timed.busy]:
        heard = select([run.timed for run in busy], [], [], POLL_S)[0]
        waited = time.monotonic() - began
        for run in busy:
            if run.timed in heard and (message := run.timed.listen()).subject == "block":
                run.by_loop.setdefault(message.facts["line"], []).append(TurnBlock(*message.facts["block"]))
            if waited > patience_s:
                run.hung = True
                run.timed.end()
        if waited > remind_s:
            remind_s *= 4
            say(f"still waiting for steady steps after {waited:.0f} s. If they have begun, use --step-line.")


def _take_turns(group: list[_TimedRun], patience_s: float, say: Callable[[str], None]) -> None:
    def is_due(run: _TimedRun, rounds_done: int) -> bool:
        has_time = rounds_done < _FEWEST_TURNS or time.monotonic() < began + _ENOUGH_S
        is_usual = has_time and all(block.turn < TURNS for block in run.blocks)
        is_in_doubt = rounds_done < _MOST_TURNS and TimedTurns(run.blocks).may_have_stalled_once
        return bool(run.timed.waiting) and (is_usual or is_in_doubt)

    with jobs.gpu_lock():
        began = time.monotonic()
        for run in in_turns(group, as_given, is_due=is_due):
            run.timed.go_on()
            _wait_for([run], patience_s, say)
