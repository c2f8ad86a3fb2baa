"""Times `gapline tables` beside `nsys stats`, each as a whole process.

    python benchmarks/tables.py BIG [--runs 5] [--only big|tenfold|ranges|threads|hundredfold]

BIG is a large export, .sqlite or .sqlite.xz. The hundredfold case runs only by name, and needs 10 GB of disk.
The exit code is 1 if a target is missed.
"""

import argparse
import lzma
import math
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from nsys_tidy import schema
from nsys_tidy.locate import INSTALL_HINT, locate


class Cost(NamedTuple):
    wall: float
    cpu: float
    peak_bytes: float

    def __str__(self) -> str:
        return f"{self.wall:6.2f} s, {self.cpu:6.2f} s of CPU, {self.peak_bytes / 1e6:5.0f} MB"


def run(command: list[str]) -> Cost:
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(command)}")
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def medians(commands: list[list[str]], runs: int) -> list[Cost]:
    """Interleaved, so that a busy spell on the machine slows all alike."""
    rounds = [[run(command) for command in commands] for _ in range(runs)]
    return [Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in zip(*rounds, strict=True)]


def tables_command(trace: Path) -> list[str]:
    return [sys.executable, "-m", "gapline", "tables", str(trace), "--out", str(trace.with_name("tables"))]


def repeat(trace: Path, out: Path, times: int) -> None:
    """The trace's events again and again, each copy later than the last and with correlation ids of its own."""
    shutil.copyfile(trace, out)
    with closing(sqlite3.connect(out)) as database:
        last = database.execute(f"SELECT max([end]), max(correlationId) FROM {schema.CALLS.table}").fetchone()
        steps = {"start": last[0], "end": last[0], "correlationId": last[1]}
        for table in (source.table for source in schema.EVENTS):
            if columns := [row[1] for row in database.execute(f"PRAGMA table_info({table})")]:
                (rows,) = database.execute(f"SELECT count(*) FROM {table}").fetchone()
                for copy in range(1, times):
                    shifted = (f"[{name}] + {copy * steps[name]}" if name in steps else name for name in columns)
                    database.execute(f"INSERT INTO {table} SELECT {', '.join(shifted)} FROM {table} LIMIT {rows}")
        database.commit()


def nested_ranges(out: Path, count: int, depth: int = 20, threads: int = 1) -> None:
    """Towers of ranges, each inside the last, with a launch and its kernel in the innermost. Threads take turns."""
    span = 2 * depth + 10
    towers = {tower * span: (1 << 24) + 1 + tower % threads for tower in range(count // depth)}
    with closing(sqlite3.connect(out)) as database:
        rows = {
            schema.STRINGS: [(1, "cudaLaunchKernel"), (2, "kernel"), *((3 + n, f"level {n}") for n in range(depth))],
            schema.NVTX: ((t + n, t + span - n, 59, towers[t], 0, 3 + n, None) for t in towers for n in range(depth)),
            schema.CALLS: ((t + depth, t + depth + 1, towers[t], t + 1, 1, 0) for t in towers),
            schema.KERNELS: ((t + depth + 2, t + depth + 5, 0, 7, t + 1, 1 << 24, 2, 2, *[1] * 9) for t in towers),
        }
        for source, values in rows.items():
            database.execute(f"CREATE TABLE {source.table} ({', '.join(source.columns)})")
            database.executemany(f"INSERT INTO {source.table} VALUES ({', '.join('?' * len(source.columns))})", values)
        database.commit()


def verdict(figure: str, met: bool) -> bool:
    print(f"  {figure}: {'met' if met else 'MISSED'}", flush=True)
    return met


def beside_nsys(title: str, trace: Path, runs: int, speedup: float, peak_bytes: float | None = None) -> bool:
    nsys = locate() or sys.exit(INSTALL_HINT)
    stats = [str(nsys), "stats", "-f", "csv", "-r", "cuda_gpu_trace,cuda_api_trace", str(trace)]
    ours, theirs = medians([tables_command(trace), stats], runs)
    print(f"{title}\n  gapline tables {ours}\n  nsys stats     {theirs}")
    ratio = theirs.wall / ours.wall
    met = verdict(f"{ratio:.1f} times as fast ({theirs.cpu / ours.cpu:.1f} in CPU), target {speedup}", ratio >= speedup)
    if peak_bytes:
        met &= verdict(f"{ours.peak_bytes / 1e9:.2f} GB, target {peak_bytes / 1e9:.0f}", ours.peak_bytes <= peak_bytes)
    return met


def growth(folder: Path, runs: int, per_thread: int | None = None) -> bool:
    """What ten times the ranges cost, over and above a run that has almost none. The threads may grow with them."""
    counts = (100, 100_000, 1_000_000)
    for count in counts:
        (folder / f"{count}.sqlite").unlink(missing_ok=True)
        nested_ranges(folder / f"{count}.sqlite", count, threads=count // (per_thread or count))
    costs = medians([tables_command(folder / f"{count}.sqlite") for count in counts], runs)
    title = f"Nested ranges, {per_thread} a thread" if per_thread else "Nested ranges"
    print(title, *(f"  {count:>14,} {cost}" for count, cost in zip(counts, costs, strict=True)), sep="\n")
    allowed = counts[2] * math.log(counts[2]) / (counts[1] * math.log(counts[1]))
    ratios = {
        name: (large - base) / (small - base) for name, base, small, large in zip(Cost._fields, *costs, strict=True)
    }
    met = [
        verdict(f"{title} grew {ratios[name]:.1f} times, target {allowed:.0f} (n log n)", ratios[name] <= allowed)
        for title, name in (("CPU time", "cpu"), ("memory", "peak_bytes"))
    ]
    return all(met)


def hundredfold(big: Path) -> bool:
    met, larger = True, big.with_name("hundredfold.sqlite")
    repeat(big, larger, 100)
    for name in ("tables", "report"):
        cost = run([sys.executable, "-m", "gapline", name, str(larger), "--out", str(big.with_name(name))])
        met &= verdict(f"gapline {name} {cost}, target 3 GB", cost.peak_bytes <= 3e9)
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("big", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--only", choices=("big", "tenfold", "ranges", "threads", "hundredfold"))
    options = parser.parse_args()
    met = True
    with tempfile.TemporaryDirectory() as scratch:
        big, tenfold = Path(scratch, "big.sqlite"), Path(scratch, "tenfold.sqlite")
        with (lzma.open if options.big.suffix == ".xz" else open)(options.big, "rb") as file, big.open("wb") as copy:
            shutil.copyfileobj(file, copy)
        if options.only in (None, "big"):
            met &= beside_nsys(options.big.name, big, options.runs, 6)
        if options.only in (None, "tenfold"):
            repeat(big, tenfold, 10)
            met &= beside_nsys("The same, ten times over", tenfold, max(1, options.runs // 3), 8, 2e9)
        if options.only in (None, "ranges"):
            met &= growth(Path(scratch), options.runs)
        if options.only in (None, "threads"):
            met &= growth(Path(scratch), options.runs, per_thread=100)
        if options.only == "hundredfold":
            met &= hundredfold(big)
    sys.exit(not met)


if __name__ == "__main__":
    main()
