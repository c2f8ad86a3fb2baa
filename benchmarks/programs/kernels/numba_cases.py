"""Numba's kernels."""

import math

from cases import Case, M, f32, floats, ints, over
from numba import cuda, float32

TILE = 32
PADDED = TILE + 1


@cuda.jit
def saxpy(a, x, y):
    i = cuda.grid(1)
    if i < x.size:
        y[i] = a * x[i] + y[i]


@cuda.jit
def saxpy_strided_grid(a, x, y):
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        y[i] = a * x[i] + y[i]


@cuda.jit
def brighten(image, out):
    row = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
    column = cuda.blockIdx.y * cuda.blockDim.y + cuda.threadIdx.y
    if row < image.shape[0] and column < image.shape[1]:
        out[row, column] = image[row, column] * float32(1.5)  # uncoalesced_access


@cuda.jit
def laplace(old, new):
    i, j, k = cuda.grid(3)
    if 0 < i < old.shape[0] - 1 and 0 < j < old.shape[1] - 1 and 0 < k < old.shape[2] - 1:
        new[i, j, k] = old[i - 1, j, k] + old[i + 1, j, k] + old[i, j - 1, k] + old[i, j, k + 1]  # uncoalesced_access


@cuda.jit
def laplace_mended(old, new):
    k, j, i = cuda.grid(3)
    if 0 < i < old.shape[0] - 1 and 0 < j < old.shape[1] - 1 and 0 < k < old.shape[2] - 1:
        new[i, j, k] = old[i - 1, j, k] + old[i + 1, j, k] + old[i, j - 1, k] + old[i, j, k + 1]


@cuda.jit
def row_norms(a, out):
    i = cuda.grid(1)
    if i < a.shape[0]:
        total = float32(0)
        for k in range(a.shape[1]):
            total += a[i, k] * a[i, k]  # uncoalesced_access
        out[i] = total


@cuda.jit
def product_in_memory(a, b, c):
    j, i = cuda.grid(2)
    if i < c.shape[0] and j < c.shape[1]:
        c[i, j] = 0
        for k in range(a.shape[1]):
            c[i, j] += a[i, k] * b[k, j]  # accumulates_in_memory


@cuda.jit
def product(a, b, c):
    j, i = cuda.grid(2)
    if i < c.shape[0] and j < c.shape[1]:
        total = float32(0)
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        c[i, j] = total


@cuda.jit
def product_from_zero(a, b, c):
    j, i = cuda.grid(2)
    if i < c.shape[0] and j < c.shape[1]:
        total = 0.0
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]  # accidental_double
        c[i, j] = total


@cuda.jit
def pull_in_memory(x, y, force):
    i = cuda.grid(1)
    for k in range(256):
        apart = x[k] - x[i]
        force[0, i] += apart  # accumulates_in_memory
        force[1, i] += apart * (y[k] - y[i])  # accumulates_in_memory


@cuda.jit(device=True)
def bell(x):
    return math.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)  # accidental_double


@cuda.jit
def density(points, out):
    i = cuda.grid(1)
    if i < points.size:
        total = float32(0)
        for k in range(32):
            total += bell(points[i] - points[k])  # accidental_double
        out[i] = total


@cuda.jit
def density_mended(points, out):
    i = cuda.grid(1)
    if i < points.size:
        total = float32(0)
        for k in range(32):
            x = points[i] - points[k]
            total += math.exp(float32(-0.5) * x * x) / float32(math.sqrt(2 * math.pi))
        out[i] = total


@cuda.jit
def oscillate(start, end, dt):
    i = cuda.grid(1)
    x = start[i]
    for _ in range(64):
        x += dt * math.cos(x)  # accidental_double
    end[i] = x


@cuda.jit
def dot(a, b, total):
    i = cuda.grid(1)
    if i >= a.size:
        return
    cuda.atomic.add(total, 0, a[i] * b[i])  # atomic_contention


@cuda.jit
def dot_in_a_loop(a, b, total):
    for i in range(cuda.grid(1), a.size, cuda.gridsize(1)):
        cuda.atomic.add(total, 0, a[i] * b[i])  # atomic_contention


@cuda.jit
def hottest(a, record):
    i = cuda.grid(1)
    if i < a.size:
        cuda.atomic.max(record, 0, a[i])


@cuda.jit
def histogram(values, bins):
    i = cuda.grid(1)
    if i < values.size:
        cuda.atomic.add(bins, int(values[i] * float32(bins.size - 1)), 1)  # atomic_contention


@cuda.jit
def transpose(a, out):
    tile = cuda.shared.array((TILE, TILE), float32)
    x, y = cuda.blockIdx.x * TILE, cuda.blockIdx.y * TILE
    for row in range(cuda.threadIdx.y, TILE, 8):
        tile[row, cuda.threadIdx.x] = a[y + row, x + cuda.threadIdx.x]
    cuda.syncthreads()
    for row in range(cuda.threadIdx.y, TILE, 8):
        out[x + row, y + cuda.threadIdx.x] = tile[cuda.threadIdx.x, row]  # bank_conflicts


@cuda.jit
def transpose_mended(a, out):
    tile = cuda.shared.array((TILE, PADDED), float32)
    x, y = cuda.blockIdx.x * TILE, cuda.blockIdx.y * TILE
    for row in range(cuda.threadIdx.y, TILE, 8):
        tile[row, cuda.threadIdx.x] = a[y + row, x + cuda.threadIdx.x]
    cuda.syncthreads()
    for row in range(cuda.threadIdx.y, TILE, 8):
        out[x + row, y + cuda.threadIdx.x] = tile[cuda.threadIdx.x, row]


@cuda.jit
def median(a, out):
    i = cuda.grid(1)
    window = cuda.local.array(25, float32)  # register_spills
    for k in range(25):
        at, value = k, a[i + k]
        while at > 0 and window[at - 1] > value:  # register_spills
            window[at] = window[at - 1]  # register_spills
            at -= 1
        window[at] = value
    out[i] = window[12]


def _many_sums(a, out, turns):
    i = cuda.grid(1)
    sums = cuda.local.array(48, float32)
    x = a[i]
    for k in range(48):
        sums[k] = x * float32(k)
    for _ in range(turns):
        for k in range(47):
            sums[k] = sums[k] * x + sums[k + 1] * float32(0.01)  # register_spills
    out[i] = sums[0]


capped = cuda.jit(max_registers=24)(_many_sums)  # register_spills
uncapped = cuda.jit(_many_sums)


@cuda.jit
def block_sums(a, out):
    parts = cuda.shared.array(32, float32)
    parts[cuda.threadIdx.x] = a[cuda.grid(1)]
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        total = float32(0)
        for k in range(32):
            total += parts[k]
        out[cuda.blockIdx.x] = total


N, SIDE = 32 * M, 4096
_saxpy = [f32(0.5), floats(N), floats(N)]
_cubes = [floats(256, 256, 256), floats(256, 256, 256)]
_squares = [floats(SIDE, SIDE), floats(SIDE, SIDE)]
_product = [floats(1024, 1024), floats(1024, 1024), floats(1024, 1024)]
_small = [floats(4 * M), floats(4 * M)]
_dot = [floats(2 * M), floats(2 * M), floats(1)]

CASES = [
    Case("saxpy", saxpy, *over(16, N), _saxpy, "block_shape"),
    Case("saxpy_mended", saxpy, *over(256, N), _saxpy),
    Case("saxpy_of_one", saxpy, *over(1, M), [f32(0.5), floats(M), floats(M)], "block_shape"),
    Case("saxpy_with_a_double", saxpy, *over(256, N), [0.5, *_saxpy[1:]]),
    Case("saxpy_strided_grid", saxpy_strided_grid, (2112,), (256,), _saxpy),
    Case("saxpy_strided_thinly", saxpy_strided_grid, (67584,), (8,), _saxpy, "block_shape"),
    Case("brighten", brighten, *over((32, 32), SIDE, SIDE), _squares, "uncoalesced_access"),
    Case("brighten_mended", brighten, *over((32, 8), SIDE, SIDE), [floats(SIDE, SIDE, order="F")] * 2),
    Case("laplace", laplace, *over((8, 8, 8), 256, 256, 256), _cubes, "uncoalesced_access"),
    Case("laplace_mended", laplace_mended, *over((8, 8, 8), 256, 256, 256), _cubes),
    Case("row_norms", row_norms, *over(128, M // 4), [floats(M // 4, 128), floats(M // 4)], "uncoalesced_access"),
    Case("row_norms_mended", row_norms, *over(128, M // 4), [floats(M // 4, 128, order="F"), floats(M // 4)]),
    Case("product", product_in_memory, *over((16, 16), 1024, 1024), _product),  # mending it saves under a tenth
    Case("product_mended", product, *over((16, 16), 1024, 1024), _product),
    Case("product_from_zero", product_from_zero, *over((16, 16), 1024, 1024), _product),
    Case("pull", pull_in_memory, *over(256, M), [floats(M), floats(M), floats(2, M)], "accumulates_in_memory"),
    Case("density", density, *over(256, 4 * M), _small, "accidental_double"),
    Case("density_mended", density_mended, *over(256, 4 * M), _small),
    Case("oscillate", oscillate, *over(256, 4 * M), [*_small, 0.01], "accidental_double"),
    Case("oscillate_mended", oscillate, *over(256, 4 * M), [*_small, f32(0.01)]),
    Case("dot", dot, *over(256, 2 * M), _dot, "atomic_contention"),
    Case("dot_in_a_loop", dot_in_a_loop, (264,), (256,), _dot, "atomic_contention"),
    Case("hottest", hottest, *over(256, 8 * M), [floats(8 * M), floats(1)]),
    Case("histogram", histogram, *over(256, 8 * M), [floats(8 * M), ints(64)], "atomic_contention"),
    Case("transpose", transpose, (128, 128), (32, 8), _squares, "bank_conflicts", trap=True),
    Case("transpose_mended", transpose_mended, (128, 128), (32, 8), _squares, trap=True),
    Case("median", median, *over(256, 2 * M), _small, "register_spills"),
    Case("capped", capped, *over(256, M), [*_small, 16], "register_spills"),
    Case("capped_mended", uncapped, *over(256, M), [*_small, 16]),
    Case("block_sums", block_sums, *over(32, N), [floats(N), floats(N // 32)], trap=True),
]


def launcher():
    def bind(case, values):
        values = [cuda.as_cuda_array(each, sync=False) if hasattr(each, "get") else each for each in values]
        return lambda: case.kernel[case.grid, case.block](*values)

    return bind
