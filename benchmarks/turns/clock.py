"""Lets programs load side by side and then take turns, for benchmarks/steps.py, which puts it on their PYTHONPATH.

with clock.timed(100): ...       in a program, around its loop of 100 steps
python -m clock step FILE        a file whose build(fixed) gives one step, and which may have wait()
python -m clock script FILE ...  any other script, after importing the modules that are named
"""

import ctypes
import importlib
import os
import runpy
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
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


def _wait_for_gpu() -> None:
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuCtxSynchronize()


def _ms_a_step(step: Callable[[], object], wait: Callable[[], object], steps: int) -> float:
    wait()
    began = time.perf_counter()
    for _ in range(steps):
        step()
    wait()
    return (time.perf_counter() - began) / steps * 1e3


def run_steps(file: Path, fixed: bool) -> None:
    program = importlib.import_module(file.stem)
    step, wait = program.build(fixed), getattr(program, "wait", _wait_for_gpu)
    _ms_a_step(step, wait, 3)
    take_turn()
    if "GAPLINE_PROBE" in os.environ:
        for _ in range(5000):
            step()
    else:
        steps = max(12, int(300 / _ms_a_step(step, wait, 4)))
        print(f"\n{sorted(_ms_a_step(step, wait, steps) for _ in range(3))[1]:.4f} ms a step", flush=True)


if __name__ == "__main__":
    kind, name, *others = sys.argv[1:]
    sys.path.insert(0, str(Path(name).resolve().parent))
    if kind == "step":
        run_steps(Path(name), fixed=others == ["fixed"])
    else:
        for module in others:
            importlib.import_module(module)
        take_turn()
        sys.argv = [name]
        runpy.run_path(name, run_name="__main__")
