"""How the cost of `gapline report` grows with a program's threads, streams, depth of ranges and names of ranges.

    python benchmarks/growth.py [--runs 3] [--only threads|streams|nesting|names|waits|loops]

Each generated program is measured at two sizes, of which one has ten times the events and ten times the threads,
streams, depth or names. CPU time is net of a tiny program's, and must grow no faster than n log n. `waits` spreads
the same kernels over more streams, and `loops` has ten times the loops, with Python's stacks. The exit code is 1 if a
target is missed.
"""

import argparse
import json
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
    streams: int = 1  # which its launches take in turn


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
    kernels: list[tuple[int, ...]] = []
    ranges = []
    for number, part in enumerate(parts):
        thread, begin = PROCESS + 1 + part.thread, number * (LAUNCHES + 1) * SLOT_NS
        end = begin + (LAUNCHES + 1) * SLOT_NS - 1
        ranges += [(begin + n, end - n, 59, thread, 0, FIRST_NAME + name, None) for n, name in enumerate(part.ranges)]
        for at in range(begin + SLOT_NS // 2, end - SLOT_NS, SLOT_NS):
            launch = len(calls) + 1
            calls += [(at, at + 4000, thread, launch, LAUNCH, 0), (at + 5000, at + 25_000, thread, launch + 1, WAIT, 0)]
            stream = 20 + part.stream + len(kernels) % part.streams
            kernels.append((at + 6000, at + 23_000, 0, stream, launch, PROCESS, KERNEL, KERNEL, *[1] * 9))
    rows = {schema.STRINGS: enumerate(strings, 1), schema.NVTX: ranges, schema.CALLS: calls, schema.KERNELS: kernels}
    with closing(sqlite3.connect(out)) as database:
        for source, values in rows.items():
            database.execute(f"CREATE TABLE {source.table} ({', '.join(source.columns)})")
            database.executemany(f"INSERT INTO {source.table} VALUES ({', '.join('?' * len(source.columns))})", values)
        database.commit()


def write_loops(loops: int, out: Path, turns: int = 20, kernels: int = 10, depth: int = 20) -> None:
    """As torch.profiler records them. Each has its own range, kernels and functions, and a wait in each turn."""
    events: list[dict[str, object]] = []

    def add(category: str, name: str, start_us: int, us: int, **args: int) -> None:
        lane = {"pid": 0, "tid": 7} if category == "kernel" else {"pid": 1, "tid": 1}
        events.append({"ph": "X", "cat": category, "name": name, "ts": start_us, "dur": us, "args": args} | lane)

    for slot in range(loops * turns * kernels):
        at, name = 100 * slot, f"{word(slot // (turns * kernels))}_{word(slot % kernels)}"
        if slot % (turns * kernels) == 0:
            add("user_annotation", name, at, 100 * turns * kernels)
        for level in range(depth):
            add("python_function", f"{name}.py({level + 1}): f{level}", at + level, 99 - 2 * level)
        add("cuda_runtime", "cudaLaunchKernel", at + 30, 5, correlation=2 * slot + 1)
        add("kernel", name, at + 36, 20, device=0, stream=7, correlation=2 * slot + 1)
        if slot % kernels == kernels - 1:
            add("cuda_runtime", "cudaDeviceSynchronize", at + 40, 20, correlation=2 * slot + 2)
    out.write_text(json.dumps({"traceEvents": events}, indent=1))


def write_waits(streams: int, out: Path) -> None:
    write([Part(streams=streams)] * (50_000 // LAUNCHES), out)


# How each is written, the two sizes that are compared, and how many times as long the larger may take.
PAIRS: dict[str, tuple[Callable[[int, Path], None], tuple[int, int], int]] = {
    "waits": (write_waits, (1, 10_000), 2),
    "loops": (write_loops, (10, 100), 10),
}


def stays_near(name: str, folder: Path, runs: int) -> bool:
    writer, sizes, target = PAIRS[name]
    traces = [folder / f"{name}-{size}" for size in sizes]
    with ProcessPoolExecutor(1) as apart:
        list(apart.map(writer, sizes, traces))
    small, large = medians([report_command(trace) for trace in traces], runs)
    print(f"{name}\n  {sizes[0]:>6,} {small}\n  {sizes[1]:>6,} {large}")
    return verdict(f"{large.cpu / small.cpu:.1f} times the CPU time, target {target}", large.cpu <= target * small.cpu)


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
    parser.add_argument("--only", choices=[*PROGRAMS, *PAIRS])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        names = [options.only] if options.only else [*PROGRAMS, *PAIRS]
        met = [(stays_near if name in PAIRS else grows_slowly)(name, Path(scratch), options.runs) for name in names]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
