"""CuPy."""

from gapline.libraries import Library

COMPILING = r"^cupy/cuda/compiler\.py:"
ASSIGNING_BY_A_MASK = r"scatter_\w+_mask"
# The kernels of cuSPARSE, cuBLAS, cuSOLVER and cuRAND.
CANNOT_CAPTURE = r"cusparse|csrmv|csrmm|coomv|cublas|gemm|gemv|nvjet|getrf|potrf|geqr|curand|gen_sequenced"
DENSE_PRODUCT = r"^(?!.*(?:cusparse|csr|getrf|potrf|geqr|trs[mv])).*(?:[gG]em[mv]|nvjet|splitKreduce|cublasLt)"

LIBRARY = Library(
    "cupy",
    "CuPy",
    kernels=r"(?<![A-Za-z\d])cupyx?(?:_|::)",  # and not `occupy_cells`
    dispatching=r"^cupyx?/",
    compiling=COMPILING,
    reading=r"^cupy/__init__\.py:|^numpy/",
    not_capturable=CANNOT_CAPTURE,
    passes=r"^cupy_(?!arange|copy)\w+__",  # a copy, as of `roll` or `stack`, cannot be fused
    counting_a_mask=r"cupy_(?:scan|bsum|copy__bool_bool)",
    using_a_count=rf"getitem_mask|{ASSIGNING_BY_A_MASK}|cupy_nonzero",
    using_positions=rf"getitem_mask|{ASSIGNING_BY_A_MASK}",
)
