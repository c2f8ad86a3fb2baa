"""`@guarded_fuse()` makes one kernel of a function's element-wise operations, where that leaves its result the same.

`cupy.fuse` takes no sparse matrix, and gives a number that meets only masks or small integers too narrow a type. So a
function is fused only for dense CuPy arrays that are neither. With any other argument it runs as written.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy


def guarded_fuse(may_be_numbers: str = "", may_be_narrow: str = "", in_place: bool = False) -> Callable[[Any], Any]:
    """The strings name parameters that need not be such arrays. A function `in_place` returns its first argument."""

    def can_be_fused(name: str, value: Any) -> bool:
        if type(value) is getattr(sys.modules.get("cupy"), "ndarray", None):
            is_narrow = value.dtype.kind in "biu" and value.dtype.itemsize < 4
            return not is_narrow or name in may_be_narrow.split()
        is_a_number = type(value) in (int, float, complex) or isinstance(value, numpy.number)
        return is_a_number and name in may_be_numbers.split()

    def decorate(function: Any) -> Any:
        versions: dict[Any, Any] = {}

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            types = tuple([(type(each), getattr(each, "dtype", None)) for each in arguments])
            if types not in versions:
                fits = all(map(can_be_fused, inspect.signature(function).parameters, arguments))
                versions[types] = fused(function, in_place) if fits and "cupy" in sys.modules else function
            return versions[types](*arguments)

        return call

    return decorate


def fused(function: Any, in_place: bool) -> Any:
    @functools.wraps(function)
    def without_a_result(*arguments: Any) -> None:  # which a kernel would write to a new array
        function(*arguments)

    def with_the_first_as_result(*arguments: Any) -> Any:
        kernel(*arguments)
        return arguments[0]

    kernel = sys.modules["cupy"].fuse()(without_a_result if in_place else function)
    return with_the_first_as_result if in_place else kernel
