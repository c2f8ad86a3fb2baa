"""Describes launches of CuPy's RawKernel, RawModule and ElementwiseKernel. It is a part of the probe.

CuPy keeps no PTX. So this notes the source and options of each module, and gapline compiles them again with lines.
"""

import re
import struct
import sys
from collections.abc import Callable, Hashable
from functools import partial, wraps
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

Facts = dict[str, Any]
Looked = tuple[Hashable, Callable[[], Facts | None]]

_OWN_NAMES = ("cupy_", "cupyx_")
_LOCAL_BYTES = 3  # an attribute of a function
_ELEMENTWISE_BLOCK = 128  # CuPy's default

_sources: dict[int, tuple[str, tuple[str, ...]]] = {}  # by the id of a compiled module


def install(cupy: Any, watcher: Any) -> None:
    compiler = cupy.cuda.compiler
    compile_module = compiler._compile_module_with_cache

    @wraps(compile_module)
    def compile_and_note(source: str, options: tuple[str, ...] = (), *others: Any, **named: Any) -> Any:
        module = compile_module(source, options, *others, **named)
        _sources[id(module)] = source, options
        return module

    compiler._compile_module_with_cache = compile_and_note
    watcher.watch(cupy.RawKernel, "__call__", partial(_look_at_raw, watcher))
    watcher.watch(cupy.ElementwiseKernel, "__call__", partial(_look_at_elementwise, watcher))


def give_lines(cupy: Any, folder: Path) -> None:
    """CuPy's own copy of the source is gone before Nsight Compute looks for it."""
    compile_module = cupy.cuda.compiler._compile_module_with_cache

    def compile_with_lines(source: str, options: tuple[str, ...] = (), *others: Any, **named: Any) -> Any:
        if not re.search(rf"__global__ void (?:{'|'.join(_OWN_NAMES)})", source):
            path = Path(mkdtemp(dir=folder), "gapline-source.cu")
            path.write_text(source)
            source, options = f'#line 1 "{path}"\n{source}', (*options, "-lineinfo")
        return compile_module(source, options, *others, **named)

    cupy.cuda.compiler._compile_module_with_cache = compile_with_lines


def _look_at_raw(watcher: Any, given: tuple[Any, ...], named: Facts, result: None) -> Looked:
    call = dict(zip(("kernel", "grid", "block", "args"), given, strict=False)) | named
    kernel = call["kernel"]

    def describe() -> Facts | None:
        if kernel.name.startswith(_OWN_NAMES):
            return None
        arrays: list[Facts] = []
        return {
            "kind": "cuda",
            "entry": kernel.name,
            "grid": _three(call["grid"]),
            "block": _three(call["block"]),
            "shared_bytes": int(call.get("shared_mem") or 0),
            "cooperative": bool(kernel.enable_cooperative_groups),
            "parameters": [_raw_parameter(watcher, value, arrays) for value in call["args"]],
            "arrays": arrays,
            "code": partial(_code, kernel.kernel, kernel.name, kernel.file_path),
        }

    return (kernel.name, kernel.code, kernel.options, *call["grid"], None, *call["block"]), describe


def _three(lengths: tuple[int, ...]) -> list[int]:
    return [max(int(length), 1) for length in (*lengths, 1, 1)[:3]]


def _array(watcher: Any, name: str, array: Any) -> Facts:
    return watcher.array(name, array.data.ptr, array.shape, array.strides, array.dtype, array.itemsize)


def _raw_parameter(watcher: Any, value: Any, arrays: list[Facts]) -> str:
    """Its bytes, in hexadecimal. CuPy passes Python's numbers in 64 bits, whatever the kernel declares."""
    cupy, numpy = sys.modules["cupy"], sys.modules["numpy"]
    if isinstance(value, cupy.ndarray):
        arrays.append(_array(watcher, "", value))
        value = value.data
    if value is None or hasattr(value, "ptr"):  # memory, or a texture
        return struct.pack("<Q", getattr(value, "ptr", 0)).hex()
    return numpy.asarray(value).tobytes().hex()


def _look_at_elementwise(watcher: Any, given: tuple[Any, ...], named: Facts, result: Any) -> Looked:
    kernel, *values = given
    if kernel.name.startswith(_OWN_NAMES):
        return kernel.name, lambda: None
    if len(values) == kernel.nin:
        values += result if isinstance(result, tuple) else [result]
    size, block = named.get("size", -1), named.get("block_size", _ELEMENTWISE_BLOCK)
    kinds = [(getattr(value, "shape", ()), getattr(value, "dtype", None)) for value in values]
    return (kernel.name, kernel.operation, size, block, *kinds), partial(
        _describe_elementwise, watcher, kernel, values, size, block
    )


def _describe_elementwise(watcher: Any, kernel: Any, values: list[Any], size: int, block: int) -> Facts | None:
    """Lays the arguments out as CuPy's CArray and CIndexer have them."""
    cupy, numpy = sys.modules["cupy"], sys.modules["numpy"]
    arrays = {at: value for at, value in enumerate(values) if isinstance(value, cupy.ndarray)}
    indexed = [at for at in arrays if not kernel.params[at].raw]
    shape = numpy.broadcast_shapes(*(arrays[at].shape for at in indexed)) if size < 0 else (size,)
    layouts = {at: (array.shape, array.strides) for at, array in arrays.items()}
    strides = [cupy.broadcast_to(arrays[at], shape).strides for at in indexed]
    for merged_shape, merged_strides in (_merge_axes(shape, strides), (shape, strides)):
        layouts |= {at: (merged_shape, own) for at, own in zip(indexed, merged_strides, strict=True)}
        if found := _compiled_for(kernel, arrays, layouts):
            break
    else:
        return None
    kinds, function = found
    parameters = [
        _pack(value.data.ptr, int(numpy.prod(layouts[at][0])), *layouts[at][0], *layouts[at][1])
        if at in arrays
        else numpy.asarray(value, kinds[at].dtype).tobytes().hex()
        for at, value in enumerate(values)
    ]
    count = int(numpy.prod(shape))
    return {
        "kind": "elementwise",
        "entry": kernel.name,
        "grid": [-(-count // block), 1, 1],
        "block": [min(block, count), 1, 1],
        "parameters": [*parameters, _pack(count, *merged_shape, *[0] * len(merged_shape))],
        "arrays": [_array(watcher, kernel.params[at].name, array) for at, array in arrays.items()],
        "code": partial(_code, function, kernel.name, None),
    }


def _pack(*numbers: int) -> str:
    return struct.pack(f"<{len(numbers)}q", *numbers).hex()


def _merge_axes(shape: Any, strides: list[Any]) -> tuple[list[int], list[list[int]]]:
    """Joins neighbouring axes where every array allows it."""
    lengths: list[int] = []
    axes: list[int] = []  # the innermost of each run that was joined
    for axis, length in enumerate(shape):
        if length == 1:
            continue
        if axes and all(own[axis] * length == own[axes[-1]] for own in strides):
            lengths[-1], axes[-1] = lengths[-1] * length, axis
        else:
            lengths.append(length)
            axes.append(axis)
    return lengths, [[own[axis] for axis in axes] for own in strides]


def _compiled_for(kernel: Any, arrays: dict[int, Any], layouts: dict[int, Any]) -> tuple[Any, Any] | None:
    def fits(kind: Any, array: Any, shape: Any, strides: Any) -> bool:
        dense, stride = True, array.itemsize
        for length, own in zip(reversed(shape), reversed(strides), strict=True):
            dense, stride = dense and (length == 1 or own == stride), stride * length
        return bool(kind.dtype == array.dtype and kind.ndim == len(shape) and kind.c_contiguous == dense)

    for (_, kinds, _), function in reversed(kernel._elementwise_kernel_memo.items()):
        if all(fits(kinds[at], array, *layouts[at]) for at, array in arrays.items()):
            return kinds, function
    return None


def _code(function: Any, entry: str, file: str | None, may_compile: bool) -> Facts:
    module, cuda = function.module, sys.modules["cupy"].cuda
    if file:
        content = Path(file).read_bytes()
        return {"cubin": content} if b"\0" in content.rstrip(b"\0") else {"ptx": content.decode()}
    source, options = _sources[id(module)]
    cuda.compiler._get_nvrtc_version()  # which loads NVRTC
    loaded = (line.partition("/")[2] for line in Path("/proc/self/maps").read_text().splitlines())
    return {
        "local_bytes": cuda.driver.funcGetAttribute(_LOCAL_BYTES, function.ptr),
        "source": source,
        "options": [*options, "-ftz=true", "--device-as-default-execution-space"],  # as CuPy adds them
        "instances": [name for name, mangled in (module.mapping or {}).items() if mangled == entry],
        "nvrtc": "/" + next(path for path in loaded if Path(path).name.startswith("libnvrtc.so")),
    }
