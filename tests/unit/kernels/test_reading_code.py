"""From compiled code to the user's lines, names and amounts."""

import msgspec
import pytest
from msgspec.structs import replace
from support.kernels import case_of, judged_program, mistakes_of, needs_compilers, written

from gapline.edits.sources import Sources
from gapline.kernels import nvrtc
from gapline.kernels.launch import NotedLaunch, binary_of, compile_ahead, noted_in
from gapline.kernels.locate import Locator
from gapline.kernels.names import identity
from gapline.kernels.nvrtc import SOURCE_NAME
from gapline.kernels.ptx.code import CompiledLine

KERNEL = "void k(float* a) {\n  int i = threadIdx.x + 32;\n  a[i] = a[i] * 2.f;\n}"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.py": f'\n\ncode = """\n{KERNEL}"""'}, "a.py:6"),
        (
            {"a.py": "code = f'''" + KERNEL.replace("{", "{{").replace("}", "}}").replace("2.f", "{factor}") + "'''"},
            "a.py:3",
        ),
        ({"a.py": "code = (\n" + "\n".join(repr(line + "\n") for line in KERNEL.splitlines()) + ")"}, "a.py:4"),
        ({"a.py": "", "src/k.cu": "\ufeff// A kernel\r\n" + KERNEL.replace("\n", "\r\n")}, "src/k.cu:4"),
        ({"a.py": f'old = """{KERNEL.replace("+ 32", "+ 16")}"""\nnew = """{KERNEL}"""'}, "a.py:7"),
        ({"a.py": "", "other.cu": "void another(double* b, int n) { b[n] = 0; }\n" * 9 + "a[i] = a[i] * 2.f;"}, ""),
    ],
    ids=["a string", "a template", "pieces", "a file", "beside a like one", "generated"],
)
def test_a_line_of_cuda_is_found_where_the_user_wrote_it(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
    shape = {"grid": (1, 1, 1), "block": (1, 1, 1), "parameters": [], "arrays": []}
    launch = NotedLaunch(
        kind="cuda", entry="k", source=f"#include <cupy/carray.cuh>\n{KERNEL}", files=["a.py"], **shape
    )
    assert (
        Locator(Sources(tmp_path), launch).location([CompiledLine("/usr/x.h", 9), CompiledLine(SOURCE_NAME, 4)])
        == expected
    )


@pytest.mark.parametrize(
    ("compiled", "expected"), [("/older/checkout/math.py", "math.py:7"), ("/lib/site-packages/triton/math.py", "")]
)
def test_cached_code_that_names_another_checkout_keeps_its_lines(tmp_path, compiled, expected):
    shape = {"grid": (1, 1, 1), "block": (1, 1, 1), "parameters": [], "arrays": []}
    launch = NotedLaunch(kind="triton", entry="k", defined=("math.py", 3), **shape)
    assert Locator(Sources(tmp_path), launch).location([CompiledLine(compiled, 7)]) == expected


@pytest.mark.parametrize(
    ("mangled", "by_nsys", "another"),
    [
        ("_Z4waveILi0EEvPKfPfi", "void wave<(int)0>(const float *, float *, int)", "void wave<(int)1>(const float *)"),
        (
            "_Z1kIfLb1ELm8EEvPT_",
            "void k<float, (bool)1, (unsigned long)8>(T1 *)",
            "void k<double, (bool)1, (unsigned long)8>(T1 *)",
        ),
        ("_Z1kPKfi", "k(const float *, int)", "k(const double *, int)"),
        (
            "_ZN1m1fB2v1B2cwE5ArrayIfLi1E1C7mutable7alignedE",
            "m::f[abi:v1,cw](Array<float, (int)1, C, mutable, aligned>)",
            "m::f[abi:v2,cw](Array<float, (int)1, C, mutable, aligned>)",
        ),
    ],
)
def test_two_tools_spellings_of_a_kernel_are_one(mangled, by_nsys, another):
    assert identity(mangled) == identity(by_nsys) != identity(another)


def in_cpp(body, before=""):
    head = 'extern "C" __global__ void k(float* a, float* b, int n) {\nint i = blockIdx.x * blockDim.x + threadIdx.x;'
    source = f"{before}\n{head}\n{body}\n}}"
    launch = "k((4096,), (256,), (floats(1 << 26), floats(1 << 26), i32(1000)))"
    (kernel,) = judged_program(
        written(f'import cupy\nfrom cases import *\nk = cupy.RawKernel("""{source}""", "k")\n{launch}')
    )
    return kernel


@needs_compilers
@pytest.mark.parametrize(
    ("body", "loads"),
    [
        ("float s = 0; for (int k = n; k > 0; k -= 3) s += a[k]; b[i] = s;", 334),
        ("float s = 0; for (int j = 0; j < n; j++) for (int k = 0; k < n; k++) s += a[j * n + k]; b[i] = s;", 10**6),
        ("float s = 0; for (int k = 0; k < n; k++) if (k >= 400) s += a[k]; b[i] = s;", 600),
        ("float s = 0; for (int k = 0; k < n + threadIdx.x % 32; k++) s += a[k]; b[i] = s;", 1031),
        ("float s = 0; for (int k = 1; k < n; k *= 2) s += a[k]; b[i] = s;", 10),
        ("b[i] = far(a, n);", 1000),
    ],
)
def test_a_warps_loads_are_counted_through_loops_and_calls(body, loads):
    far = "__device__ __noinline__ float far(float* a, int n) { float s = 0; while (n--) s += a[n]; return s; }"
    kernel = in_cpp(body, far)
    assert sum(each.requests for each in kernel.accesses if each.op == "load") / 32768 == pytest.approx(loads, rel=0.03)


@needs_compilers
def test_a_loop_that_never_ends_on_made_up_data_is_cut_and_called_a_guess():
    assert in_cpp("int k = i; while (a[k] < 2.f) k++; b[i] = k;").guessed


@needs_compilers
@pytest.mark.parametrize(
    "body",
    [
        "b[i] = sinf(a[i]) + powf(a[i], a[0]) + lgammaf(a[i]) + tanf(a[i]);",  # whose rare paths use float64 and arrays
        "for (int k = 0; k < n; k++) { a[i + 1] = a[i] + a[i + 2]; __syncthreads(); }",
        "__shared__ float t[1024]; for (int k = 0; k < 4; k++) t[4 * threadIdx.x + k] = a[i] * k;\n"
        "__syncthreads(); b[i] = t[(threadIdx.x + n) % 1024];",  # which the assembler makes one vector of
    ],
)
def test_code_that_only_looks_like_a_mistake_is_none(body):
    assert not mistakes_of(in_cpp(body))


@needs_compilers
def test_the_longest_kernels_are_compiled_ahead_and_only_once(tmp_path, monkeypatch):
    import offline

    _, launch, _ = case_of("cuda", next(iter(offline.cases_in("cuda"))).name)
    for name, ns in {"long": 1000, "short": 10}.items():
        noted = replace(launch, source=f"{launch.source}// {name}", inspected_ns=ns)
        (tmp_path / f"{name}.json").write_bytes(msgspec.json.encode(noted))
    compiled, real = [], nvrtc._compile
    monkeypatch.setattr(nvrtc, "_compile", lambda *given: compiled.append(given[1][-4:]) or real(*given))
    compile_ahead(tmp_path, "sm_90")
    begun = nvrtc.compiling.cache_info().currsize
    assert binary_of(next(noted_in(tmp_path)), "sm_90").cubin
    assert compiled == ["long"] and nvrtc.compiling.cache_info().currsize == begun
