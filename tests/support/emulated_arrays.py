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

gpu = Some(recording=None, stream=0, thread=0, is_fusing=False, memory=[], cublas=Some(stream=0, workspace=None))
HANDLE = 1 << 40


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
        copy_bytes(self.ptr, source.ptr, size, gpu.stream)


def copy_bytes(target, source, size, stream):
    enqueue(functools.partial(ctypes.memmove, target, source, size), stream)
    return (0,)


class MemoryPool:
    def __init__(self, allocate=Memory):
        self.allocate, self.free = allocate, collections.defaultdict(list)

    def malloc(self, size):
        free = self.free[size]
        return MemoryPointer(Lent(free.pop() if free else self.allocate(size).ptr, size, free), 0)


class Array:
    __array_priority__ = 100  # so that a number of NumPy's leaves an operation to it

    def __init__(self, shape, dtype, data=None, strides=None):
        self.data = data or gpu.malloc(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        self.raw = raw = at(self.data.ptr, shape, dtype, strides)
        self.shape, self.dtype, self.strides, self.size = raw.shape, raw.dtype, raw.strides, raw.size

    def __getitem__(self, index):
        return self.like(self.raw[index])

    def like(self, part):
        return type(self)(part.shape, part.dtype, self.data + (part.ctypes.data - self.data.ptr), part.strides)

    def __setitem__(self, index, value):
        compute(np.positive, value, out=self[index])

    def __iadd__(self, other):
        return compute(operator.add, self, other, out=self)

    def __isub__(self, other):
        return compute(operator.sub, self, other, out=self)

    def __neg__(self):
        return compute(operator.neg, self)

    def __len__(self):
        return self.shape[0]

    def __matmul__(self, other):
        return dot(self, other)

    @property
    def T(self):
        return self.like(self.raw.T)

    def reshape(self, *shape):
        return self.like(self.raw.reshape(shape, copy=False))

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
    if gpu.is_fusing and all(each.dtype == bool for each in given if isinstance(each, Array)):
        values = [np.float16(each) if type(each) is float else each for each in values]
    if out is None:
        result = np.asarray(function(*values))
        out = Array(result.shape, bool if result.dtype == bool else float)
    target = out.raw
    enqueue(lambda: np.copyto(target, function(*values)), gpu.stream)
    return out


for name in ("add", "sub", "mul", "truediv", "gt"):
    setattr(Array, f"__{name}__", lambda *both, name=name: compute(getattr(operator, name), *both))
    setattr(Array, f"__r{name}__", lambda *both, name=name: compute(getattr(operator, name), *both[::-1]))


def dot(a, b):
    """As CuPy does it, by an attribute of its module, with factors that last only as long as the call."""
    a, b = (compute(np.positive, each) for each in (a, b))
    c, factors, k = Array(a.shape[:-1] + b.shape[1:], float), np.array([1.0, 0.0]), b.shape[0]
    m, n, one = b.size // k, a.size // k, factors.ctypes.data
    matrices = b.data.ptr, 1, m, a.data.ptr, 1, k, one + 8, c.data.ptr, 1, m
    sys.modules["cupy"].cuda.cublas.gemmEx(HANDLE, 0, 0, m, n, k, one, *matrices, 70, 99)
    factors[:] = np.nan
    return c


def gemm(handle, _, __, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, compute_type, algorithm):
    assert (handle, compute_type) == (HANDLE, 70)
    assert gpu.recording is None or gpu.cublas.workspace, "it would allocate one"
    factor, workspace = float(at(alpha, (), float)), gpu.cublas.workspace
    scratch = at(workspace, (n, m), float) if workspace else np.empty((n, m))

    def work():
        scratch[...] = factor * at(b, (n, k), float) @ at(a, (k, m), float)
        at(c, (n, m), float)[...] = scratch

    enqueue(work, gpu.cublas.stream)


def set_stream(handle, stream):
    gpu.cublas.stream, gpu.cublas.workspace = stream, None


def emulated_cublas():
    """CuPy's module of wrappers, whose file `ctypes` can open."""

    def set_stream_or_refuse(handle, stream):
        if gpu.recording is not None:
            raise NotImplementedError("calling cuBLAS API during stream capture is currently unsupported")
        set_stream(handle, stream)

    def in_c(function):
        return lambda *typed: function(*(each.value for each in typed))

    library, load = Some(cublasGemmEx=in_c(gemm), cublasSetStream_v2=in_c(set_stream)), ctypes.CDLL
    library.cublasSetWorkspace_v2 = in_c(lambda handle, address, size: setattr(gpu.cublas, "workspace", address))
    ctypes.CDLL = lambda path, *more, **options: library if path.endswith(".cublas") else load(path, *more, **options)
    unused = [kind + name for kind in "sdcz" for name in ("gemm", "gemv", "gemmBatched")] + ["gemmStridedBatchedEx"]
    return Some(
        gemmEx=lambda handle, *rest: set_stream_or_refuse(handle, gpu.stream) or gemm(handle, *rest),
        setStream=set_stream_or_refuse,
        check_status=id,
        **dict.fromkeys(unused),
    )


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


def fuse(function):
    """As CuPy's, it takes only dense arrays and numbers, and makes float16 of a number that meets only masks."""

    def fused(*given):
        if not any(isinstance(each, Array) for each in given):
            return function(*given)
        if not all(isinstance(each, Array | np.generic | int | float | complex) for each in given):
            raise TypeError(f"Invalid argument type for '{function.__name__}'")
        with setting("is_fusing", True):
            return function(*given)

    return fused


def emulated_cupy():
    gpu.generator = generator = RandomState()
    cuda = Some(Memory=Memory, MemoryPointer=MemoryPointer, MemoryPool=MemoryPool, Stream=CupyStream)
    cuda.alloc, cuda.using_allocator = lambda size: gpu.malloc(size), functools.partial(setting, "malloc")
    cuda.runtime, cuda.get_current_stream = Some(getDevice=int, graphLaunch=replay), lambda: Some(ptr=gpu.stream)
    random = Some(rand=rand, seed=id, _generator=Some(_random_states={0: generator}))
    fft = Some(config=Some(get_plan_cache=list))
    cuda.cublas, cuda.get_cublas_handle = emulated_cublas(), lambda: HANDLE
    functions = ("sin", "exp", "square", "sum", "subtract", "where", "ones")
    names = {name: functools.partial(compute, getattr(np, name)) for name in functions}
    names["fuse"] = lambda: fuse
    names |= {"ndarray": Array, "asarray": upload, "dot": dot, "copyto": lambda to, array: to.__setitem__(..., array)}
    return {"cupy": names | {"cuda": cuda, "random": random, "fft": fft}}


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
    cuda.device_array = lambda shape, dtype=float, strides=None: DeviceArray(
        tuple(np.ravel(shape).tolist()), dtype, None, strides
    )
    cuda.devicearray = Some(DeviceNDArray=DeviceArray)
    cuda.config, cuda.dispatcher = Some(CUDA_PER_THREAD_DEFAULT_STREAM=0), Some(_LaunchConfiguration=Launch)
    cuda.cudadrv = Some(driver=Some(device_to_device=copy, host_to_device=0, device_to_host=0, device_memset=0))
    driver = Some(cuStreamBeginCapture=begin_capture, cuStreamEndCapture=lambda _: (0, end_capture()), CUstream=int)
    driver.cuGraphInstantiate, driver.cuGraphLaunch = lambda graph, _: (0, graph), replay
    driver.cuMemcpyDtoDAsync, driver.cuCtxGetCurrent = copy_bytes, lambda: (0, 1)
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
