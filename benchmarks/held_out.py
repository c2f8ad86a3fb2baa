"""Records the programs in programs/held_out, which were written with no sight of the analysis, and times their fixes.

    python benchmarks/held_out.py OUT [OPTIONS OF steps.py]

OUT gets each program as written as NAME.sqlite.xz, from `gapline run --steps 10`, and truth.csv: its cause, the lines
where that happens, and the median time of a step as written and fixed, with no profiler.
"""

import csv
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROGRAMS = sorted((HERE / "programs/held_out").glob("*.py"))
# Programs load side by side, so XLA's tuning could pick other kernels for the trace than for the timing.
XLA_FLAGS = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"


def lines_ending(path: Path, text: str) -> list[str]:
    return [str(number) for number, line in enumerate(path.read_text().splitlines(), 1) if line.endswith(text)]


def record(out: Path, options: list[str]) -> None:
    # The loop is named, so that the trace's step is the one that was timed.
    (line,) = lines_ending(HERE / "turns/pair.py", "while True:")
    rows, traced = [], f"steps,pair.py:{line}"
    for program in PROGRAMS:
        folder, command = str(program.parent), [sys.executable, "-m", "pair", program.stem]
        rows += [[program.stem, folder, "plain", *command], [program.stem, folder, traced, *command, "loop"]]
    (out / "list").write_text("\n".join(map(shlex.join, rows)))
    driver = [sys.executable, str(HERE / "steps.py"), str(out / "list"), str(out)]
    subprocess.run([*driver, *options], env=os.environ | {"XLA_FLAGS": XLA_FLAGS}, check=True)


def collect(out: Path) -> None:
    with (out / "truth.csv").open("w") as file:
        truth = csv.writer(file, lineterminator="\n")
        truth.writerow(["program", "pattern", "lines", "slow_ms", "fixed_ms"])
        for program in PROGRAMS:
            name, trace = program.stem, out / program.stem / "trace.sqlite.xz"
            times = re.search(r"([\d.]+) ms a step, and ([\d.]+) fixed", (out / f"{name}.plain.log").read_text())
            if times and trace.exists():
                (pattern,) = re.findall(r'^PATTERN = "(\w+)"', program.read_text(), re.MULTILINE)
                truth.writerow([name, pattern, " ".join(lines_ending(program, "# cause")), *times.groups()])
                shutil.copyfile(trace, out / f"{name}.sqlite.xz")
            else:
                print(f"{name} failed: see its logs in {out}.")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    record(folder, sys.argv[2:])
    collect(folder)
