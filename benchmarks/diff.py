"""How often `gapline diff` raises a false alarm on unchanged recordings, and how small a slowdown it catches.

Each folder holds one run's recordings of the same, unchanged workloads. Every ordered pair is compared as it is, and
then with every kernel of the head made slower.
"""

import argparse
from collections import Counter
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np
from slowdown import slower_kernels

from gapline.compare import recordings
from gapline.compare.diff import MIN_CHANGE, judged
from gapline.compare.pairs import Paired
from gapline.compare.recordings import pair_harness_runs
from gapline.compare.result import Comparison
from gapline.compare.traced import Traced
from gapline.store import recording

SLOWDOWNS = (0.04, 0.05, 0.10)


def remember_recordings() -> None:
    """Each is in many pairs."""
    measure, seen = recordings.traced_harness_run, dict[Path, Traced]()

    def remembered(stored: recording.Recording, min_change: float) -> Traced:
        return seen.get(stored.folder) or seen.setdefault(stored.folder, measure(stored, min_change))

    recordings.traced_harness_run = remembered


def paired(base: Path, head: Path) -> list[Paired]:
    names = sorted({path.name for path in base.glob("*/")} & {path.name for path in head.glob("*/")})
    both = {name: (recording.load(base / name), recording.load(head / name)) for name in names}
    return [one for name, (old, new) in both.items() for one in pair_harness_runs(name, old, new, MIN_CHANGE)]


def comparisons(workloads: list[Paired], slowdown: float = 0) -> list[Comparison]:
    slowed = [
        replace(one, pairs=[replace(pair, head=slower_kernels(pair.head, slowdown)) for pair in one.pairs])
        for one in workloads
    ]
    return judged("base", "head", slowed, MIN_CHANGE).comparisons


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    remember_recordings()
    pairs = [paired(*both) for both in permutations(parser.parse_args().runs, 2)]
    diffs = [comparisons(workloads) for workloads in pairs]
    every = [one for diff in diffs for one in diff]
    print(f"{sum(any(one.regression for one in diff) for diff in diffs)} of {len(diffs)} diffs report a regression")
    print(f"{len(every):,} comparisons: {dict(Counter(str(one.verdict) for one in every))}")
    for bound in ("gpu", "host"):
        changes = [one.change for one in every if one.bound_by == bound and one.change]
        estimate, low, _ = np.log1p(changes).T
        print(
            f"bound by the {bound}: {len(changes):,}, which moved by {np.expm1(np.median(abs(estimate))):.1%} (median) "
            f"and at most {np.expm1(estimate.max()):.1%}; median half-width {np.expm1(np.median(estimate - low)):.1%}"
        )
    for slowdown in SLOWDOWNS:
        slowed = [one for workloads in pairs for one in comparisons(workloads, slowdown)]
        caught = [now.regression for was, now in zip(every, slowed, strict=True) if was.bound_by == "gpu"]
        print(f"kernels {slowdown:.0%} slower: caught in {np.mean(caught):.1%} of the comparisons bound by the GPU")


if __name__ == "__main__":
    main()
