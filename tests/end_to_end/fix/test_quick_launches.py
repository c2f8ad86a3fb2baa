"""Numba's launches with their arguments converted once: the same parameters, or else Numba's own launch."""

import ctypes
import textwrap
from types import SimpleNamespace as Some

import numpy as np
import pytest
from support.editing import Program

from gapline.edits.model import Refusal
from gapline.libraries.numba.edits import quick_launch as helper

TITLE = "Convert the kernels' arguments once"
SOURCE = """
from numba import cuda
import numpy as np
@cuda.jit{options}
def kernel(old, new, rate):
    at = cuda.grid(1)
    if 0 < at < old.size - 1:
        new[at] = old[at] / 2 + (old[at + 1] - old[at - 1]) * 0.01 + rate
@cuda.jit
def unused(array):
    pass
u, v, late = cuda.to_device(np.arange(16.0) ** 2), cuda.to_device(np.zeros(16)), False
{before}
for number in range(40):  # step
{step}
    u, v, late = v, u, number >= 20
print(cuda.as_cuda_array(u).copy_to_host().tolist(), cuda.as_cuda_array(v).copy_to_host().tolist())
"""
COUNTING = """
from cuda.bindings import driver
def counted(*given, launch=driver.cuLaunchKernel):
    open("replays", "a").write(".")
    return launch(*given)
driver.cuLaunchKernel = counted
"""


def program_of(folder, step="kernel[1, 16](u, v, number)", before="", options=""):
    step = textwrap.indent(f"{step}  # launch_bound", "    ")
    return Program(folder, SOURCE.format(step=step, before=before, options=options), "numba", step_ns=1e5)


def test_only_the_kernels_that_the_step_launches_are_decorated(tmp_path):
    sources = program_of(tmp_path).edited(TITLE)
    assert "@quick_launch\n@cuda.jit\ndef kernel" in sources.text("main.py")
    assert sources.text("main.py").count("@quick_launch") == 1
    assert "gapline" not in sources.text("quick_launch.py")


def test_a_kernel_that_is_compiled_anew_is_refused(tmp_path):
    with pytest.raises(Refusal, match="compiles a kernel anew"):
        program_of(tmp_path, before="late and kernel.recompile()").edited(TITLE)


def test_a_kernel_of_numbas_simulator_stays_as_it_is():
    from numba.cuda.simulator.kernel import FakeCUDAKernel

    kernel = FakeCUDAKernel(lambda: None, device=False)
    assert helper.quick_launch(kernel) is kernel


def device_array(shape, strides, dtype, address=4096):
    from numba.cuda.cudadrv import devicearray, driver

    memory = driver.MemoryPointer(None, driver.binding.CUdeviceptr(address), 1024)
    return devicearray.DeviceNDArray(shape, strides, dtype, gpu_data=memory)


class Kernel:
    """A dispatcher with no GPU. It notes the parameters that each launch gives CUDA, as Numba itself makes them."""

    specialized = _launch_config_sensitive = False

    def __init__(self, monkeypatch, **options):
        from numba import cuda

        self.overloads, self.by_numba, self.quick, self.sizes = {}, [], [], []
        self.options = {"debug": False, "cooperative": False, "extensions": []} | options
        self.typeof_pyval = cuda.jit(lambda: None).typeof_pyval
        monkeypatch.setattr(helper, "driver", Some(cuCtxGetCurrent=lambda: (0, 1), CUfunction=int))
        helper.driver.cuLaunchKernel = self.launched

    def parameters(self, arguments):
        from numba.cuda.dispatcher import _Kernel

        made = []
        for value in arguments:
            maker = type("Maker", (), {"extensions": [], "_prepare_args": _Kernel._prepare_args})()
            maker._prepare_args(self.typeof_pyval(value), value, 0, [], made)
        as_c = {int: ctypes.c_int64, bool: ctypes.c_bool}
        return [bytes(as_c.get(type(each), lambda same: same)(each)) for each in made]

    def call(self, arguments, how):
        types, library = tuple(map(self.typeof_pyval, arguments)), Some(get_cufunc=lambda: Some(handle=7))
        self.overloads[types] = Some(argument_types=types, _codelibrary=library, **self.options)
        self.by_numba.append(arguments)

    def launched(self, *given):
        addresses = (ctypes.c_void_p * len(self.sizes)).from_address(given[-2])
        self.quick.append([ctypes.string_at(*each) for each in zip(addresses, self.sizes, strict=True)])
        return (0,)

    def __call__(self, *arguments):
        how = Some(dispatcher=self, griddim=(1, 1, 1), blockdim=(1, 1, 1), sharedmem=0, pre_launch_callbacks=[])
        self.call(arguments, Some(**vars(how), stream=Some(handle=0)))


def test_cuda_gets_the_parameters_that_numba_would_give_it(monkeypatch):
    kernel = helper.quick_launch(Kernel(monkeypatch))
    grid, column = device_array((4, 6), (48, 8), float), device_array((4,), (24,), "float32", 8192)
    kernel(True, grid, np.float32(0), 0, np.int8(0), column, 0.0)
    later = False, device_array((2, 3), (24, 8), float, 512), np.float32(0.1), -(2**40), np.int8(-3), column, 0.1
    kernel.sizes = list(map(len, expected := kernel.parameters(later)))
    kernel(*later)
    assert kernel.quick == [expected] and len(kernel.by_numba) == 1


@pytest.mark.parametrize(
    ("first", "later", "options"),
    [
        (1, 1.0, {}),
        (1, 2**63, {}),
        (1j, 1j, {}),
        ((1, 2), (1, 2), {}),
        (np.zeros(2), np.zeros(2), {}),
        (lambda: device_array((4,), (8,), float), lambda: device_array((4,), (16,), float), {}),
        (lambda: device_array((4,), (8,), float), lambda: device_array((4,), (8,), int), {}),
        *((1, 1, {name: True}) for name in ("debug", "cooperative", "extensions")),
    ],
)
def test_any_other_launch_is_left_to_numba(monkeypatch, first, later, options):
    kernel = helper.quick_launch(Kernel(monkeypatch, **options))
    for value in (first, later):
        kernel(value() if callable(value) else value)
    assert len(kernel.by_numba) == 2 and not kernel.quick


ON_A_GPU = {
    "a counter": {},
    "a number of another type later": {"step": "kernel[1, 16](u, v, np.float32(0.1) if late else number)"},
    "a signature that converts": {"options": "('void(f8[:], f8[:], f4)')"},
    "a narrow integer that overflows": {
        "options": "('void(f8[:], f8[:], i1)')",
        "step": "kernel[1, 16](u, v, number * 4)",
    },
    "views with strides later": {"step": "kernel[1, 16](*((u[::2], v[8:]) if late else (u, v)), 0.5)"},
    "another grid later": {"step": "kernel[1, 8 if late else 16](u, v, True)"},
    "a host array later": {"step": "kernel[1, 16](np.ones(16) if late else u, v, 1)"},
    "a stream": {"before": "side = cuda.stream()", "step": "kernel[1, 16, side](u, v, number)"},
    "CuPy's arrays": {"before": "import cupy\nu, v = cupy.arange(16.0), cupy.zeros(16)"},
}


@pytest.mark.gpu
@pytest.mark.parametrize("parts", ON_A_GPU.values(), ids=ON_A_GPU)
def test_a_whole_run_gives_the_same_results(tmp_path, parts):
    program = program_of(tmp_path, **parts | {"before": COUNTING + parts.get("before", "")})
    expected, sources = program.printed(), program.edited(TITLE)
    before = program.replays
    assert program.printed(sources) == expected
    assert program.replays - before >= 19
