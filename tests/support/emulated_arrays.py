"""As much of CuPy and Numba as graphs need, on the CPU and with their dangers.

Memory is used again as soon as it is freed, a recording runs nothing, and a replay works on the recorded addresses.
"""

import collections
import contextlib
import ctypes
import functools
import importlib
import operator
import sys
from pathlib import Path
from types import ModuleType
from types import SimpleNamespace as Some

import numpy as np

gpu = Some(recording=None, stream=0, thread=0, memory=[])


def enqueue(work, stream):
    if gpu.recording is not None and stream == 1:
        gpu.recording.append(work)
    elif gpu.recording is not None and not stream:
        raise RuntimeError("operation would make the legacy stream depend on a capturing blocking stream")
    else:
        work()


def begin_capture(*_):
    gpu.recording = []
    return (0,)


def end_capture(*_):
    recorded, gpu.recording = gpu.recording, None
    return recorded


def replay(recorded, stream):
    for work in recorded:
        work()
    return (0,)


def at(address, shape, dtype, strides=None):
    face = {"data": (address, False), "shape": shape, "typestr": np.dtype(dtype).str, "strides": strides}
    return np.asarray(Some(__array_interface__=face))


class Memory:
    def __init__(self, size):
        gpu.memory.append(np.zeros(size, "uint8"))
        self.ptr, self.size = gpu.memory[-1].ctypes.data, size


class Lent:
    def __init__(self, ptr, size, free):
        self.ptr, self.size, self.free = ptr, size, free

    def __del__(self):
        self.free.append(self.ptr)


class MemoryPointer:
    device_id = 0

    def __init__(self, memory, offset):
        self.mem, self.ptr = memory, memory.ptr + offset

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    def copy_from_device_async(self, source, size):
        enqueue(functools.partial(ctypes.memmove, self.ptr, source.ptr, size), gpu.stream)


class MemoryPool:
    def __init__(self, allocate=Memory):
        self.allocate, self.free = allocate, collections.defaultdict(list)

    def malloc(self, size):
        free = self.free[size]
        return MemoryPointer(Lent(free.pop() if free else self.allocate(size).ptr, size, free), 0)


class Array:
    def __init__(self, shape, dtype, data=None, strides=None):
        self.data = data or gpu.malloc(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        self.raw = raw = at(self.data.ptr, shape, dtype, strides)
        self.shape, self.dtype, self.strides, self.size = raw.shape, raw.dtype, raw.strides, raw.size

    def __getitem__(self, index):
        part = self.raw[index]
        return type(self)(part.shape, part.dtype, self.data + (part.ctypes.data - self.data.ptr), part.strides)

    def __setitem__(self, index, value):
        compute(np.positive, value, out=self[index])

    def __iadd__(self, other):
        return compute(operator.add, self, other, out=self)

    def view(self):
        return self[...]

    def sum(self):
        return compute(np.sum, self)

    def get(self):
        copy_with_host()
        return self.raw.copy()

    def __float__(self):
        return float(self.get())


def compute(function, *given, out=None):
    values = [getattr(each, "raw", each) for each in given]
    target = (out := out or Array(np.shape(function(*values)), float)).raw
    enqueue(lambda: np.copyto(target, function(*values)), gpu.stream)
    return out


for name in ("add", "sub", "mul", "gt"):
    setattr(Array, f"__{name}__", lambda *both, name=name: compute(getattr(operator, name), *both))


def copy_with_host(*_):
    if gpu.recording is not None:
        raise RuntimeError("operation not permitted when stream is capturing")


def upload(values, kind=Array):
    copy_with_host()
    array = kind(np.shape(values), float)
    array.raw[...] = values
    return array


@contextlib.contextmanager
def setting(name, value, given=None):
    before = getattr(gpu, name)
    setattr(gpu, name, value)
    try:
        yield given
    finally:
        setattr(gpu, name, before)


class CupyStream:
    begin_capture = staticmethod(begin_capture)

    def __enter__(self):
        self.before, gpu.stream = gpu.stream, 1
        return self

    def __exit__(self, *_):
        gpu.stream = self.before

    def end_capture(self):
        return Some(graphExec=end_capture())


class RandomState:
    _rk_seed = 0


def rand(size):
    gpu.generator._rk_seed += 1
    return compute(lambda seed: np.random.default_rng(seed).random(size), gpu.generator._rk_seed)


def emulated_cupy():
    gpu.generator = generator = RandomState()
    cuda = Some(Memory=Memory, MemoryPointer=MemoryPointer, MemoryPool=MemoryPool, Stream=CupyStream)
    cuda.alloc, cuda.using_allocator = lambda size: gpu.malloc(size), functools.partial(setting, "malloc")
    cuda.runtime, cuda.get_current_stream = Some(getDevice=int, graphLaunch=replay), lambda: Some(ptr=gpu.stream)
    random = Some(rand=rand, seed=id, _generator=Some(_random_states={0: generator}))
    fft = Some(config=Some(get_plan_cache=list))
    names = {
        name: functools.partial(compute, getattr(np, name)) for name in ("sin", "subtract", "where", "dot", "ones")
    }
    names["fuse"] = lambda: lambda function: function
    return {"cupy": {"ndarray": Array, "asarray": upload, "cuda": cuda, "random": random, "fft": fft, **names}}


class DeviceArray(Array):
    __cuda_array_interface__, __cuda_ndarray__, gpu_data = None, True, None

    def copy_to_host(self, into=None):
        return self.get() if into is None else np.copyto(into, self.get())

    @property
    def device_ctypes_pointer(self):
        return Some(value=self.data.ptr)

    def copy_to_device(self, source):
        if isinstance(source, np.ndarray):
            self.raw[...] = upload(source).raw
        else:
            sys.modules["numba"].cuda.cudadrv.driver.device_to_device(self, source, 0)


class CUDADispatcher:
    __module__ = "numba.cuda.dispatcher"

    def __init__(self, function):
        self.function = function

    def __call__(self):
        raise ValueError("a kernel needs a launch configuration")

    def __getitem__(self, shape):
        return Launch(self, *shape)

    def forall(self, ntasks, tpb=0, stream=0):
        return Launch(self, 1, ntasks, stream)


class Launch:
    def __init__(self, dispatcher, griddim, blockdim, stream=0, sharedmem=0):
        vars(self).update(dispatcher=dispatcher, griddim=griddim, blockdim=blockdim, stream=stream, sharedmem=sharedmem)

    def __call__(self, *given):
        values = [getattr(each, "raw", each) for each in given]

        def work():
            for gpu.thread in range(self.griddim * self.blockdim):
                self.dispatcher.function(*values)

        enqueue(work, self.stream)


class NumbaStream(int):
    def __cuda_stream__(self):
        return 0, self


def emulated_numba():
    def copy(target, source, size, stream=0):
        enqueue(functools.partial(np.copyto, target.raw, source.raw), stream)

    cuda = Some(jit=CUDADispatcher, grid=lambda _: gpu.thread, to_device=functools.partial(upload, kind=DeviceArray))
    cuda.stream, cuda.defer_cleanup = lambda: NumbaStream(1), contextlib.nullcontext
    cuda.device_array = lambda size: DeviceArray((size,), float)
    cuda.config, cuda.dispatcher = Some(CUDA_PER_THREAD_DEFAULT_STREAM=0), Some(_LaunchConfiguration=Launch)
    cuda.cudadrv = Some(driver=Some(device_to_device=copy, host_to_device=0, device_to_host=0, device_memset=0))
    driver = Some(cuStreamBeginCapture=begin_capture, cuStreamEndCapture=lambda _: (0, end_capture()), CUstream=int)
    driver.cuGraphInstantiate, driver.cuGraphLaunch = lambda graph, _: (0, graph), replay
    driver.cuGraphDestroy = driver.cuGraphExecDestroy = id
    driver.CUstreamCaptureMode = Some(CU_STREAM_CAPTURE_MODE_RELAXED=2)
    return {"numba": {"cuda": cuda}, "cuda.bindings": {"driver": driver}}


def as_a_module(name, names):
    """Its parts are modules too, which the graph's helper does not look into."""
    module = ModuleType(name)
    for key, value in names.items():
        vars(module)[key] = as_a_module(f"{name}.{key}", vars(value)) if isinstance(value, Some) else value
    module.__file__, module.__version__ = f"site-packages/{name}", "1"
    sys.modules[name] = module
    return module


def stand_in_for_a_gpu(library):
    """Where there is none. Replays are counted either way, as the check counts them."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        gpu.malloc = MemoryPool().malloc
        sys.modules[__name__].__file__ = "site-packages/emulated_arrays.py"
        for name, names in {"cupy": emulated_cupy, "numba": emulated_numba}[library]().items():
            as_a_module(name, names)

    def count():
        with Path("replays").open("a") as log:
            log.write(".")

    run = Some(replayed_a_graph=count, watch_saving=lambda *_: None)
    importlib.import_module(f"gapline.libraries.{library}.inside").repeat(importlib.import_module(library), run)
