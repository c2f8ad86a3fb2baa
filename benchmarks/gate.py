"""How often `gapline diff` raises a false alarm on traces of real programs, and how small a slowdown it catches.

    python benchmarks/gate.py FOLDER...

The folders hold traces called NAME.sqlite.xz or NAME.MACHINE.sqlite.xz. All of one name are compared in every order.
NAME-fixed is the fixed version of NAME, and must be a gain one way and a regression the other. benchmarks/steps.py
records many programs at once.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from itertools import permutations, product
from pathlib import Path

import numpy as np
from slowdown import slower_host_code, slower_kernels

import gapline
from gapline.compare.diff import MIN_CHANGE, judged
from gapline.compare.pairs import Pair, Paired, TimedSide
from gapline.compare.result import Comparison
from gapline.compare.traced import Traced
from gapline.compare.traces import pair_traces

SLOWDOWNS = (0.03, 0.035, 0.04, 0.045, 0.05, 0.06, 0.08, 0.1, 0.15, 0.2, 0.5, 0.75, 1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 9)

Traces = dict[str, dict[str, Traced | None]]  # by name and machine. None has no GPU data, which the diff refuses


def main_step(paired: Paired, head: TimedSide | None = None) -> Comparison:
    pairs: list[Pair] = [replace(paired.pairs[0], head=head), *paired.pairs[1:]] if head else paired.pairs
    return judged("base", "head", [replace(paired, pairs=pairs)], MIN_CHANGE).comparisons[0]


def upper_bound(alarms: int, trials: int) -> float:
    """Of the rate, at 95% (Clopper and Pearson)."""
    rates = np.linspace(0, 1, 10_001)[1:-1]
    term = at_most = (1 - rates) ** trials
    for count in range(alarms):
        term = term * (trials - count) / (count + 1) * rates / (1 - rates)
        at_most = at_most + term
    return float(np.append(rates[at_most <= 0.05], 1)[0])


def unchanged(traces: Traces) -> list[Paired]:
    every, alarms, apart, apart_alarms = [], defaultdict[str, int](int), 0, 0
    for name, sides in traces.items():
        for (first, old), (second, new) in permutations(enumerate(sides.values()), 2):
            if not (old and new):
                continue
            every.append(paired := pair_traces(old, new))
            failed = not judged("base", "head", [paired], MIN_CHANGE).passed
            alarms[name] += failed
            if first % 2 == 0 and second == first + 1:  # no recording is in two of these
                apart, apart_alarms = apart + 1, apart_alarms + failed
            if failed:
                print(f"false alarm: {name}, {first} against {second}: {main_step(paired)}")
    recordings = sum(bool(side) for name in alarms for side in traces[name].values())
    programs = sum(map(bool, alarms.values()))
    print(f"{sum(alarms.values())} of {len(every)} ordered pairs fail, from {recordings} recordings")
    print(f"{apart_alarms} of {apart} pairs that share no recording: at most {upper_bound(apart_alarms, apart):.1%}")
    print(f"{programs} of {len(alarms)} programs have any: at most {upper_bound(programs, len(alarms)):.1%}")
    return every


def smallest_caught(every: list[Paired]) -> None:
    for bound, slowed in (("gpu", slower_kernels), ("host", slower_host_code)):
        own = [paired for paired in every if main_step(paired).bound_by == bound]
        moves = [abs(np.log1p(change.estimate)) for paired in own if (change := main_step(paired).change)] or [0]
        print(
            f"bound by the {bound}: {len(own)} pairs, which moved by",
            *(f"{np.expm1(f(moves)):.1%} ({f.__name__})" for f in (np.median, max)),
        )
        caught = {
            share: np.mean([main_step(paired, slowed(paired.pairs[0].head, share)).regression for paired in own])
            for share in SLOWDOWNS * bool(own)
        }
        print("  slowdown and share caught:", *(f"{share:.1%}: {rate:.0%};" for share, rate in caught.items()))


def fixes(traces: Traces) -> None:
    for name in (name for name in traces if f"{name}-fixed" in traces):
        caught, savings = defaultdict[str, list[bool]](list), []
        for (here, slow), (there, fixed) in product(traces[name].items(), traces[f"{name}-fixed"].items()):
            if slow and fixed:
                gain, loss = main_step(pair_traces(slow, fixed)), main_step(pair_traces(fixed, slow))
                right = gain.verdict == "faster" and loss.regression
                caught["on one machine" if here == there else "on two"].append(right)
                if here == there:
                    savings.append(f"{1 - gain.head_ns / gain.base_ns:.0%}{'' if right else ' (missed)'}")
        print(f"{name:20}", *(f"{sum(own)} of {len(own)} {where};" for where, own in caught.items()), "saves", *savings)


def traced(path: Path) -> Traced | None:
    trace = gapline.read(path, progress=False)
    if trace.calls.empty:
        print(f"{path} has no GPU data.")
        return None
    return Traced(trace, MIN_CHANGE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    traces: Traces = defaultdict(dict)
    for path in (path for folder in parser.parse_args().folders for path in sorted(folder.glob("*.sqlite.xz"))):
        name, _, machine = path.name.removesuffix(".sqlite.xz").partition(".")
        traces[name][machine or str(path.parent)] = traced(path)
    smallest_caught(unchanged(traces))
    fixes(traces)


if __name__ == "__main__":
    main()
