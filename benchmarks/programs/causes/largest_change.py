"""python largest_change.py cupy|torch: downloads an array for its maximum. It first times a step, and the fixed one."""

import sys
import time

import numpy as np

if sys.argv[1] == "cupy":
    import cupy

    field = cupy.random.rand(2048, 2048, dtype="float32")
else:
    import torch

    field = torch.rand(2048, 2048, device="cuda")


def step(fixed):
    change = abs(field[1:] - field[:-1])
    if fixed:
        return float(change.max())
    on_host = change.get() if sys.argv[1] == "cupy" else change.cpu().numpy()  # cause
    return float(np.max(on_host))


def ms_a_step(fixed):
    step(fixed)
    began = time.perf_counter()
    [step(fixed) for _ in range(20)]
    return (time.perf_counter() - began) / 20 * 1e3


print(f"{ms_a_step(fixed=False):.3f} ms a step, and {ms_a_step(fixed=True):.3f} fixed", flush=True)
while True:
    step(fixed=False)
