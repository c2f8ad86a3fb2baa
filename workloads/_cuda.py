"""Compiles the CUDA C++ files beside the workloads with NVRTC. CuPy keeps the results on disk."""

import math
import os
import re
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import cupy as cp

from gapline import Skipped

Launch = Callable[[], Any]
Shape = tuple[int, int]

BLOCKS = [32, 64, 128, 256, 512, 1024]
BLOCKS_2D = [(8, 8), (16, 8), (16, 16), (32, 2), (32, 4), (32, 8), (32, 16), (64, 4), (128, 1), (128, 2)]
ROW_BLOCKS = [64, 128, 256, 512, 1024]


def source(file: str, **constants: object) -> str:
    """The text of a file, after a #define for each constant.

    Each header is pasted in, once: a cache of compiled code would not notice a change to an included file.
    """
    pasted = set()

    def text(name: str) -> str:
        if name in pasted:
            return ""
        pasted.add(name)
        return re.sub(r'#include "(.+)"', lambda line: text(line[1]), (Path(__file__).parent / name).read_text())

    return "".join(f"#define {name} {value}\n" for name, value in constants.items()) + text(file)


@cache
def compile_file(file: str, *instances: str, options: tuple[str, ...] = (), **constants: object) -> cp.RawModule:
    """The module of a file's kernels, with these instances of its templates."""
    code = source(file, **constants)
    return cp.RawModule(code=code, options=("--std=c++17", *options), name_expressions=instances or None)


def instances(templates: Iterable[str], blocks: Iterable[int]) -> list[str]:
    """Names each template for each block size, so that a whole sweep is compiled at once."""
    return [f"{template}<{block}>" for block in blocks for template in templates]


@cache
def row_kernel(file: str, template: str, block: int, columns: int) -> cp.RawKernel:
    """A kernel in which each block takes one row."""
    module = compile_file(file, *instances([template], ROW_BLOCKS), COLUMNS=columns, ALIGNED=aligned(columns))
    return module.get_function(f"{template}<{block}>")


def aligned(*lengths: int) -> int:
    """The value of ALIGNED: 1 if rows of these lengths can be moved four floats at a time."""
    return int(all(length % 4 == 0 for length in lengths))


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def grid_2d(array: Any, tile: Shape) -> Shape:
    """The (x, y) grid that covers a matrix with tiles of (columns, rows)."""
    rows, columns = array.shape
    return ceil_div(columns, tile[0]), ceil_div(rows, tile[1])


def require(holds: bool, need: str) -> None:
    """Skips the variant that is being set up, unless it has what it needs."""
    if not holds:
        raise Skipped(f"it needs {need}")


def require_capability(lowest: float, highest: float = math.inf) -> None:
    own = int(cp.cuda.Device().compute_capability) / 10
    wanted = f"{lowest}" if lowest == highest else f"{lowest} or more"
    require(lowest <= own <= highest, f"a GPU of compute capability {wanted}, and this one has {own}")


def cached_build(name: str, build: Callable[[], bytes], load: Callable[[bytes], Any]) -> Any:
    """Keeps on disk what a compiler would keep only for the life of the process."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gapline" / "kernels"
    with suppress(OSError, ValueError, cp.cuda.driver.CUDADriverError):  # absent or damaged
        return load((folder / name).read_bytes())
    built = build()
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(built)
        Path(file.name).replace(folder / name)
    return load(built)
