"""The Numba and Triton kernels, run on the CPU against NumPy."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec

import pytest
from support import simulator
from support.workloads import STENCILS

pytestmark = pytest.mark.skipif(not (find_spec("cupy") and find_spec("numba_cuda")), reason="needs a CUDA extra")


@pytest.fixture(scope="module")
def simulated():
    """Checks variants in a process of their own, as both simulators are chosen at import."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=simulator.choose) as pool:
        yield lambda *arguments: pool.submit(simulator.check, *arguments).result(timeout=300)


@pytest.mark.parametrize(
    ("name", "sizes", "block", "variants"),
    [
        ("vec_add", {"n": 101}, 32, ["numba_plain"]),
        ("elementwise", {"n": 301}, 32, ["numba_plain", "numba_unrolled"]),
        ("matmul", {"m": 5, "n": 7, "k": 9}, (4, 4), ["numba_plain", "numba_tiled"]),
        ("reduction", {"n": 2101}, 64, ["numba_atomics", "numba_shuffles", "numba_tree"]),
        *[(name, {"rows": 9, "columns": 11}, (8, 4), ["numba_plain"]) for name in STENCILS],
    ],
)
def test_numba_kernels_match_numpy(simulated, name, sizes, block, variants):
    assert simulated("numba", name, sizes, block) == variants


@pytest.mark.parametrize(
    ("name", "sizes", "variants"),
    [
        ("softmax", {"rows": 3, "columns": 37}, "triton_rows"),
        ("layernorm", {"rows": 3, "columns": 37}, "triton_rows"),
        ("attention", {"batch": 2, "heads": 2, "length": 150, "depth": 24}, "triton_descriptors triton_tiled"),
        ("attention", {"batch": 1, "heads": 1, "length": 256, "depth": 16}, "triton_descriptors triton_tiled"),
    ],
)
def test_triton_kernels_match_numpy(simulated, name, sizes, variants):
    if not (find_spec("torch") and find_spec("triton")):
        pytest.skip("torch and triton are not installed")
    assert simulated("triton", name, sizes, 128) == variants.split()
