"""How the cost of `gapline report` grows with a program's threads, streams, depth of ranges and names of ranges.

    python benchmarks/growth.py [--runs 3] [--only threads|streams|nesting|names]

Each generated program is measured at two sizes, of which one has ten times the events and ten times the threads,
streams, depth or names. CPU time is net of a tiny program's. The exit code is 1 if a cost grows faster than n log n.
"""

import argparse
import sqlite3
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from report import report_command
from tables import medians, verdict

from nsys_tidy import schema

ALLOWED = 13  # n log n, for ten times some thousands of events
LAUNCHES, SLOT_NS, PROCESS = 20, 40_000, 1 << 24  # a part has this many launches, each with a wait, one a slot
LAUNCH, WAIT, KERNEL, FIRST_NAME = 1, 2, 3, 4


class Part(NamedTuple):
    thread: int = 0
    stream: int = 0
    ranges: range = range(0)  # the names of those around it, outermost first


# The parts of a program of some size, one after another, and the smaller of the sizes that are compared.
PROGRAMS: dict[str, tuple[Callable[[int], list[Part]], int]] = {
    "threads": (lambda size: [Part(each, each) for _ in range(10) for each in range(size)], 100),
    "streams": (lambda size: [Part(0, each) for _ in range(10) for each in range(size)], 100),
    "nesting": (lambda size: [Part(ranges=range(size))] * 1000, 100),
    "names": (lambda size: [Part(ranges=range(each, each + 1)) for each in range(size)], 1000),
}


def word(number: int) -> str:
    """With no digit, as names that differ only by a counter are taken for one."""
    return "".join(chr(ord("a") + int(digit)) for digit in str(number))


def write(parts: list[Part], out: Path) -> None:
    names = max(part.ranges.stop for part in parts)
    strings = ["cudaLaunchKernel", "cudaDeviceSynchronize", "kernel", *map(word, range(names))]
    calls: list[tuple[int, ...]] = []
    kernels, ranges = [], []
    for number, part in enumerate(parts):
        thread, begin = PROCESS + 1 + part.thread, number * (LAUNCHES + 1) * SLOT_NS
        end = begin + (LAUNCHES + 1) * SLOT_NS - 1
        ranges += [(begin + n, end - n, 59, thread, 0, FIRST_NAME + name, None) for n, name in enumerate(part.ranges)]
        for at in range(begin + SLOT_NS // 2, end - SLOT_NS, SLOT_NS):
            launch = len(calls) + 1
            calls += [(at, at + 4000, thread, launch, LAUNCH, 0), (at + 5000, at + 25_000, thread, launch + 1, WAIT, 0)]
            kernels.append((at + 6000, at + 23_000, 0, 20 + part.stream, launch, PROCESS, KERNEL, KERNEL, *[1] * 9))
    rows = {schema.STRINGS: enumerate(strings, 1), schema.NVTX: ranges, schema.CALLS: calls, schema.KERNELS: kernels}
    with closing(sqlite3.connect(out)) as database:
        for source, values in rows.items():
            database.execute(f"CREATE TABLE {source.table} ({', '.join(source.columns)})")
            database.executemany(f"INSERT INTO {source.table} VALUES ({', '.join('?' * len(source.columns))})", values)
        database.commit()


def grows_slowly(name: str, folder: Path, runs: int) -> bool:
    program, size = PROGRAMS[name]
    sized = {0: program(1)[:10], size: program(size), 10 * size: program(10 * size)}
    with ProcessPoolExecutor(1) as apart:  # a command's peak memory starts at that of this process
        list(apart.map(write, sized.values(), [folder / f"{name}-{each}.sqlite" for each in sized]))
    base, small, large = medians([report_command(folder / f"{name}-{each}.sqlite") for each in sized], runs)
    print(f"{name}\n  {'tiny':>6} {base}\n  {size:>6,} {small}\n  {10 * size:>6,} {large}")
    time = (large.cpu - base.cpu) / (small.cpu - base.cpu)
    memory = large.peak_bytes / small.peak_bytes
    return verdict(
        f"CPU time grew {time:.1f} times and memory {memory:.1f}, target {ALLOWED}", max(time, memory) <= ALLOWED
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", choices=PROGRAMS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        met = [grows_slowly(name, Path(scratch), options.runs) for name in PROGRAMS if options.only in (None, name)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
