"""CuPy programs that the rules were tuned on."""

import cupy as cp
from cupy_steps import fused, random, with_tf32
from record import shows


def _haversine(a, b, c, d):
    h = cp.sin((c - a) / 2) ** 2 + cp.cos(a) * cp.cos(c) * cp.sin((d - b) / 2) ** 2
    return 12742 * cp.arcsin(cp.sqrt(h))


@shows("unfused_elementwise")
def haversine(fixed):
    return fused(_haversine, fixed, *random(4, 1 << 24, dtype="float64"))


@shows("unfused_elementwise")
def haversine_in_cache(fixed):
    return fused(_haversine, fixed, *random(4, 1 << 21))


@shows("unfused_elementwise")
def short_chain(fixed):
    def blend(x, y, z):
        return 2 * x + y * z

    return fused(blend, fixed, *random(3, 1 << 26))


@shows("unfused_elementwise")
def heat(fixed):
    def spread(mid, a, b, c, d):
        return mid + 0.1 * (a + b + c + d - 4 * mid)

    u = random(6000, 6000)
    shifted = u[1:-1, 1:-1], u[2:, 1:-1], u[:-2, 1:-1], u[1:-1, 2:], u[1:-1, :-2]
    return fused(spread, fixed, *shifted)


@shows("full_precision")
def cupy_products(fixed):
    a, b = random(4096, 4096), random(4096, 2048)
    return with_tf32(lambda: a.T @ (a @ b), fixed)


@shows("full_precision")
def cupy_batched(fixed):
    a = random(32, 1024, 1024)
    return with_tf32(lambda: a @ a, fixed)


_RELAX = """extern "C" __global__ void relax(const float* x, float* y, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) y[i] = sqrtf(x[i]) + y[i] / 2;
}"""


def _relax(blocks):
    kernel, (x, y) = cp.RawKernel(_RELAX, "relax"), random(2, 1 << 23)
    return lambda: kernel((blocks,), (256,), (x, y, cp.int32(x.size)))


@shows("small_grid")
def eight_blocks(fixed):
    return _relax(1056 if fixed else 8)


@shows("small_grid")
def thirty_two_blocks(fixed):
    return _relax(1056 if fixed else 32)
