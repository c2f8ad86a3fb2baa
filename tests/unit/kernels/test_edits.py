"""Each edit, on kernels as people write them. The patched program is compiled and judged again."""

import os
import subprocess
import sys
import textwrap

import pytest
from support.kernels import edited, judged_program, mistakes_of, needs_compilers, written

from gapline.edits.model import Refusal
from gapline.edits.sources import Sources
from gapline.patterns import patterns

pytestmark = needs_compilers

CUPY = "import math\nimport cupy as cp\nfrom cases import floats, ints, i32\n"
NUMBA = "import math\nfrom numba import cuda\nfrom cases import floats, ints\n"
TRITON = "import triton\nimport triton.language as tl\nfrom cases import floats\n"

COPY = '''
copy = cp.RawKernel(r"""
extern "C" __global__ void copy(const float* a, float* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = a[i];
}""", "copy")
N = 1 << 24
a = floats(N)
'''
UNGUARDED = COPY.replace("if (i < n) ", "")
BLUR = '''
blur = cp.RawKernel(r"""
extern "C" __global__ void blur(const float* a, float* out, int n) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < 1 || x >= n || y >= n) return;
    out[y * n + x] = a[y * n + x] + a[y * n + x - 1];
}""", "blur")
N = 4096
a = floats(N, N)
'''
ADD_ONE = """
@cuda.jit
def add_one(a):
    i = cuda.grid(1)
    if i < a.size:
        a[i] += 1

a = floats(1 << 24)
"""
DOUBLE = """
@triton.jit
def double(a, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(a + at, 2 * tl.load(a + at, mask=at < n), mask=at < n)

a = floats(1 << 24)
"""
BY_COLUMNS = """
@cuda.jit
def fill(a, out):
    i, j = cuda.grid(2)
    if i < a.shape[0] and j < a.shape[1]:
        out[i, j] = a[i, j]

"""


def program(*parts):
    return written("".join(map(textwrap.dedent, parts)))


def mended(path, pattern, which=0):
    """The patched text, and the first launch before and after. The mistake must be gone."""
    before, *_ = judged_program(path)
    mistake, *_ = mistakes_of(before)
    assert mistake.pattern == pattern
    patched = edited(path, mistake, which)
    after = judged_program(patched)
    assert pattern not in [each.pattern for each in mistakes_of(after[0])]
    return patched.read_bytes().decode(errors="replace"), before, after


def extents(kernel):
    return [blocks * threads for blocks, threads in zip(kernel.grid, kernel.block, strict=True)]


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ((CUPY, COPY, "copy((N // 32,), (32,), (a, a, i32(N)))"), "copy((N // 256,), (256,), ("),
        ((CUPY, COPY, "copy(((a.size + 15) // 16,), (16,), (a, a, i32(N)))"), "((a.size + 255) // 256,), (256,)"),
        ((CUPY, COPY, "T = 32\ngrid = (math.ceil(a.size / T),)\ncopy(grid, (T,), (a, a, i32(N)))"), "T = 256\n"),
        ((CUPY, BLUR, "B = (2, 16)\nblur((-(-N // B[0]), -(-N // B[1])), B, (a, a, i32(N)))"), "B = (32, 8)\n"),
        ((CUPY, BLUR, "x, y = 4, 4\nblur(block=(x, y), grid=(N // x, N // y), args=(a, a, i32(N)))"), "x, y = 32, 8"),
        # Rounding down would leave a tail undone at other sizes.
        ((CUPY, COPY, "copy((a.size // 32,), (32,), (a, a, i32(N)))"), "(((a.size // 32) * 32 + 255) // 256,), (256,)"),
        ((CUPY, UNGUARDED, "copy((a.size // 32,), (32,), (a, a, i32(N)))"), "(256,) if (a.size // 32) * 32 % 256 == 0"),
        # The constant also sizes something else.
        ((CUPY, COPY, "T = 32\nb = floats(T)\ncopy((N // T,), (T,), (a, a, i32(N)))"), "T = 32\n"),
        (
            (NUMBA, ADD_ONE, "def up(n, by):\n    return (n + by - 1) // by\nadd_one[up(a.size, 8), 8](a)"),
            "up(a.size, 256), 256",
        ),
        (
            (NUMBA, ADD_ONE, "def go(threads):\n    add_one[a.size // threads + 1, threads](a)\ngo(16)"),
            "* threads + 255) // 256, 256]",
        ),
        (
            (
                NUMBA,
                ADD_ONE,
                """
            class Solver:
                def __init__(self):
                    self.threads = 32
                    self.blocks = (a.size + self.threads - 1) // self.threads
                def step(self):
                    launch = add_one[self.blocks, self.threads]
                    launch(a)
            Solver().step()""",
            ),
            "self.threads = 256",
        ),
    ],
)
def test_another_block_covers_the_same_threads(parts, expected):
    text, before, (after,) = mended(program(*parts), "block_shape")
    assert expected in text
    assert all(0 <= new - old < 256 for old, new in zip(extents(before), extents(after), strict=True))


@pytest.mark.parametrize(
    ("launch", "expected"),
    [
        ('double[lambda meta: (triton.cdiv(a.size, meta["BLOCK"]),)](a, a.size, BLOCK=64)', "BLOCK=1024)"),
        ("SIZE = 64\ndouble[(triton.cdiv(a.size, SIZE),)](a, a.size, SIZE)", "SIZE = 1024"),
        ("double[(a.size // 64,)](a, a.size, BLOCK=64)", "* 64 + 1023) // 1024,)](a, a.size, BLOCK=1024)"),
    ],
)
def test_a_larger_tile_covers_the_same_elements(launch, expected):
    text, _, (after,) = mended(program(TRITON, DOUBLE, launch), "block_shape")
    assert expected in text and after.grid[0] * after.tile["x"] == 1 << 24


def test_a_constant_that_a_trap_shares_stays():
    trap = COPY.replace("copy", "own").replace("blockDim.x", "32")
    launches = "T = 32\ncopy((N // T,), (T,), (a, a, i32(N)))\nown((N // T,), (T,), (a, a, i32(N)))"
    _, _, (copy, own) = mended(program(CUPY, COPY, trap, launches), "block_shape")
    assert (copy.block[0], own.block[0]) == (256, 32)


@pytest.mark.parametrize(
    ("launch", "expected"),
    [
        ("a = floats(4096, 4096)\nfill[(128, 512), (32, 8)](a, a)", "fill[(128, 512), (32, 8)]"),
        ("H, W = 2048, 8192\na = floats(H, W)\nfill[(H // 32, W // 8), (32, 8)](a, a)", "(W // 32, H // 8)"),
        (
            "a = floats(2000, 9000)\nblock = (16, 16)\n"
            "grid = (math.ceil(a.shape[0] / block[0]), math.ceil(a.shape[1] / block[1]))\nfill[grid, block](a, a)",
            "grid = (math.ceil(a.shape[1] / block[0]), math.ceil(a.shape[0] / block[1]))",
        ),
        ("a = floats(2048, 8192)\nfill[(8, 8192), (256, 1)](a, a)", "(8192 * 1 + 255) // 256"),
    ],
)
def test_swapped_indices_get_a_grid_that_covers_the_array(launch, expected):
    text, before, (after,) = mended(program(NUMBA, BY_COLUMNS, launch), "uncoalesced_access")
    assert "j, i = cuda.grid(2)" in text and expected in text
    assert all(0 <= new - old < 256 for old, new in zip(extents(before)[1::-1], extents(after), strict=False))


def test_a_square_block_with_shared_memory_is_swapped_and_one_with_shuffles_is_not():
    tiled = """
        from numba import float32
        @cuda.jit
        def k(a, out):
            tile = cuda.shared.array((16, 17), float32)
            i, j = cuda.grid(2)
            tile[cuda.threadIdx.x, cuda.threadIdx.y] = a[i, j]
            cuda.syncthreads()
            out[i, j] = tile[15 - cuda.threadIdx.x, cuda.threadIdx.y]
        k[(128, 512), (16, 16)](floats(2048, 8192), floats(2048, 8192))"""
    text, _, _ = mended(program(NUMBA, tiled), "uncoalesced_access")
    assert "tile[15 - cuda.threadIdx.y, cuda.threadIdx.x]" in text and "k[(512, 128), (16, 16)]" in text
    with pytest.raises(Refusal):
        mended(program(NUMBA, tiled.replace("= a[i, j]", "= cuda.shfl_xor_sync(-1, a[i, j], 1)")), "uncoalesced_access")


def test_every_launch_of_a_swapped_kernel_gets_its_grid():
    launches = (
        "a, b = floats(4096, 4096), floats(64, 512)\nfill[(128, 512), (32, 8)](a, a)\nfill[(2, 64), (32, 8)](b, b)"
    )
    _, _, (_, small) = mended(program(NUMBA, BY_COLUMNS, launches), "uncoalesced_access")
    assert extents(small) == [512, 64, 1]


IN_A_FUNCTION = """
def main(rows, columns):
    a, block = floats(rows, columns), (16, 16)
    grid = (math.ceil(rows / block[0]), math.ceil(columns / block[1]))
    fill[grid, block](a, a)
main(2048, 8192)
"""
IN_A_CLASS = """
class Filler:
    def __init__(self, rows, columns):
        self.blocks = (math.ceil(rows / 16), math.ceil(columns / 16))
    def run(self, a):
        fill[self.blocks, (16, 16)](a, a)
filler = Filler(2048, 8192)
filler.run(floats(2048, 8192))
"""


@pytest.mark.parametrize(
    ("launch", "expected"),
    [
        (IN_A_FUNCTION, "grid = (math.ceil(columns / block[0]), math.ceil(rows / block[1]))"),
        (IN_A_FUNCTION.replace("    fill", "    print(grid)\n    fill"), "fill[(grid[1], grid[0]), block]"),
        (IN_A_CLASS, "self.blocks = (math.ceil(columns / 16), math.ceil(rows / 16))"),
        (IN_A_CLASS + "rows = filler.blocks[0]", "fill[(self.blocks[1], self.blocks[0]), (16, 16)]"),
    ],
)
def test_a_grid_is_changed_where_it_is_defined_unless_other_code_reads_it(launch, expected):
    text, _, (after,) = mended(program(NUMBA, BY_COLUMNS, launch), "uncoalesced_access")
    assert expected in text and extents(after) == [8192, 2048, 1]


def test_what_another_script_imports_keeps_its_meaning():
    path = program(NUMBA, BY_COLUMNS, "a = floats(4096, 4096)\nfill[(128, 512), (32, 8)](a, a)")
    path.with_name("other.py").write_text("from program import fill\nfill[(2, 64), (32, 8)](b, b)\n")
    with pytest.raises(Refusal, match="other places"):
        mended(path, "uncoalesced_access")

    path = program(NUMBA, ADD_ONE, "THREADS = 8\nadd_one[a.size // THREADS, THREADS](a)")
    path.with_name("other.py").write_text("import program\nrows = program.THREADS\n")
    assert "THREADS = 8\n" in mended(path, "block_shape")[0]


def test_indices_are_swapped_in_cpp_in_a_template_with_the_files_line_ends_and_bytes():
    source = BLUR.replace("[y * n + x", "[x * n + y").replace('r"""', 'f"""').replace("{", "{{").replace("}", "}}")
    text = "# coding: latin-1\n" + CUPY + source + "name = 'caf\xe9'; blur((128, 512), (32, 8), (a, a, i32(N)))\n"
    path = written(text.replace("\n", "\r\n").encode("latin-1"))
    patched, _, _ = mended(path, "uncoalesced_access")
    assert "int x = blockIdx.y * blockDim.y + threadIdx.y, y = blockIdx.x" in patched
    assert patched.count("\n") == patched.count("\r\n") and "caf\ufffd" in patched


def kernel_in_cpp(parameters, body, arguments, before=""):
    body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    head = f'extern "C" __global__ void k({parameters}) {{\n    int i = blockIdx.x * blockDim.x + threadIdx.x;\n'
    return program(
        CUPY,
        f'k = cp.RawKernel(r"""\n{before}{head}{body}\n}}""", "k")\n',
        f"N = 1 << 22\nk((N // 256,), (256,), ({arguments}))\n",
    )


def kernel_in_numba(parameters, body, arguments, before=""):
    body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    return program(
        NUMBA,
        f"{before}\n@cuda.jit\ndef k({parameters}):\n    i = cuda.grid(1)\n{body}\n\nN = 1 << 22\nk[N // 256, "
        f"256]({arguments})\n",
    )


SERIES = "float* x, float* y, int n", "floats(N), floats(N), i32(48)"
IN_NUMBA = {
    "constants, integers and a scalar": (
        "accidental_double",
        "x, y, dt",
        """
        angle, speed = x[i], 0
        for turn in range(40):
            speed += (-G * math.sin(angle) - speed / 10 + turn / 400) * dt
            angle += speed * (1 / 100) * 2
        y[i] = angle""",
        "floats(N), floats(N), 0.01",
        "G = 9.81\n",
    ),
    "a sum in a loop": (
        "accumulates_in_memory",
        "x, y",
        """
        if i < y.size:
            y[i] = 0
            for turn in range(x.size // 1024):
                if turn != i:
                    y[i] += x[turn]""",
        "floats(N), floats(N)",
    ),
    "bins after an early return": (
        "atomic_contention",
        "x, y",
        """
        if i >= x.size:
            return
        at = int(x[i] * 15)

        cuda.atomic.add(y, at, 1)""",
        "floats(N), floats(16)",
    ),
}


def test_numba_kernels_are_mended_and_agree_in_the_simulator():
    texts = []
    for pattern, *kernel in IN_NUMBA.values():
        text, _, (after,) = mended(path := kernel_in_numba(*kernel), pattern)
        assert not any(line.float64 for line in after.lines) or pattern != "accidental_double"
        texts += [path.read_text(), text]
    compare = """
        import sys, types, numpy as np
        def result(text):
            made = []
            def floats(size):
                made.append(np.random.default_rng(0).random(size, np.float32))
                return made[-1]
            small = text.replace("1 << 22", "64").replace("256", "32").replace("// 1024", "// 4")
            sys.modules["cases"] = types.SimpleNamespace(floats=floats, ints=None)
            exec(small, {})
            return made[1]
        for before, after in zip(map(result, sys.argv[1::2]), map(result, sys.argv[2::2])):
            assert np.allclose(before, after, rtol=1e-4, atol=1e-5)
            assert not np.allclose(before, np.random.default_rng(0).random(len(before), np.float32))"""
    command = [sys.executable, "-c", textwrap.dedent(compare), *texts]
    subprocess.run(command, env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}, check=True)


@pytest.mark.parametrize(
    ("pattern", "body", "expected"),
    [
        (
            "accumulates_in_memory",
            "y[i] = 0.f;\nfor (int k = 0; k < n; k++)\n    y[i] = y[i] * x[i] + x[k];",
            "float running = 0.f;",
        ),
        (
            "accumulates_in_memory",
            "if (i < 1 << 22)\n    for (int k = 0; k < n; k++) y[i] += x[k];",
            "y[i] = running;\n        }",
        ),
        (
            "accumulates_in_memory",
            "#pragma unroll 2\nfor (int k = 0; k < n; k++) {\n    y[i] += x[k];\n}",
            "= y[i];\n    #pragma",
        ),
        (
            "accumulates_in_memory",
            "if (i >= n << 20) return;\nfor (int k = 0; k < n; k++)\n    if (k != i) y[i] += x[k];",
            "if (k != i) running += x[k];",
        ),
        (
            "accidental_double",
            "float z = x[i];\nfor (int k = 0; k < n; k++) z = exp(z * -1.5) * RATE + 1e-2; // 0.5\ny[i] = z;",
            "expf(z * -1.5f) * (float)RATE + 1e-2f; // 0.5\n",
        ),
        (
            "atomic_contention",
            "if (i >= 1 << 22) { return; }\natomicAdd(y + 1, x[i]);",
            "if (!(i >= 1 << 22)) {\n        part += x[i];\n    }",
        ),
    ],
)
def test_a_kernel_in_cpp_is_mended(pattern, body, expected):
    assert expected in mended(kernel_in_cpp(SERIES[0], body, SERIES[1], "#define RATE 0.9\n"), pattern)[0]


def test_a_sum_of_each_block_gets_one_atomic():
    path = kernel_in_numba(
        "x, total", "if i < x.size:\n    cuda.atomic.add(total, 0, x[i] / 2)", "floats(N), floats(1, dtype='float64')"
    )
    _, _, (after,) = mended(path, "atomic_contention")
    (atomic,) = (each for each in after.accesses if (each.op, each.space) == ("atomic", "global"))
    assert 0 < atomic.updates <= after.grid[0]


@pytest.mark.parametrize(
    "path",
    [
        lambda: kernel_in_numba(
            "x, y", "offset = i // 4096\ncuda.atomic.add(y, offset, x[i])", "floats(N), floats(1024)"
        ),
        lambda: kernel_in_cpp(SERIES[0], "if (x[i] < 0) return; else atomicAdd(&y[i / 4096], x[i]);", SERIES[1]),
    ],
)
def test_a_sum_of_each_row_gets_one_atomic_from_each_warp(path):
    (before,) = judged_program(path := path())
    (after,) = judged_program(edited(path, mistakes_of(before)[0], which=1))
    updates = [sum(each.updates for each in kernel.accesses) for kernel in (before, after)]
    assert updates[0] == 32 * updates[1]


def test_a_declared_double_is_an_edit_of_a_lower_grade():
    path = kernel_in_cpp(
        SERIES[0],
        "double z = x[i];\nfor (int k = 0; k < n; k++) z = exp(-z);\ny[i] = z;".replace("exp(-z)", "1 / (z * z + 1)"),
        SERIES[1],
    )
    with pytest.raises(Refusal):
        mended(path, "accidental_double")
    assert "float z" in mended(path, "accidental_double", which=1)[0]


def test_a_tile_is_padded_and_a_cap_is_lifted():
    tiled = """
        SIDE = 32
        @cuda.jit
        def k(a):
            tile = cuda.shared.array(shape=(SIDE, SIDE), dtype="float32")
            x, y = cuda.threadIdx.x, cuda.threadIdx.y
            tile[x, y] = a[cuda.blockIdx.x, y, x]
            cuda.syncthreads()
            a[cuda.blockIdx.x, y, x] = tile[y, x]
        k[16384, (32, 32)](floats(16384, 32, 32))"""
    assert (
        "PADDED_SIDE = SIDE + 1"
        in mended(
            program(
                NUMBA,
                tiled.replace('"float32"', "float32").replace("SIDE = 32", "from numba import float32; SIDE = 32"),
            ),
            "bank_conflicts",
        )[0]
    )
    sums = """
        s = cuda.local.array(48, float32)
        for j in range(48):
            s[j] = x[i] * float32(j)
        for _ in range(n):
            for j in range(47):
                s[j] = s[j] * s[j + 1]
        x[i] = s[0]"""
    path = kernel_in_numba("x, n", sums, "floats(N), 16", "from numba import float32\n")
    path.write_text(path.read_text().replace("@cuda.jit", "@cuda.jit(max_registers=24, fastmath=True)"))
    assert "@cuda.jit(fastmath=True)" in mended(path, "register_spills")[0]


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("for (int k = 0; k < n; k++) { y[i] += x[k]; if (x[k] > 2.f) return; }", "may return"),
        ("for (int k = 0; k < n; k++) if (i < n << 20) y[i] += x[k];", "within the array"),
        ("for (int k = 0; k < n; k++) { if (i >= n << 20) continue; y[i] += x[k]; }", "within the array"),
        ("for (int k = 0; k < n; k++) { int j = i + k; if (j < n << 20) y[i] += x[k]; }", "within the array"),
        ("for (int k = 0; i < n << 20 && k < n; k++) y[i] += x[k];", "within the array"),
        ("float z = x[i];\nfor (int k = 0; k < n; k++) z = log(z * z + 1e-60);\ny[i] = z;", "cannot hold"),
        ("x[i] = atomicAdd(y, 1.f);", "old value"),
        ("for (int k = 0; k < 2; k++) { if (x[i] > 2.f) return; atomicAdd(y, x[i]); }", "return early"),
        (
            "__shared__ float t[8192];\nt[threadIdx.x * 32] = x[i];\n__syncthreads();\ny[i] = t[threadIdx.x * 32 + 1];",
            "rows",
        ),
    ],
)
def test_an_edit_that_could_change_the_meaning_is_refused(body, why):
    path = kernel_in_cpp(SERIES[0], body, SERIES[1])
    with pytest.raises(Refusal, match=why):
        edited(path, mistakes_of(judged_program(path)[0])[0])


def test_the_variables_that_hold_a_new_shape_are_no_results_to_compare():
    launch = "SIDE = 8\nblock, grid = (SIDE,), (N // SIDE,)\nout = floats(N)\ncopy(grid, block, (a, out, i32(N)))\n"
    path = written(CUPY + COPY + launch)
    (mistake, *_) = mistakes_of(judged_program(path)[0])
    edit = next(iter(patterns()[mistake.pattern].edits_for(mistake)))
    assert edit.apply(Sources(path.parent)).retired == {"SIDE", "block", "grid"}
