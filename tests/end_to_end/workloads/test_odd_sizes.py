"""Every variant on a real GPU, at sizes that leave partial vectors, warps, tiles and blocks."""

import numpy as np
import pytest
from support.workloads import STENCILS, cases_of, load, verify

from gapline import Skipped
from gapline.harness import faults
from gapline.harness.check import poison

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:.*Grid size")]

GUARD = 4096
VECTORS = [{"n": n} for n in (1, 3, 4, 1001, 32_772, 1_200_007)]
IMAGES = [{"rows": r, "columns": c} for r, c in ((1, 1), (2, 4), (67, 3), (131, 1031), (301, 1540))]
# These kernels are compiled for each length of row, so there are few.
ROWS = [{"rows": 5, "columns": 1031}, {"rows": 3, "columns": 260}]
SIZES = {
    **dict.fromkeys(["vec_add", "elementwise", "reduction", "scan", "cuda_graph"], VECTORS),
    **dict.fromkeys([*STENCILS, "texture"], IMAGES),
    **dict.fromkeys(["normalize", "softmax", "layernorm", "custom_op"], ROWS),
    "constants": [{"n": 1001}, {"n": 4100, "terms": 1}],
    "matmul": [{"m": m, "n": n, "k": k} for m, n, k in ((1, 1, 1), (129, 261, 35), (257, 132, 4), (5, 516, 100))],
    "matmul_half": [{"m": m, "n": n, "k": k} for m, n, k in ((1, 8, 8), (129, 264, 40), (2500, 4104, 328))],
    "attention": [{"batch": 1, "heads": 3, "length": length, "depth": d} for length, d in ((201, 40), (320, 128))],
}
NEEDS = {"softmax": "triton", "layernorm": "triton", "attention": "triton", "custom_op": "torch"}


def worth_compiling(variant):
    """CuPy's and PyTorch's own calls are not under test, and would take most of the time."""
    return variant.role in ("plain", "tuned") or variant.name.startswith("cccl")


def is_chosen(name, case):
    """Where each block shape is a compile of its own, one or two stand for the rest."""
    compiled_apart = name == "matmul" or case.variant.name.startswith("triton")
    return not compiled_apart or case.axes["block"] in (128, (12, 12), (16, 16), (16, 8))


def fence(problem):
    """Puts each array between margins of NaN, where a stray read spoils the result and a stray write shows."""
    import cupy as cp

    fences = []
    for name, array in problem.inputs.items():
        whole = cp.full(array.size + 2 * GUARD, np.nan, array.dtype)
        problem._uploaded[name] = whole[GUARD:-GUARD].reshape(array.shape)
        problem._uploaded[name].set(array)
        fences += [whole[:GUARD], whole[-GUARD:]]
    return fences


@pytest.mark.parametrize(
    ("name", "sizes"),
    [(name, sizes) for name, all_sizes in SIZES.items() for sizes in all_sizes],
    ids=lambda value: value if isinstance(value, str) else "x".join(map(str, value.values())),
)
def test_kernels_are_right_and_stay_inside_their_arrays(name, sizes):
    if name in NEEDS:
        pytest.importorskip(NEEDS[name])
    cases = [case for case in cases_of(name, sizes, worth_compiling) if is_chosen(name, case)]
    fences, checked = fence(cases[0].problem), set()
    for case in cases:
        case.bind()
        try:
            case.first_call()
        except Exception as error:
            if faults.skip_for(error):
                checked.add(case.variant)
            elif not faults.refused_launch(error, case.axes):
                raise
            continue
        poison(case)
        verify(name, case, case.run())
        assert all(np.isnan(part.get()).all() for part in fences), f"{case.label} wrote outside its arrays"
        checked.add(case.variant)
    assert checked == {case.variant for case in cases}


@pytest.mark.parametrize("steepest", [8, 400])
@pytest.mark.parametrize("axes", [{"cluster": 1}, {"cluster": 2}, {"block": 128}], ids=str)
def test_attention_follows_scores_that_keep_rising(axes, steepest):
    """Random scores seldom move a row's base. There are also more tiles than blocks here, and an odd number a head."""
    pytest.importorskip("triton")
    sizes = {"batch": 1, "heads": 70, "length": 640}
    cases = cases_of("attention", sizes, lambda variant: variant.name in ("mma_tiled", "wgmma_overlapped"))
    (case,) = (case for case in cases if case.axes == axes)
    case.problem.inputs["k"][:, ::2] *= np.linspace(0.5, steepest, 640, dtype=np.float16)[:, None]
    case.bind()
    try:
        case.first_call()
    except Skipped as reason:
        pytest.skip(str(reason))
    assert verify("attention", case, None) < 2e-3


def test_single_pass_scan_forgets_its_last_call():
    import cupy as cp

    x, out = cp.ones(1_200_007, cp.float32), cp.empty(1_200_007, cp.float32)
    launch = load("scan").single_pass(x, out, x.size, 64)
    for value in (1, -2, 3):
        x.fill(value)
        launch()
        np.testing.assert_array_equal(out.get(), value * np.arange(1, x.size + 1))


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    load("custom_op")
    return module


def test_operator_takes_views_on_a_side_stream(torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        memory = torch.randn(1 + 260 * 260, device="cuda", requires_grad=True)
        for x in (memory[1:].view(260, 260), memory[:-1].view(260, 260).T):
            ours, theirs = torch.ops.gapline.softmax(x, 128), torch.softmax(x, dim=1)
            upstream = torch.randn(260, device="cuda").expand(260, 260)
            torch.testing.assert_close(ours, theirs)
            torch.testing.assert_close(*(torch.autograd.grad(y, memory, upstream) for y in (ours, theirs)))


def test_operator_takes_no_rows(torch):
    assert torch.ops.gapline.softmax(torch.empty(0, 260, device="cuda"), 128).shape == (0, 260)
