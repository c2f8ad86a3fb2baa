"""CUDA C++, launched through a RawModule."""

from pathlib import Path

from cases import Case, M, floats, i32, ints, over

SOURCE = Path(__file__).with_name("kernels.cu").read_text()
N, SIDE = 32 * M, 4096
_two = [floats(N), floats(N)]
_squares = [floats(SIDE, SIDE), floats(SIDE, SIDE), floats(SIDE, SIDE), i32(SIDE)]
_product = [floats(1024, 1024), floats(1024, 1024), floats(1024, 1024), i32(1024)]
_filter = [floats(8 * M + 64), floats(64), floats(8 * M), i32(64)]
_small = [floats(4 * M), floats(4 * M)]
_doubles = [floats(SIDE, SIDE, dtype="float64"), floats(SIDE, SIDE, dtype="float64"), i32(SIDE)]
_total = [floats(2 * M), floats(1), i32(2 * M)]


def _scatter(targets):
    return [floats(8 * M), ints(8 * M, below=targets), floats(targets)]


CASES = [
    Case("copy_32", "copy", *over(32, N), [*_two, i32(N)], "block_shape"),
    Case("copy_32_mended", "copy", *over(256, N), [*_two, i32(N)]),
    Case("copy_8", "copy", *over(8, N), [*_two, i32(N)], "block_shape"),
    Case("copy_64", "copy", *over(64, N), [*_two, i32(N)], "block_shape"),
    Case("copy_1024", "copy", *over(1024, N), [*_two, i32(N)]),
    Case("copy_strided_grid", "copy_strided_grid", (2112,), (256,), [*_two, i32(N)]),
    Case("copy_in_chunks", "copy_in_chunks", *over(256, N // 64), [*_two, i32(64)], "uncoalesced_access"),
    Case("add", "add_by_columns", *over((32, 8), SIDE, SIDE), _squares, "uncoalesced_access"),
    Case("add_mended", "add_by_rows", *over((32, 8), SIDE, SIDE), _squares),
    Case("add_16x16", "add_by_columns", *over((16, 16), SIDE, SIDE), _squares, "uncoalesced_access"),
    Case("add_16x16_mended", "add_by_rows", *over((16, 16), SIDE, SIDE), _squares),
    Case("add_1x256", "add_by_rows", *over((1, 256), SIDE, SIDE), _squares, "block_shape"),
    Case("add_2x128", "add_by_rows", *over((2, 128), SIDE, SIDE), _squares, "block_shape"),
    Case("add_4x4", "add_by_rows", *over((4, 4), SIDE, SIDE), _squares, "block_shape"),
    Case(
        "row_sums",
        "row_sums",
        *over(256, M // 4),
        [floats(M // 4, 256), floats(M // 4), i32(256)],
        "uncoalesced_access",
    ),
    Case(
        "row_sums_mended",
        "column_sums",
        *over(256, M // 4),
        [floats(256, M // 4), floats(M // 4), i32(256), i32(M // 4)],
    ),
    Case(
        "one_field", "one_field", *over(256, 8 * M), [floats(8 * M, 16), floats(8 * M), i32(16)], "uncoalesced_access"
    ),
    Case("one_field_mended", "one_field", *over(256, 8 * M), [floats(8 * M, 1), floats(8 * M), i32(1)]),
    Case("grey", "grey", *over(256, N), [floats(N, 3), floats(N)]),
    Case("gather", "gather", *over(256, 8 * M), [floats(N), ints(8 * M, below=N), floats(8 * M)]),
    Case(
        "sparse_product",
        "sparse_product",
        *over(256, M),
        [ints(M + 1, below=16, rising=True), ints(16 * M, below=M), floats(16 * M), floats(M), floats(M)],
    ),
    Case("transpose_directly", "transpose_directly", *over((32, 8), SIDE, SIDE), _squares[1:], "uncoalesced_access"),
    Case("transpose", "transpose<float, 32, 0>", (128, 128), (32, 8), _squares[1:], "bank_conflicts", trap=True),
    Case("transpose_mended", "transpose<float, 32, 1>", (128, 128), (32, 8), _squares[1:], trap=True),
    Case("transpose_64", "transpose<float, 64, 0>", (64, 64), (64, 4), _squares[1:], "bank_conflicts", trap=True),
    Case("transpose_64_mended", "transpose<float, 64, 1>", (64, 64), (64, 4), _squares[1:], trap=True),
    Case("transpose_doubles", "transpose<double, 32, 0>", (128, 128), (32, 8), _doubles, "bank_conflicts", trap=True),
    Case("transpose_doubles_mended", "transpose<double, 32, 1>", (128, 128), (32, 8), _doubles, trap=True),
    Case("product_in_memory", "product_in_memory", *over((32, 8), 1024, 1024), _product, "accumulates_in_memory"),
    Case("product_in_memory_mended", "product", *over((32, 8), 1024, 1024), _product),
    Case("product_transposed", "product_transposed<0>", (32, 32), (32, 32), _product, "bank_conflicts", trap=True),
    Case("product_transposed_mended", "product_transposed<1>", (32, 32), (32, 32), _product, trap=True),
    Case("filter", "filter_in_memory", *over(256, 8 * M), _filter, "accumulates_in_memory"),
    Case("filter_mended", "filter_restricted", *over(256, 8 * M), _filter),
    Case("decay", "decay", *over(256, 4 * M), _small, "accidental_double"),
    Case("decay_mended", "decay_float", *over(256, 4 * M), _small),
    Case("decay_double", "decay_double", *over(256, 4 * M), [floats(4 * M, dtype="float64")] * 2),
    Case("logistic", "logistic", *over(256, 4 * M), [*_small, i32(200)], "accidental_double"),
    Case("logistic_mended", "logistic_float", *over(256, 4 * M), [*_small, i32(200)]),
    Case("one_double", "one_double", *over(256, N), _two),
    Case("sum", "sum_atomically", *over(256, 2 * M), _total, "atomic_contention"),
    Case("sum_mended", "sum_by_warps", (264,), (256,), _total, trap=True),
    Case("sum_by_blocks", "sum_by_blocks", (1056,), (256,), [floats(N), floats(1), i32(N)], trap=True),
    Case("count_bright", "count_bright", *over(256, N), [floats(N), ints(1)], "atomic_contention"),
    Case("largest", "largest", *over(256, N), [ints(N, below=1 << 30), ints(1)], "atomic_contention"),
    Case("histogram", "histogram", *over(256, 8 * M), [ints(8 * M, below=256), ints(256)], "atomic_contention"),
    Case(
        "histogram_mended",
        "histogram_shared",
        (528,),
        (256,),
        [ints(8 * M, below=256), ints(256), i32(8 * M)],
        trap=True,
    ),
    Case("histogram_of_16", "histogram", *over(256, 8 * M), [ints(8 * M, below=16), ints(16)], "atomic_contention"),
    Case("scatter_to_64", "scatter_add", *over(256, 8 * M), _scatter(64), "atomic_contention"),
    Case("scatter_to_1024", "scatter_add", *over(256, 8 * M), _scatter(1024), "atomic_contention"),
    Case("scatter_to_65536", "scatter_add", *over(256, 8 * M), _scatter(65536)),
    Case("scatter_widely", "scatter_add", *over(256, 8 * M), _scatter(4 * M)),
    Case("row_totals", "row_totals", *over(256, 8 * M), [floats(8 * M), floats(2048), i32(4096)], "atomic_contention"),
    Case(
        "column_totals", "column_totals", *over(256, 8 * M), [floats(8 * M), floats(32), i32(32)], "atomic_contention"
    ),
    Case("wide_column_totals", "column_totals", *over(256, 8 * M), [floats(8 * M), floats(M), i32(M)]),
    Case("private_array", "smooth_privately<false>", *over(256, M), [*_small, i32(16)], "register_spills"),
    Case("private_array_mended", "smooth_privately<true>", *over(256, M), [*_small, i32(16)]),
    Case("launch_bounds", "many_sums<256, 8>", *over(256, M), [*_small, i32(16)], "register_spills"),
    Case("launch_bounds_mended", "many_sums<256, 1>", *over(256, M), [*_small, i32(16)]),
    Case("escape_times", "escape_times", *over((16, 16), SIDE, SIDE), [ints(SIDE, SIDE), i32(SIDE), i32(200)]),
    Case("attract", "attract", *over(256, 65536), [floats(65536, 4), floats(65536, 4), i32(4096)]),
    Case("block_totals", "block_totals", *over(32, 4 * M), _small, trap=True),
    Case("reverse_in_blocks", "reverse_in_blocks", *over(32, N), _two, trap=True),
    Case("fixed_width", "fixed_width", *over(32, N), _two, trap=True),
    Case("neighbours_in_shared", "neighbours_in_shared", *over(32, N), _two, trap=True),
    Case("first_of_block_marks", "first_of_block_marks", *over(32, N), _two, trap=True),
]
INSTANCES = sorted({case.kernel for case in CASES if "<" in case.kernel})


def launcher():
    import cupy as cp

    module = cp.RawModule(code=SOURCE, options=("--std=c++17",), name_expressions=INSTANCES)

    def bind(case, values):
        kernel = module.get_function(case.kernel)
        return lambda: kernel(case.grid, case.block, tuple(values))

    return bind
