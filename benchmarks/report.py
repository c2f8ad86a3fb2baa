"""Times `gapline report` beside nsys's own summaries and rules, each as a whole process.

    python benchmarks/report.py BIG [--runs 5] [--only big|tenfold]

BIG is a large export, .sqlite or .sqlite.xz. The exit code is 1 if a target is missed.
"""

import argparse
import lzma
import shutil
import sys
import tempfile
from pathlib import Path

from tables import medians, repeat, verdict

from nsys_tidy.locate import INSTALL_HINT, locate

SUMMARIES = "cuda_gpu_kern_sum,cuda_gpu_mem_time_sum,cuda_api_sum,nvtx_sum"


def report_command(trace: Path) -> list[str]:
    return [sys.executable, "-m", "gapline", "report", str(trace), "--out", str(trace.with_name("report"))]


def beside_nsys(big: Path, runs: int) -> bool:
    nsys = str(locate() or sys.exit(INSTALL_HINT))
    commands = [report_command(big), [nsys, "stats", "-r", SUMMARIES, str(big)], [nsys, "analyze", str(big)]]
    ours, stats, analyze = medians(commands, runs)
    print(f"gapline report {ours}\nnsys stats     {stats}\nnsys analyze   {analyze}")
    ratio, in_cpu = (stats.wall + analyze.wall) / ours.wall, (stats.cpu + analyze.cpu) / ours.cpu
    return verdict(f"{ratio:.1f} times as fast ({in_cpu:.1f} in CPU), target 6", ratio >= 6)


def tenfold(big: Path, runs: int) -> bool:
    larger = big.with_name("tenfold.sqlite")
    repeat(big, larger, 10)
    once, ten_times = medians([report_command(big), report_command(larger)], runs)
    print(f"Once           {once}\nTen times over {ten_times}")
    growth = ten_times.wall / once.wall
    in_time = verdict(f"{growth:.1f} times the time, target 12", growth <= 12)
    return verdict(f"{ten_times.peak_bytes / 1e9:.2f} GB, target 1", ten_times.peak_bytes <= 1e9) and in_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("big", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--only", choices=("big", "tenfold"))
    options = parser.parse_args()
    met = True
    with tempfile.TemporaryDirectory() as scratch:
        big = Path(scratch, "big.sqlite")
        with (lzma.open if options.big.suffix == ".xz" else open)(options.big, "rb") as file, big.open("wb") as copy:
            shutil.copyfileobj(file, copy)
        if options.only != "tenfold":
            met &= beside_nsys(big, options.runs)
        if options.only != "big":
            met &= tenfold(big, max(1, options.runs // 3))
    sys.exit(not met)


if __name__ == "__main__":
    main()
