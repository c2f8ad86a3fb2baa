"""Describes launches of Numba's kernels. It is a part of the probe.

Numba leaves lines out unless asked. So a twin of the kernel is compiled with them, which is never launched or cached.
"""

import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import cache, partial
from types import CellType, FunctionType
from typing import Any

Facts = dict[str, Any]

_COMPILE_OPTIONS = ("fastmath", "opt", "launch_bounds")


def install(dispatcher: Any, watcher: Any) -> None:
    watcher.watch(dispatcher._LaunchConfiguration, "__call__", partial(_look, watcher))


def give_lines(dispatcher: Any, folder: object) -> None:
    kind, make = dispatcher.CUDADispatcher, dispatcher.CUDADispatcher.__init__

    def make_with_lines(self: Any, py_func: Any, targetoptions: Facts, *others: Any, **named: Any) -> None:
        make(self, py_func, targetoptions | {"lineinfo": not targetoptions.get("debug")}, *others, **named)

    kind.__init__, kind.enable_caching = make_with_lines, lambda self: None  # what is cached has none


def _look(watcher: Any, given: tuple[Any, ...], named: Facts, result: None) -> tuple[Hashable, Callable[[], Any]]:
    launch, *values = given
    kinds = [getattr(value, "dtype", None) for value in values]
    key = id(launch.dispatcher), *launch.griddim, *launch.blockdim, *kinds
    return key, partial(_describe, watcher, launch, values)


def _describe(watcher: Any, launch: Any, values: list[Any]) -> Facts | None:
    dispatcher = launch.dispatcher
    code = dispatcher.py_func.__code__
    if not (file := watcher.path_of(code.co_filename)):
        return None
    kernel, *others = dispatcher.overloads.values()
    if others:
        kernel = dispatcher.overloads[tuple(map(dispatcher.typeof_pyval, values))]
    arrays: list[Facts] = []
    named = zip(code.co_varnames, values, strict=False)
    return {
        "kind": "numba",
        "entry": kernel.entry_name,
        "types": {} if others else types_of(code.co_varnames, kernel.signature.args),
        "defined": (file, code.co_firstlineno),
        "grid": [int(length) for length in launch.griddim],
        "block": [int(length) for length in launch.blockdim],
        "shared_bytes": int(launch.sharedmem),
        "cooperative": bool(kernel.cooperative),
        "parameters": [each for name, value in named for each in parameters(watcher, name, value, arrays)],
        "arrays": arrays,
        "code": partial(_code, dispatcher, kernel),
    }


def types_of(names: tuple[str, ...], types: tuple[Any, ...]) -> dict[str, str]:
    named = zip(names, types, strict=False)
    return {name: f"{each.dtype}[]" if hasattr(each, "layout") else str(each) for name, each in named}


def parameters(watcher: Any, name: str, value: Any, arrays: list[Facts]) -> Iterator[int | float]:
    """The kernel's parameters that Numba makes of one argument."""
    numpy = sys.modules["numpy"]
    if isinstance(value, tuple):
        for item in value:
            yield from parameters(watcher, name, item, arrays)
    elif isinstance(value, numpy.ndarray) or hasattr(value, "__cuda_array_interface__"):
        on_host = isinstance(value, numpy.ndarray)
        face = value.__array_interface__ if on_host else value.__cuda_array_interface__
        dtype = numpy.dtype(face["typestr"])
        array = watcher.array(name, face["data"][0] or 0, face["shape"], face.get("strides"), dtype, dtype.itemsize)
        arrays.append(array | {"on_host": on_host})
        size = int(numpy.prod(array["shape"]))
        yield from (0, 0, size, dtype.itemsize, array["address"], *array["shape"], *array["strides"])
    elif numpy.iscomplexobj(value):
        yield from (float(value.real), float(value.imag))
    else:
        yield float(value) if isinstance(value, float | numpy.floating) else int(getattr(value, "value", value))


@cache
def _code(dispatcher: Any, kernel: Any, may_compile: bool) -> Facts:
    library = kernel._codelibrary
    facts = {"ptx": library.get_asm_str(), "cubin": _bytes(library.get_cubin())}
    if may_compile and not (kernel.lineinfo or kernel.debug):
        capability = sys.modules["numba.cuda"].get_current_device().compute_capability
        with suppress(Exception):
            facts["twin_ptx"] = with_lines(dispatcher, kernel.signature.args, tuple(capability))
            if kernel.local_mem_per_thread:
                facts["twin_cubin"] = assemble(facts["twin_ptx"], library._max_registers, tuple(capability))
    return facts | {"register_cap": library._max_registers, "local_bytes": kernel.local_mem_per_thread}


def with_lines(dispatcher: Any, types: tuple[Any, ...], capability: tuple[int, int]) -> str:
    options = {name: value for name in _COMPILE_OPTIONS if (value := dispatcher.targetoptions.get(name)) is not None}
    function = _calling_twins(dispatcher.py_func, {})
    return sys.modules["numba.cuda"].compile_ptx(function, types, lineinfo=True, cc=capability, **options)[0]


def assemble(ptx: str, register_cap: int | None, capability: tuple[int, int]) -> bytes:
    """Only machine code shows where registers are spilled."""
    linker = sys.modules["numba.cuda"].cudadrv.driver._Linker(max_registers=register_cap, lineinfo=True, cc=capability)
    linker.add_ptx(ptx.encode())
    return _bytes(linker.complete())


def _bytes(cubin: Any) -> bytes:
    return bytes(getattr(cubin, "code", cubin))


def _calling_twins(function: Any, twins: dict[int, Any]) -> FunctionType:
    """A copy of the function, whose device functions have lines too."""
    dispatchers = sys.modules["numba.cuda.dispatcher"].CUDADispatcher

    def twin(value: Any) -> Any:
        if not isinstance(value, dispatchers) or not value._can_compile:  # one with a signature converts its arguments
            return value
        if id(value) not in twins:
            twins[id(value)] = value  # for one that calls itself
            twins[id(value)] = dispatchers(
                _calling_twins(value.py_func, twins), value.targetoptions | {"lineinfo": True}
            )
        return twins[id(value)]

    code, names = function.__code__, function.__globals__
    names = names | {name: twin(names[name]) for name in code.co_names if name in names}
    cells = tuple(CellType(twin(cell.cell_contents)) for cell in function.__closure__ or ())
    copy = FunctionType(code, names, function.__name__, function.__defaults__, cells)
    copy.__qualname__, copy.__module__ = function.__qualname__, function.__module__
    return copy
