"""The mistakes in the benchmark's kernels, from their real PTX and the times that an H200 took."""

import math

import pytest
from msgspec.structs import replace
from support.kernels import case_of, needs_compilers

from gapline.kernels import shapes
from gapline.kernels.bounds import bound_of, bytes_to_move
from gapline.kernels.mistakes import mistakes_in

pytestmark = needs_compilers
offline = pytest.importorskip("offline")

# All of CUDA C++, which is one compile. `benchmarks/kernels.py` has the rest of the others.
CASES = [("cuda", case.name) for case in offline.cases_in("cuda")]
CASES += [("numba", name) for name in ["saxpy", "saxpy_strided_grid", "laplace", "density", "hottest"]]
CASES += [("numba", name) for name in ["pull", "histogram", "transpose", "median", "capped", "block_sums"]]
CASES += [("triton", name) for name in ["add", "scale", "sum", "decay", "column_sums", "centre_blocks", "ramp"]]


def mistakes(kind, name, card=offline.H200):
    return mistakes_in(case_of(kind, name)[2], card, offline.NS[kind, name])


@pytest.mark.parametrize(("kind", "name"), CASES)
def test_the_mistake_is_named_at_its_line_and_a_good_kernel_has_none(kind, name):
    (case, _, kernel), found = case_of(kind, name), mistakes(kind, name)
    assert [each.pattern for each in found] == [case.pattern] * bool(case.pattern)
    if case.pattern not in ("", "block_shape"):
        path, _, number = found[0].locations[0].partition(":")
        assert case.pattern in (offline.HERE / path).read_text().splitlines()[int(number) - 1]
    assert bool(kernel.free_axes) != case.trap
    assert not (case.trap and shapes.usual_shape(kernel))


@pytest.mark.parametrize(
    ("name", "megabytes", "bound"),
    [("copy_32", 256, "starts"), ("grey", 512, "memory"), ("row_sums", 257, "cache"), ("sum", 8, "atomics")],
)
def test_what_a_kernel_must_move_and_what_bounds_it(name, megabytes, bound):
    kernel = case_of("cuda", name)[2]
    assert bytes_to_move(kernel) == pytest.approx(megabytes << 20, rel=0.01)
    assert bound_of(kernel, offline.H200, offline.NS["cuda", name])[0] == bound


@pytest.mark.parametrize("name", ["gather", "sparse_product", "escape_times"])
def test_a_kernel_that_its_data_steers_has_no_bound(name):
    assert bound_of(case_of("cuda", name)[2], offline.H200, offline.NS["cuda", name]) is None


def test_a_long_loop_is_counted_exactly_without_being_run():
    kernel = case_of("cuda", "attract")[2]
    warps = math.prod((*kernel.grid, *kernel.block)) // 32
    assert sum(each.requests for each in kernel.accesses if each.op == "load") == warps * (4096 + 1)


def test_the_amounts_are_those_that_nsight_compute_counted():
    """For the same kernels, ncu gave 16,777,216 sectors loaded and 67,108,864 instructions in float64."""
    assert sum(each.sectors for each in case_of("triton", "scale")[2].accesses if each.op == "load") == 16_777_216
    assert sum(line.float64 for line in case_of("triton", "decay")[2].lines) == 67_108_864


def test_one_double_matters_only_on_a_card_that_is_slow_at_them():
    consumer = offline.H200._replace(float64_per_tick=2)
    kernel = case_of("cuda", "one_double")[2]
    assert not mistakes("cuda", "one_double")
    assert [each.pattern for each in mistakes_in(kernel, consumer, 220e3)] == ["accidental_double"]


@pytest.mark.parametrize(
    ("name", "share", "expected"),
    [
        ("copy_32", 0.9, []),
        ("copy_32", 0.5, ["block_shape"]),
        ("logistic", 0.5, ["accidental_double"]),
        ("logistic", 0.05, ["block_shape", "accidental_double"]),
    ],
)
def test_a_sweep_decides_whether_the_shape_is_a_mistake(name, share, expected):
    kernel, ns = case_of("cuda", name)[2], offline.NS["cuda", name]
    tried = zip((shapes.own_shape(kernel), shapes.usual_shape(kernel)), (ns, share * ns), strict=True)
    sweep = tuple(replace(shape, samples_ns=(time, time + 1, time + 2)) for shape, time in tried)
    assert [each.pattern for each in mistakes_in(replace(kernel, sweep=sweep), offline.H200, ns)] == expected


def test_a_shape_that_does_not_divide_the_grid_needs_a_bounds_check():
    guarded = replace(case_of("cuda", "copy_32")[2], grid=(1001, 1, 1))
    assert shapes.other_blocks(guarded)[0].grid == (126, 1, 1)
    assert not shapes.other_blocks(replace(guarded, guarded_axes=""))
