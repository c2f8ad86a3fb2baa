"""Notes a case's launch as the probe would, with the real compilers and no GPU."""

import csv
import importlib
import runpy
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import msgspec
import numpy as np
from cases import Array, Case

from gapline.capture.probe.kernels import Watcher, load_hook
from gapline.edits.sources import Sources
from gapline.kernels.bounds import Card
from gapline.kernels.judge import judge
from gapline.kernels.launch import NotedLaunch, binary_of
from gapline.store.kernels import Kernel

HERE = Path(__file__).resolve().parent
CAPABILITY = (9, 0)
H200 = Card(132, 1.98, 4330, 128, 132 * 2048, 60 << 20)
with (HERE / "times-h200.csv").open() as _file:
    NS = {(row["language"], row["case"]): 1e3 * float(row["us"]) for row in csv.DictReader(_file)}
_TRITON_TYPES = {"float32": "*fp32", "float16": "*fp16", "float64": "*fp64", "int32": "*i32"}


def _three(lengths):
    return (*lengths, 1, 1)[:3]


def _described(value, number):
    dtype = np.dtype(value.dtype)
    lengths = value.shape if value.order == "F" else value.shape[::-1]
    strides = (dtype.itemsize * np.cumprod((1, *lengths[:-1]))).tolist()[:: 1 if value.order == "F" else -1]
    return Watcher.array("", (0x7F00 + number) << 32, value.shape, strides, dtype, dtype.itemsize)


def _arrays(case):
    return {at: _described(value, at) for at, value in enumerate(case.arguments) if isinstance(value, Array)}


@cache
def _nvrtc():
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return load_nvidia_dynamic_lib("nvrtc").abs_path


@cache
def _entries(source, instances):
    from cupy.cuda.compiler import _NVRTCProgram

    program = _NVRTCProgram(source, "names.cu", name_expressions=instances, method="ptx")
    return program.compile(("--std=c++17",))[1]


def _cuda(case, folder, source="", instances=()):
    arrays = _arrays(case)
    return {
        "entry": _entries(source, tuple(instances))[case.kernel] if "<" in case.kernel else case.kernel,
        "parameters": [
            arrays[at]["address"] if at in arrays else each.item() for at, each in enumerate(case.arguments)
        ],
        "arrays": list(arrays.values()),
        "source": source,
        "options": ["--std=c++17", "-ftz=true"],
        "instances": instances,
        "nvrtc": _nvrtc(),
    }


def _numba(case, folder):
    import numba.cuda.dispatcher

    hook, arrays, parameters, types = load_hook("numba"), [], [], []
    for at, (name, value) in enumerate(zip(case.kernel.py_func.__code__.co_varnames, case.arguments, strict=False)):
        example = value
        if isinstance(value, Array):
            example, facts = np.empty([2] * len(value.shape), value.dtype, value.order), _described(value, at)
            face = {"typestr": example.dtype.str, "data": (facts["address"], False)}
            value = SimpleNamespace(__cuda_array_interface__=facts | face)
        parameters += hook.parameters(Watcher, name, value, arrays)
        types.append(numba.typeof(example))
    with mock.patch.object(numba.cuda.dispatcher, "get_current_device") as device:
        device().compute_capability = CAPABILITY
        ptx = hook.with_lines(case.kernel, tuple(types), CAPABILITY)
    cap = case.kernel.targetoptions.get("max_registers")
    (folder / "cubin").write_bytes(hook.assemble(ptx, cap, CAPABILITY))
    entry = ptx.partition(".entry ")[2].partition("(")[0]
    return {
        "entry": entry,
        "parameters": parameters,
        "arrays": arrays,
        "ptx": ptx,
        "cubin": "cubin",
        "register_cap": cap,
        "types": hook.types_of(case.kernel.py_func.__code__.co_varnames, types),
    }


def _triton(case, folder):
    import triton
    from triton.backends.compiler import GPUTarget

    arrays, names = _arrays(case), case.kernel.arg_names
    types = [_TRITON_TYPES[each.dtype] if isinstance(each, Array) else "i32" for each in case.arguments]
    signature = dict(zip(names, types, strict=False)) | dict.fromkeys(case.options, "constexpr")
    aligned = {
        (at,): [["tt.divisibility", 16]] for at, each in enumerate(case.arguments) if at in arrays or each % 16 == 0
    }
    source = triton.compiler.ASTSource(case.kernel, signature, case.options, aligned)
    compiled = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": case.block[0]})
    (folder / "cubin").write_bytes(compiled.asm["cubin"])
    return load_hook("triton").code_of(case.kernel, compiled) | {
        "entry": compiled.name,
        "block": (32 * case.block[0], 1, 1),
        "parameters": [arrays[at]["address"] if at in arrays else each for at, each in enumerate(case.arguments)],
        "arrays": [array | {"name": names[at]} for at, array in arrays.items()],
        "cubin": "cubin",
    }


def noted(case, kind, folder, root=HERE, **cuda):
    facts = {"kind": kind, "grid": _three(case.grid), "block": _three(case.block), "folder": str(folder)}
    facts |= {
        "files": sorted(path.name for path in root.glob("*.py")),
        "local_bytes": case.pattern == "register_spills",
    }
    if kind != "cuda":
        code = (case.kernel.py_func if kind == "numba" else case.kernel.fn).__code__
        facts["defined"] = Path(code.co_filename).name, code.co_firstlineno
    facts |= {"cuda": _cuda, "numba": _numba, "triton": _triton}[kind](case, folder, **cuda)
    return msgspec.convert(facts | {"local_bytes": int(facts["local_bytes"])}, NotedLaunch)


def judged(launch, root=HERE):
    known = Kernel(
        full_name=launch.entry,
        language=launch.kind,
        grid=launch.grid,
        block=launch.block,
        registers=32,
        shared_bytes=0,
        launched=tuple(f"{path}:{line}" for path, line in launch.callers),
    )
    return judge(known, launch, binary_of(launch, "sm_90"), Sources(root))


def cases_in(kind):
    return importlib.import_module(f"{kind}_cases").CASES


def noted_case(kind, case, folder):
    module = sys.modules[f"{kind}_cases"]
    return noted(
        case, kind, folder, **({"source": module.SOURCE, "instances": module.INSTANCES} if kind == "cuda" else {})
    )


def launches_of(path, folder):
    """Runs a program whose arrays are those of `cases`, and notes its launches in place of making them."""
    found = []

    def note(kind, kernel, grid, block, arguments, options=None, **cuda):
        frame = sys._getframe(2)
        grid, block = (lengths if isinstance(lengths, tuple) else (lengths,) for lengths in (grid, block))
        (own := folder / str(len(found))).mkdir(parents=True)
        launch = noted(
            Case("", kernel, grid, block, list(arguments), options=options or {}), kind, own, path.parent, **cuda
        )
        launch.callers, launch.local_bytes = [(path.name, frame.f_lineno)], int(launch.register_cap is not None)
        found.append(launch)

    def raw_kernel(source, name, options=()):
        return lambda grid, block, args: note("cuda", name, grid, block, args, source=source)

    def numba_launch(kernel, shape):
        return lambda *arguments: note("numba", kernel, *shape[:2], arguments)

    def triton_launch(kernel, grid):
        def launch(*arguments, num_warps=4, **constants):
            constants = dict(zip(kernel.arg_names, arguments, strict=False)) | constants
            arguments = [constants.pop(each.name) for each in kernel.params if not each.is_constexpr]
            note("triton", kernel, grid(constants) if callable(grid) else grid, num_warps, arguments, constants)

        return launch

    hooks = {
        "cupy": ("cupy.RawKernel", raw_kernel),
        "numba": ("numba.cuda.dispatcher.CUDADispatcher.__getitem__", numba_launch),
        "triton": ("triton.runtime.jit.JITFunction.__getitem__", triton_launch),
    }
    with ExitStack() as stack:
        for library in (library for library in hooks if library in path.read_text(errors="replace")):
            stack.enter_context(mock.patch(*hooks[library]))
        runpy.run_path(str(path))
    return found
