"""How close the predicted savings come to those of the fixed versions, in real recordings.

    python benchmarks/savings.py [TRACE...]

With no argument it reads the project's own traces, and those of GAPLINE_TRACES. A fixed version is found by the tables
below, or by the names PATTERN/CASE and fixed/CASE, which benchmarks/programs/ uses. Exits 1 if a target is missed.
"""

import os
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

import gapline
from gapline.patterns import names_in
from gapline.patterns.shared.pattern import Family

ROOT = Path(__file__).parents[1]
BLOCKING = names_in(Family.BLOCKING)
NAMED_PAIRS = [
    ("sync_in_loop", "sync_each", "sync_once"),
    ("sync_in_loop", "host_work_sync_each", "host_work_sync_once"),
    ("sync_in_loop", "numba_cupy_argument", "numba_cupy_no_sync"),
    ("sync_in_loop", "pipeline_sync_each", "pipeline_overlapped"),
    ("readback_in_loop", "readback_each", "readback_once"),
    ("readback_in_loop", "boolean_mask", "where_mask"),
    ("pageable_copy", "pageable_upload", "pinned_upload"),
    ("alloc_in_loop", "malloc_each", "malloc_once"),
    ("alloc_in_loop", "malloc_each", "memory_pool"),
    ("round_trip", "numba_host_array", "numba_device_array"),
    ("launch_bound", "tiny_launches", "tiny_graph"),
    ("host_bound", "slow_host", "host_prepared"),
]
# PyTorch's cache had no whole block to release in this recording, so the loop allocates nothing.
WITHOUT_ITS_PATTERN = ("pairs-torch.sqlite.xz", "alloc_in_loop/emptied_cache")


class Pair(NamedTuple):
    name: str
    named: bool
    wall_ns: float
    measured_ns: float
    predicted_ns: float

    @property
    def error(self) -> float:
        return abs(self.predicted_ns - self.measured_ns) / self.wall_ns


def score(path: Path) -> tuple[list[Pair], list[str], float]:
    """The pairs, the false findings on fixed versions and controls, and the largest error with no fix."""
    diagnosis = gapline.diagnose(gapline.read(path))
    ranges, found = diagnosis.ranges.set_index("range"), diagnosis.findings
    instances = {kind.name: len(kind.instances) for kind in diagnosis.kinds}  # the steady runs
    wall = {kind.name: kind.wall_ns / instances[kind.name] for kind in diagnosis.kinds}
    by_name = [(name.partition("/")[0], name, f"fixed/{name.partition('/')[2]}") for name in wall]
    compared = [
        (pattern, slow, fixed)
        for pattern, slow, fixed in NAMED_PAIRS + by_name
        if slow != fixed and {slow, fixed} <= set(wall)
    ]
    pairs = []
    for pattern, slow, fixed in compared:
        if (path.name, slow) == WITHOUT_ITS_PATTERN:
            continue
        savings = found["saving_ns"][(found["outermost"] == slow) & (found["pattern"] == pattern)]
        pairs.append(
            Pair(slow, len(savings) > 0, wall[slow], wall[slow] - wall[fixed], savings.sum() / instances[slow])
        )
    false = found[found["pattern"].isin(BLOCKING) & ~found["outermost"].isin([slow for _, slow, _ in compared])]
    unfixed = (ranges["replayed_ns"] / ranges["wall_ns"] - 1).abs().max()
    return pairs, (false["pattern"] + " in " + false["range"]).tolist(), unfixed


def own_traces() -> list[Path]:
    paths = [*ROOT.glob("recordings/sync_antipattern/*.sqlite.xz"), *sorted(ROOT.glob("tests/traces/p[al]*.sqlite.xz"))]
    if corpus := os.environ.get("GAPLINE_TRACES"):
        paths.append(Path(corpus, "own/planted-again.sqlite.xz"))
    return paths


def main() -> None:
    every: list[Pair] = []
    false: list[str] = []
    unfixed = 0.0
    for path in map(Path, sys.argv[1:] or own_traces()):
        pairs, wrong, off = score(path)
        every, false, unfixed = every + pairs, false + wrong, max(unfixed, off)
        print(f"\n{path.name:42} wall ms  measured predicted   error")
        for pair in pairs:
            times = "".join(f"{ns / 1e6:10.2f}" for ns in (pair.wall_ns, pair.measured_ns, pair.predicted_ns))
            print(f"  {pair.name:38}{times}{pair.error:8.1%}{'' if pair.named else '  not named'}")
    errors = np.array([pair.error for pair in every])
    named, median, within = sum(pair.named for pair in every), np.median(errors), np.mean(errors <= 0.15)
    print(f"\nPatterns named: {named} of {len(every)}")
    print(f"Wait, copy or allocation findings on fixed versions and controls: {'; '.join(false) or 'none'}")
    print(f"Error of the saving: median {median:.1%}, {within:.0%} within 15%, worst {errors.max():.1%}")
    print(f"Simulation with no fix: at most {unfixed:.2%} from the recorded time")
    sys.exit(named < len(every) or bool(false) or bool(median > 0.03 or within < 0.9 or unfixed > 0.05))


if __name__ == "__main__":
    main()
