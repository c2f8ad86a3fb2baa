"""What `gapline run` notes in a trace, as NVTX marks in its own domain."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from statistics import median
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

DOMAIN = "gapline"
TRACED_STEP, ATTRIBUTED_STEP, END_OF_STEPS = "traced step", "attributed step", "end of steps"
SLOWED, ALL_SLOWED = "slowed by line marks", "all Python slowed by line marks"


@dataclass(frozen=True)
class Timing:
    """A step's time with no profiler."""

    step_ns: float
    noise: float  # the share by which that may be off
    source: str  # timed or given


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


def timing(marks: pd.DataFrame, pid: int) -> Timing | None:
    if not (blocks := timed_blocks(marks, pid)):
        return None
    middle = median(blocks)
    return Timing(middle, median(abs(ns - middle) for ns in blocks) / middle, "timed")


def _fields(marks: pd.DataFrame, pid: int, prefix: str) -> dict[str, Any]:
    """The JSON of the last such note. A trace may be anyone's, so a note that is no JSON counts as none."""
    own = notes(marks)
    said = [name for name in own["name"][own["pid"] == pid].unique() if name.startswith(prefix)]
    try:
        fields = json.loads(said[-1].removeprefix(prefix)) if said else {}
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}
