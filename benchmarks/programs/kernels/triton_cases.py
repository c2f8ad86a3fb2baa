"""Triton's kernels. A case's block is its number of warps, and its options are the kernel's constants."""

import triton
import triton.language as tl
from cases import Case, M, floats, ints


@triton.jit
def add(a, b, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    tl.store(out + at, tl.load(a + at, mask=inside) + tl.load(b + at, mask=inside), mask=inside)


@triton.jit
def scale_columns(a, out, n, BLOCK: tl.constexpr):
    rows = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at = rows * n + tl.program_id(0)
    tl.store(out + at, tl.load(a + at) * 2)  # uncoalesced_access


@triton.jit
def scale_tiles(a, out, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    at = rows[:, None] * n + columns[None, :]
    tl.store(out + at, tl.load(a + at) * 2)


@triton.jit
def softmax(a, out, columns, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.load(a + tl.program_id(0) * columns + at, mask=at < columns, other=-1e30)  # register_spills
    raised = tl.exp(row - tl.max(row, 0))  # register_spills
    tl.store(out + tl.program_id(0) * columns + at, raised / tl.sum(raised, 0), mask=at < columns)  # register_spills


@triton.jit
def sum_atomically(a, total, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total + at * 0, tl.load(a + at), sem="relaxed")  # atomic_contention


@triton.jit
def sum_by_blocks(a, total, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total, tl.sum(tl.load(a + at), 0), sem="relaxed")


@triton.jit
def decay(a, out, BLOCK: tl.constexpr, WIDE: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(a + at).to(tl.float64 if WIDE else tl.float32)
    for _ in range(32):
        x = tl.exp(-x)  # accidental_double
    tl.store(out + at, x.to(tl.float32))


@triton.jit
def column_sums_in_memory(a, out, rows, columns, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    for row in range(rows):
        tl.store(out + at, tl.load(out + at) + tl.load(a + row % 4 * columns + at))  # accumulates_in_memory


@triton.jit
def product(a, b, c, n, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(1) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(0) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, n, DEPTH):
        inner = start + tl.arange(0, DEPTH)
        left, right = tl.load(a + rows[:, None] * n + inner), tl.load(b + inner[:, None] * n + columns)
        total = tl.dot(left, right, total)
    tl.store(c + rows[:, None] * n + columns, total.to(tl.float16))


@triton.jit
def centre_blocks(a, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(a + at)
    tl.store(out + at, x - tl.sum(x, 0) / BLOCK)


@triton.jit
def ramp(out, BLOCK: tl.constexpr):
    tl.store(out + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, BLOCK))


N, SIDE = 32 * M, 4096
_add = [floats(N), floats(N), floats(N), N]
_squares = [floats(SIDE, SIDE), floats(SIDE, SIDE), SIDE]
_long_rows = [floats(2048, 16384), floats(2048, 16384), 16384]
_small = [floats(4 * M), floats(4 * M)]
_halves = [floats(2048, 2048, dtype="float16")] * 3

CASES = [
    Case("add", add, (N // 32,), (4,), _add, "block_shape", options={"BLOCK": 32}),
    Case("add_mended", add, (N // 1024,), (4,), _add, options={"BLOCK": 1024}),
    Case("add_128", add, (N // 128,), (4,), _add, "block_shape", options={"BLOCK": 128}),
    Case("scale", scale_columns, (SIDE, 4), (4,), _squares, "uncoalesced_access", options={"BLOCK": 1024}),
    Case("scale_mended", scale_tiles, (32, 512), (4,), _squares, options={"ROWS": 8, "COLUMNS": 128}),
    Case(
        "scale_in_small_tiles",
        scale_tiles,
        (512, 1024),
        (4,),
        _squares,
        "block_shape",
        options={"ROWS": 4, "COLUMNS": 8},
    ),
    Case("softmax", softmax, (2048,), (1,), _long_rows, "register_spills", trap=True, options={"BLOCK": 16384}),
    Case("softmax_mended", softmax, (2048,), (16,), _long_rows, trap=True, options={"BLOCK": 16384}),
    Case(
        "sum", sum_atomically, (2048,), (4,), [floats(2 * M), floats(1)], "atomic_contention", options={"BLOCK": 1024}
    ),
    Case("sum_mended", sum_by_blocks, (2048,), (4,), [floats(2 * M), floats(1)], trap=True, options={"BLOCK": 1024}),
    Case("decay", decay, (4096,), (4,), _small, "accidental_double", options={"BLOCK": 1024, "WIDE": True}),
    Case("decay_mended", decay, (4096,), (4,), _small, options={"BLOCK": 1024, "WIDE": False}),
    Case(
        "column_sums",
        column_sums_in_memory,
        (2048,),
        (4,),
        [floats(4, M), floats(M), 128, M],
        "accumulates_in_memory",
        options={"BLOCK": 512},
    ),
    Case("product", product, (16, 16), (8,), [*_halves, 2048], trap=True, options={"TILE": 128, "DEPTH": 64}),
    Case("centre_blocks", centre_blocks, (N // 64,), (2,), _add[:2], trap=True, options={"BLOCK": 64}),
    Case("ramp", ramp, (N // 64,), (2,), [ints(N)], trap=True, options={"BLOCK": 64}),
]


def launcher():
    import torch

    def bind(case, values):
        values = [torch.from_dlpack(each) if hasattr(each, "get") else each for each in values]
        return lambda: case.kernel[case.grid](*values, num_warps=case.block[0], **case.options)

    return bind
