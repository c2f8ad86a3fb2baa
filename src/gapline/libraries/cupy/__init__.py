"""CuPy."""

from gapline.libraries import Library

COMPILING = r"^cupy/cuda/compiler\.py:"

LIBRARY = Library(
    "cupy",
    "CuPy",
    kernels=r"(?<![A-Za-z\d])cupyx?(?:_|::)",  # and not `occupy_cells`
    dispatching=r"^cupyx?/",
    compiling=COMPILING,
)
