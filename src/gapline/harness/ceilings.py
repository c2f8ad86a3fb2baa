"""Measures what this GPU can do at best, in the same process as the workload that is compared with it."""

from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np

from gapline.harness.device import cupy

_COPY_BYTES = 1 << 28  # five times the largest L2 cache
_UPLOAD_BYTES = 1 << 25  # about a millisecond on the link, against microseconds to start
_MATRIX = 4096  # large enough to fill the tensor cores of any card
_STEPS, _CHAINS, _THREADS = 4096, 16, 256  # sixteen independent chains hide a multiply-add's latency

_MULTIPLY_ADD = f"""
extern "C" __global__ void multiply_add(float* out, float a, float b) {{
  float chain[{_CHAINS}], total = 0;
  for (int i = 0; i < {_CHAINS}; i++) chain[i] = threadIdx.x + i;
  #pragma unroll 32
  for (int step = 0; step < {_STEPS}; step++)
    for (int i = 0; i < {_CHAINS}; i++) chain[i] = fmaf(chain[i], a, b);
  for (int i = 0; i < {_CHAINS}; i++) total += chain[i];
  out[blockIdx.x * blockDim.x + threadIdx.x] = total;
}}"""


def _rate(amount: float, launch: Callable[[], Any], calls: int = 5) -> float:
    cuda, seconds = cupy().cuda, []
    for _ in range(5):
        start, end = cuda.Event(), cuda.Event()
        launch()  # keeps the GPU busy while the timed calls are queued
        start.record()
        for _ in range(calls):
            launch()
        end.record()
        end.synchronize()
        seconds.append(cuda.get_elapsed_time(start, end) / 1e3 / calls)
    return amount / median(seconds)


def _copy_rate() -> float:
    source = cupy().arange(_COPY_BYTES // 8, dtype="int64")
    target = cupy().empty_like(source)
    return _rate(2 * _COPY_BYTES, lambda: target.data.copy_from_device_async(source.data, _COPY_BYTES))


def _upload_rate() -> float:
    pinned, target = cupy().cuda.alloc_pinned_memory(_UPLOAD_BYTES), cupy().cuda.alloc(_UPLOAD_BYTES)
    return _rate(_UPLOAD_BYTES, lambda: target.copy_from_host_async(pinned.ptr, _UPLOAD_BYTES), calls=2)


def _fp32_rate() -> float:
    cp = cupy()
    blocks = cp.cuda.Device().attributes["MultiProcessorCount"] * 16
    kernel = cp.RawKernel(_MULTIPLY_ADD, "multiply_add")
    arguments = (cp.empty(blocks * _THREADS, cp.float32), cp.float32(0.999), cp.float32(0.5))
    return _rate(2 * _STEPS * _CHAINS * _THREADS * blocks, lambda: kernel((blocks,), (_THREADS,), arguments), calls=2)


def _fp16_rate() -> float:
    # Random values, since tensor cores run faster on zeros than on real data.
    matrix = cupy().asarray(np.random.default_rng(0).random((_MATRIX, _MATRIX), np.float32) - 0.5).astype("float16")
    out = cupy().empty_like(matrix)
    return _rate(2 * _MATRIX**3, lambda: cupy().dot(matrix, matrix, out=out))


def measure(precision: str) -> dict[str, float]:
    return {
        "bytes_per_s": _copy_rate(),
        "flops_per_s": _fp16_rate() if precision == "fp16" else _fp32_rate(),
        "pinned_bytes_per_s": _upload_rate(),
    }
