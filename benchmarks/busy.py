"""How close the savings that are predicted for a busy GPU come to the measured ones.

    python benchmarks/busy.py [TRACE...]

The traces are those that programs/busy/record.py leaves, and by default both sets in tests/traces/busy/. Each error is
a share of the program's time as written. All times are without the profiler.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import gapline

SETS = Path(__file__).parents[1] / "tests/traces/busy"
_MARK = "timed runs "


class Pair(NamedTuple):
    pattern: str
    name: str
    slow_ns: float
    measured_ns: float
    predicted_ns: float  # 0 with no finding
    advised_again: bool  # of the fixed version

    @property
    def error(self) -> float:
        return (self.predicted_ns - self.measured_ns) / self.slow_ns


def pairs(path: Path) -> Iterator[Pair]:
    trace = gapline.read(path)
    timed = next(json.loads(name.removeprefix(_MARK)) for name in trace.marks["name"] if name.startswith(_MARK))
    found = gapline.diagnose(trace, isolate=True, step_ns=timed).found
    for label, ns in timed.items():
        pattern, name = label.split("/")
        if pattern != "fixed":
            own = {each.outermost: each for each in found if each.pattern == pattern and each.trusted}
            predicted = ns * own[label].step_saving_ns / own[label].step.step_ns if label in own else 0
            yield Pair(pattern, name, ns, ns - timed[f"fixed/{name}"], predicted, f"fixed/{name}" in own)


def show(title: str, paths: list[Path]) -> None:
    every = sorted(pair for path in paths for pair in pairs(path))
    print(f"\n{title:45} measured predicted   error")
    for pair in every:
        shares = "".join(f"{ns / pair.slow_ns:9.0%}" for ns in (pair.measured_ns, pair.predicted_ns))
        print(f"  {pair.pattern:20} {pair.name:23}{shares}{pair.error:+9.0%}{'  again' * pair.advised_again}")
    errors = np.abs([pair.error for pair in every])
    within = f"{(errors <= 0.15).sum()} of {len(errors)} within 15%"
    print(f"Median error {np.median(errors):.1%}, worst {errors.max():.0%}, {within}")


if __name__ == "__main__":
    if sys.argv[1:]:
        show("Given", list(map(Path, sys.argv[1:])))
    else:
        for folder in sorted(SETS.iterdir()):
            show(folder.name, sorted(folder.glob("*.sqlite.xz")))
