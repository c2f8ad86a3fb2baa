"""Records programs that keep the GPU busy, each as written and with gapline's advice followed.

    gapline run --profiler-api -- python record.py MODULE [NAME...]

A program is a function of `fixed` that returns one step. Both versions are timed before the capture opens, and the
times are left in the trace as a mark. Their ranges are PATTERN/NAME and fixed/NAME. benchmarks/busy.py scores them.
"""

import ctypes
import importlib
import json
import sys
import time
import traceback
from collections.abc import Callable
from statistics import median
from typing import Any

import nvtx

Step = Callable[[], Any]
Build = Callable[[bool], Step]

_STEPS, _TIMED_RUNS, _TRACED_RUNS = 3, 5, 2


def shows(pattern: str) -> Callable[[Build], Build]:
    def mark(build: Build) -> Build:
        vars(build)["pattern"] = pattern
        return build

    return mark


def _run(step: Step, cuda: ctypes.CDLL) -> int:
    began = time.perf_counter_ns()
    for _ in range(_STEPS):
        result = step()
    getattr(result, "block_until_ready", cuda.cuCtxSynchronize)()
    return time.perf_counter_ns() - began


def main(module: str, *names: str) -> None:
    cuda, steps = ctypes.CDLL("libcuda.so.1"), {}
    for name, build in list(vars(importlib.import_module(module)).items()):
        if hasattr(build, "pattern") and (name in names or not names):
            try:
                pair = {f"{build.pattern}/{name}": build(False), f"fixed/{name}": build(True)}
                for step in pair.values():
                    _run(step, cuda)
                steps |= pair
            except Exception:
                traceback.print_exc()
    context = ctypes.c_void_p()  # JAX leaves none on this thread, and the profiler's start needs one
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    cuda.cuCtxSetCurrent(context)
    print("\nloaded", flush=True)  # benchmarks/steps.py now gives it a turn on the GPU
    sys.stdin.readline()
    timed = {label: median([_run(step, cuda) for _ in range(_TIMED_RUNS)]) for label, step in steps.items()}
    cuda.cuProfilerStart()
    nvtx.mark(f"timed runs {json.dumps(timed)}")
    for step in steps.values():  # the profiler finishes starting up inside the first calls
        _run(step, cuda)
        break
    for label, step in steps.items():
        for _ in range(_TRACED_RUNS):
            with nvtx.annotate(label):
                _run(step, cuda)
    print(f"\n{sum(timed.values()) / _STEPS / 1e6:.1f} ms a step", flush=True)
    cuda.cuCtxSetCurrent(context)
    cuda.cuProfilerStop()
    time.sleep(2)  # nsys has been seen to lose a JAX program's events if it exits at once


if __name__ == "__main__":
    main(*sys.argv[1:])
