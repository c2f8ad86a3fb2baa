"""What line marks add to a launch-bound loop and to pure Python, under the real nsys.

    python benchmarks/line_marks.py

Each loop runs from three copies of one file, in turns in one process: a plain one, a marked one, and a second plain one
as a control. With no GPU, library functions that take about as long as a launch stand in for it: one in C, as CuPy's
is, and one in Python, as Numba's is.
"""

import math
import runpy
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gapline.capture import driver
from gapline.capture.probe import lines
from nsys_tidy.locate import locate

LOOPS = """
def one_line(launch, launches):
    for _ in range(launches):
        launch()
def three_lines(launch, launches):
    for _ in range(launches // 3):
        launch()
        launch()
        launch()
def step(launch):
    launch()
    launch()
    launch()
def in_a_function(launch, launches):
    for _ in range(launches // 3):
        step(launch)
def pure_python(launch, steps):
    total = 0
    for i in range(steps):
        total += i
        total ^= 3
"""
# The loop, its length, and how often it is timed.
CASES = [("one_line", 900, 15), ("three_lines", 900, 15), ("in_a_function", 900, 15)]
LONG_CASE = ("in_a_function", 60_000, 3)  # only with the quickest launch, as nsys is slow to write so many
WARM_UP = 100

Launch = Callable[[], object]
Loop = Callable[[Launch, int], None]


def launchers() -> dict[str, Launch]:
    if driver.first_gpu() is None:
        return {"C": partial(math.fsum, [0.1] * 1100), "Python": partial(textwrap.fill, "one two three " * 4, 20)}
    import cupy as cp
    from numba import cuda

    small = cp.ones(1024, cp.float32)
    kernel = cuda.jit(lambda values: None)[256, 32]
    return {
        "CuPy": partial(cp.negative, small, out=small),
        "Numba": partial(kernel, cuda.as_cuda_array(small)),
    }


def loaded(path: Path, loop: str) -> Loop:
    path.write_text(LOOPS)
    function: Loop = runpy.run_path(str(path))[loop]
    return function


def seconds(function: Loop, launch: Launch, length: int, hook: Any) -> float:
    sys.settrace(None)
    for _ in range(WARM_UP):
        launch()
    sys.settrace(hook)
    function(launch, 9)  # the first sight of a file and of each line is paid for once
    start = time.perf_counter()
    function(launch, length)
    return time.perf_counter() - start


def measure(folder: Path) -> None:
    (folder / "marked").mkdir()
    lines.install(folder / "marked")
    hooks = {"plain": None, "control": None, "marked": sys.gettrace()}
    places = {"plain": folder, "control": folder, "marked": folder / "marked"}
    cases = [(name, launch, *case) for name, launch in launchers().items() for case in CASES]
    cases.append((*cases[0][:2], *LONG_CASE))
    cases.append(("none", int, "pure_python", 1_000_000, 3))
    for number, (name, launch, loop, length, rounds) in enumerate(cases):
        # A thread runs slower for a while after it wrote a file, so all are written first, and the order rotates.
        kinds = list(hooks)
        turns = [
            (kind, loaded(places[kind] / f"{kind}_{number}_{turn}.py", loop))
            for turn in range(rounds)
            for kind in kinds[turn % 3 :] + kinds[: turn % 3]
        ]
        times: dict[str, list[float]] = {kind: [] for kind in kinds}
        for kind, function in turns:
            times[kind].append(seconds(function, launch, length, hooks[kind]))
        plain = np.array(times["plain"])
        marked, control = (np.median(times[kind] / plain) - 1 for kind in ("marked", "control"))
        with (folder / "results").open("a") as results:
            row = f"{name:9}{loop:14}{length:10,}{np.median(plain) * 1e3:9.1f} ms{marked:+9.1%}{control:+9.1%}"
            print(row, file=results)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-t", "cuda,nvtx", "-s", "none", "--cpuctxsw=none", "-o", f"{folder}/trace"]
        command = [str(locate()), "profile", *flags, sys.executable, __file__, folder]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        print(f"Python {sys.version.split()[0]}: time without marks, what marks add, and what the control adds")
        print(Path(folder, "results").read_text(), end="")


if __name__ == "__main__":
    measure(Path(sys.argv[1])) if sys.argv[1:] else main()
