"""Lets programs load side by side and then take turns, for benchmarks/steps.py, which puts it on their PYTHONPATH.

A program puts `with clock.timed(100):` around its loop of 100 steps. `python -m clock FILE [fixed]` runs a file whose
build(fixed) gives one step, and which may have wait().
"""

import ctypes
import importlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path


def take_turn() -> None:
    print("\nloaded", flush=True)
    sys.stdin.readline()


@contextmanager
def timed(steps: int) -> Iterator[None]:
    take_turn()
    began = time.perf_counter()
    yield
    print(f"\n{(time.perf_counter() - began) / steps * 1e3:.4f} ms a step", flush=True)


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def wait_for_gpu() -> None:
    with suppress(OSError):
        _driver().cuCtxSynchronize()


def ms_a_step(step: Callable[[], object], wait: Callable[[], object], steps: int) -> float:
    wait()
    began = time.perf_counter()
    for _ in range(steps):
        step()
    wait()
    return (time.perf_counter() - began) / steps * 1e3


def run_steps(file: Path, fixed: bool) -> None:
    program = importlib.import_module(file.stem)
    step, wait = program.build(fixed), getattr(program, "wait", wait_for_gpu)
    ms_a_step(step, wait, 3)
    take_turn()
    if "GAPLINE_PROBE" in os.environ:
        while True:
            step()
    else:
        steps = max(12, int(300 / ms_a_step(step, wait, 4)))
        print(f"\n{sorted(ms_a_step(step, wait, steps) for _ in range(3))[1]:.4f} ms a step", flush=True)


if __name__ == "__main__":
    file = Path(sys.argv[1]).resolve()
    sys.path.insert(0, str(file.parent))
    run_steps(file, fixed=sys.argv[2:] == ["fixed"])
