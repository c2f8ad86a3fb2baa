"""CuPy programs that tuned nothing."""

import cupy as cp
from cupy_steps import fused, random, with_tf32
from record import shows


@shows("unfused_elementwise")
def reaction(fixed):
    def rate(u, v):
        return u + 0.1 * (0.04 * (1 - u) - u * v * v)

    return fused(rate, fixed, *random(2, 3 << 24))


@shows("unfused_elementwise")
def planck(fixed):
    def radiance(wavelength, temperature):
        return 1.19 / wavelength**5 / (cp.exp(1.44 / (wavelength * temperature)) - 1)

    return fused(radiance, fixed, *random(2, 1 << 25, dtype="float64"))


@shows("full_precision")
def subspace_iteration(fixed):
    a, basis = random(12288, 12288), random(12288, 512)
    return with_tf32(lambda: a @ basis / 12288, fixed)


_ORBIT = """extern "C" __global__ void orbit(const float* c, float* z, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    float x = 0.5f;
    for (int k = 0; k < 256; k++) x = c[i] * x * (1 - x);
    z[i] = x;
  }
}"""


@shows("small_grid")
def logistic_map(fixed):
    kernel, (c, z) = cp.RawKernel(_ORBIT, "orbit"), random(2, 1 << 23)
    return lambda: kernel((16384 if fixed else 40,), (512,), (c, z, cp.int32(c.size)))
