"""`@quick_launch` makes the launches of a Numba kernel take a few microseconds of the host's time.

At every launch Numba works out each argument's type, and converts it. This does so once for each set of types. It is
for numbers and for arrays on the GPU, and leaves any other launch to Numba.
"""

import contextlib
import ctypes
import functools
import struct
import sys
import threading
from typing import Any

import numpy

with contextlib.suppress(ImportError):  # a program may do without them
    from cuda.bindings import driver

NUMBERS: Any = int, float, numpy.number, numpy.bool_


def quick_launch(kernel: Any) -> Any:
    if "cuda.bindings.driver" in sys.modules and hasattr(kernel, "call"):  # which the simulator's have not
        kernel.call = functools.partial(launch, kernel.call, {})
    return kernel


def launch(as_numba_does: Any, prepared: dict[Any, Any], arguments: Any, how: Any, *more: Any) -> None:
    kinds = None
    try:
        kinds, values = described(arguments, how)
        if prepared[kinds].launch(values, how):
            return
    except Exception:  # nothing has been launched
        pass
    as_numba_does(arguments, how, *more)
    if kinds and kinds not in prepared:
        prepared[kinds] = None
        with contextlib.suppress(Exception):
            prepared[kinds] = PreparedLaunch(how.dispatcher, arguments, values)


def described(arguments: Any, how: Any) -> tuple[Any, list[Any]]:
    """All that chooses among the kernel's compiled versions, and the values of its parameters."""
    kinds: list[Any] = [threading.get_ident(), int(driver.cuCtxGetCurrent()[1])]
    values = []
    for each in arguments:
        if isinstance(each, NUMBERS):
            kind, value = type(each), each
        else:
            kind, value = getattr(each, "for_quick_launch", None) or described_array(each, how)
        kinds.append(kind)
        values.append(value)
    return tuple(kinds), values


def described_array(array: Any, how: Any) -> tuple[Any, bytes]:
    if type(array).__name__ == "DeviceNDArray":  # which never moves or changes its shape
        array.for_quick_launch = array._numba_type_.name, packed(array, array.device_ctypes_pointer.value or 0)
        return array.for_quick_launch  # type: ignore[no-any-return]
    cupy = sys.modules["cupy"]
    if type(array) is not cupy.ndarray or int(how.stream.handle) or cupy.cuda.get_current_stream().ptr:
        raise TypeError("Numba must copy it, or put two streams in order")
    kind = array.dtype, array.ndim, array.flags.c_contiguous, array.flags.f_contiguous, 0 in array.strides
    return kind, packed(array, array.data.ptr)


def packed(array: Any, address: int) -> bytes:
    """The parameters that Numba makes of an array."""
    numbers = 0, 0, array.size, array.dtype.itemsize, address, *array.shape, *array.strides
    return struct.pack(f"{len(numbers)}q", *numbers)


class PreparedLaunch:
    """A compiled version of a kernel, and the memory from which CUDA reads its parameters."""

    def __init__(self, kernel: Any, arguments: Any, values: list[Any]) -> None:
        types = next(iter(kernel.overloads)) if kernel.specialized else tuple(map(kernel.typeof_pyval, arguments))
        compiled = kernel.overloads[types]
        if compiled.debug or compiled.cooperative or compiled.extensions or kernel._launch_config_sensitive:
            raise TypeError("Numba does more than launch it")
        layout, offsets = "", list[int]()
        for kind, value in zip(compiled.argument_types, values, strict=True):
            if isinstance(value, bytes) and len(value) == 8 * (5 + 2 * kind.ndim):
                start, layout = struct.calcsize(f"{layout}0q"), f"{layout}0q{len(value)}s"
                offsets += range(start, start + len(value), 8)
            elif not isinstance(value, bytes) and (code := numpy.dtype(str(kind)).char) in "?bBhHiIlLqQfd":
                offsets.append(struct.calcsize(f"{layout}0{code}"))
                layout += code
            else:
                raise TypeError("Numba converts it in another way")
        self.layout, self.memory = struct.Struct(layout), ctypes.create_string_buffer(struct.calcsize(layout))
        self.addresses = (ctypes.c_void_p * len(offsets))(*(ctypes.addressof(self.memory) + at for at in offsets))
        self.function = driver.CUfunction(int(compiled._codelibrary.get_cufunc().handle))

    def launch(self, values: list[Any], how: Any) -> bool:
        if how.pre_launch_callbacks:
            return False
        self.layout.pack_into(self.memory, 0, *values)
        shape, addresses = (*how.griddim, *how.blockdim, how.sharedmem), ctypes.addressof(self.addresses)
        return not driver.cuLaunchKernel(self.function, *shape, how.stream.handle, addresses, 0)[0]
