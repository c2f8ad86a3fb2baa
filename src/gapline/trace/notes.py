"""What `gapline run` notes in a trace, as NVTX marks in its own domain."""

from __future__ import annotations

import json
import math
from contextlib import suppress
from dataclasses import dataclass
from statistics import mean, median
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

DOMAIN = "gapline"
TRACED_STEP, ATTRIBUTED_STEP, END_OF_STEPS = "traced step", "attributed step", "end of steps"
SLOWED, ALL_SLOWED = "slowed by line marks", "all Python slowed by line marks"

_MUCH_SLOWER = 1.2  # times the traced step: more than the host's speed drifts in a run


@dataclass(frozen=True)
class Timing:
    """A step's time with no profiler."""

    step_ns: float
    noise: float  # the share by which that may be off
    source: str  # timed or given
    untraced_ns: float = 0  # what the mean timed step has beyond that, where only some are like the traced ones


@dataclass(frozen=True)
class NotedWork:
    """What one step had beyond the others, while the loop was watched after the capture."""

    lines: tuple[str, ...]  # of the user's, from the innermost
    ns: float
    count: int
    every: int  # so many steps, or 0 if it came once
    step_ns: float  # of the others
    wall_ns: float  # of all that were watched

    @property
    def share(self) -> float:
        """Of the run."""
        return self.ns / (self.ns + self.every * self.step_ns if self.every else self.wall_ns)


def notes(marks: pd.DataFrame) -> pd.DataFrame:
    return marks[marks["domain"] == DOMAIN]


def settings(marks: pd.DataFrame, pid: int) -> dict[str, Any]:
    """How the process had set its libraries up."""
    return _fields(marks, pid, "settings ")


def step_line(marks: pd.DataFrame, pid: int) -> str:
    return str(_fields(marks, pid, "timed steps ").get("line", ""))


def timed_blocks(marks: pd.DataFrame, pid: int) -> list[float]:
    """The mean step of each."""
    blocks = _fields(marks, pid, "timed steps ").get("step_ns")
    sound = isinstance(blocks, list) and all(type(ns) in (int, float) and 0 < ns < math.inf for ns in blocks)
    return blocks if blocks and sound else []


def timing(marks: pd.DataFrame, pid: int, traced_ns: float, busy_ns: float) -> Timing | None:
    """The mean step of the middle block, so that one which something else disturbed does not count.

    No profiler makes a step quicker, so blocks that are much slower than the traced steps hold work that those lack.
    Then the other blocks count, or with none, what most of their steps took.
    """
    if not (blocks := timed_blocks(marks, pid)):
        return None
    longest, usual = _MUCH_SLOWER * traced_ns, _fields(marks, pid, "timed steps ").get("median_ns")
    most_steps = [max(usual, busy_ns)] if isinstance(usual, int | float) and 0 < usual <= longest else []
    alike = [ns for ns in blocks if ns <= longest] or most_steps
    if not alike or median(blocks) <= longest:
        alike = blocks
    middle = median(alike)
    noise = median(abs(ns - middle) for ns in alike) / middle
    return Timing(middle, noise, "timed", 0 if alike is blocks else mean(blocks) - middle)


def beat(marks: pd.DataFrame, pid: int) -> tuple[int, tuple[str, ...]]:
    """Every how many steps one was long while the loop was watched, and at which lines. Else 0."""
    with suppress(LookupError, TypeError, ValueError, ArithmeticError, AttributeError):
        seen = _fields(marks, pid, "rare work ")["beat"]
        return max(int(seen["every"]), 0), _own_lines(seen)
    return 0, ()


def rare_work(marks: pd.DataFrame) -> list[NotedWork]:
    """Of the first process that has any, the largest first."""
    for pid in notes(marks)["pid"].unique().tolist():
        with suppress(LookupError, TypeError, ValueError, ArithmeticError, AttributeError):
            note = _fields(marks, pid, "rare work ")
            step_ns = float(note["step_ns"])
            wall_ns = note["steps"] * step_ns + sum(each["ns"] * each["count"] for each in note["work"])
            found = [
                NotedWork(
                    _own_lines(each), float(each["ns"]), int(each["count"]), int(each["every"] or 0), step_ns, wall_ns
                )
                for each in note["work"]
            ]
            if found and all(0 < each.share <= 1 and 0 < each.ns <= wall_ns < math.inf for each in found):
                return sorted(found, key=lambda each: -each.share)
    return []


def _own_lines(work: dict[str, Any]) -> tuple[str, ...]:
    callers = (frame.rpartition(":")[0] for frame in reversed(work["frames"]) if not frame.startswith("@"))
    return tuple(dict.fromkeys(filter(None, [str(work["line"] or ""), *callers])))


def _fields(marks: pd.DataFrame, pid: int, prefix: str) -> dict[str, Any]:
    """The JSON of the last such note. A trace may be anyone's, so a note that is no JSON counts as none."""
    own = notes(marks)
    said = [name for name in own["name"][own["pid"] == pid].unique() if name.startswith(prefix)]
    try:
        fields = json.loads(said[-1].removeprefix(prefix)) if said else {}
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}
