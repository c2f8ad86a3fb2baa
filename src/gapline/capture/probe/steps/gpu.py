"""Whether the program is using a GPU, and waiting until it is done. Nothing here starts CUDA or imports a library."""

import ctypes
import os
import sys
from contextlib import suppress
from ctypes import byref, c_int, c_size_t, c_void_p
from threading import Thread
from time import sleep
from typing import Any

_NOT_READY, _RELAXED_CAPTURE = 600, 2
_LOOK_EVERY_S = 0.05
_CALLING_THE_DRIVER = "numba.cuda.cudadrv.driver"  # of the modules that do so from Python

_libraries: list[ctypes.CDLL] = []


def _driver() -> ctypes.CDLL | None:
    if not _libraries:
        with suppress(OSError):
            _libraries.append(ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD))
    return _libraries[0] if _libraries else None


def _contexts(cuda: ctypes.CDLL) -> dict[int, c_void_p]:
    """The primary context of each device on which the program has made one."""
    count, flags, active, found = c_int(), c_int(), c_int(), {}
    cuda.cuDeviceGetCount(byref(count))
    for device in range(count.value):
        if cuda.cuDevicePrimaryCtxGetState(device, byref(flags), byref(active)) == 0 and active:
            found[device] = c_void_p()
            cuda.cuDevicePrimaryCtxRetain(byref(found[device]), device)
            cuda.cuDevicePrimaryCtxRelease_v2(device)
    return found


def _jax_backends() -> list[Any]:
    return list(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", {}).values())


def is_capturing_graph() -> bool:
    """On this thread. A wait would then spoil the capture."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    with suppress(Exception):
        if torch and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            return True
        if cupy and (cuda := _driver()) and _has_context(cuda):
            return bool(cupy.cuda.get_current_stream().is_capturing())
    return False


def _has_context(cuda: ctypes.CDLL) -> bool:
    return cuda.cuCtxGetCurrent(byref(current := c_void_p())) == 0 and bool(current)


def wait() -> None:
    """Waits for all work that has been asked for, on every device."""
    for backend in _jax_backends():  # which launches from threads of its own, and may not have yet
        for array in backend.live_arrays():
            with suppress(Exception):  # it has been donated
                array.block_until_ready()
    if cuda := _driver():
        current = c_void_p()
        cuda.cuCtxGetCurrent(byref(current))
        for context in {current.value, *(context.value for context in _contexts(cuda).values())} - {None}:
            cuda.cuCtxPushCurrent_v2(c_void_p(context))
            cuda.cuCtxSynchronize()
            cuda.cuCtxPopCurrent_v2(byref(current))


def wait_unless_capturing() -> bool:
    if not (capturing := is_capturing_graph()):
        wait()
    return not capturing


def start_profiler() -> bool:
    """Whether the program had a context in which to start it."""
    if not (cuda := _driver()):
        return False
    for context in (contexts := _contexts(cuda).values()):
        cuda.cuCtxPushCurrent_v2(context)
        cuda.cuProfilerStart()
        cuda.cuCtxPopCurrent_v2(byref(context))
    return bool(contexts)


def start_profiler_after(seconds: float) -> None:
    """Or as soon after that as the program uses a GPU."""

    def start() -> None:
        sleep(seconds)
        while not start_profiler():
            sleep(_LOOK_EVERY_S)

    Thread(target=start, daemon=True).start()


def memory_share() -> float:
    """How full the fullest of the program's GPUs is."""
    share, free, total = 0.0, c_size_t(), c_size_t()
    if cuda := _driver():
        for context in _contexts(cuda).values():
            cuda.cuCtxPushCurrent_v2(context)
            known = cuda.cuMemGetInfo_v2(byref(free), byref(total)) == 0
            cuda.cuCtxPopCurrent_v2(byref(context))
            share = max(share, 1 - free.value / total.value if known else 1)
    return share


def is_calling_the_driver() -> bool:
    """Any thread. Brief kernels end before this one gets its turn, which comes just as another makes such a call."""
    modules = (frame.f_globals.get("__name__") for frame in sys._current_frames().values())
    return any(isinstance(module, str) and module.startswith(_CALLING_THE_DRIVER) for module in modules)


class GpuWatch:
    """For a thread of the probe's own, whose current context it changes.

    Only a profiler can count CUDA's calls. Without one, work shows as a busy default stream, as an allocation by a
    library whose streams that one does not wait for, or as a thread in a call of the driver's.
    """

    def __init__(self) -> None:
        self._contexts: dict[int, c_void_p] = {}
        self._allocations = self._looks = 0

    def seen(self) -> bool:
        """Whether the GPU is working, or has been given work since the last call."""
        if not (cuda := _driver()):
            return False
        if not self._contexts or self._looks % 64 == 0:
            self._contexts = _contexts(cuda)
            cuda.cuThreadExchangeStreamCaptureMode(byref(c_int(_RELAXED_CAPTURE)))  # or a query spoils a capture
        self._looks += 1
        before, self._allocations = self._allocations, self._count_allocations()
        return (
            self._allocations != before
            or any(self._busy(cuda, context) for context in self._contexts.values())
            or (bool(self._contexts) and is_calling_the_driver())
        )

    def _count_allocations(self) -> int:
        count, torch = 0, sys.modules.get("torch")
        with suppress(Exception):
            if torch and torch.cuda.is_initialized():
                count += sum(
                    torch._C._cuda_memoryStats(each)["allocation"]["all"]["allocated"] for each in self._contexts
                )
        for backend in _jax_backends() if self._contexts else ():
            with suppress(Exception):
                count += sum(device.memory_stats()["num_allocs"] for device in backend.local_devices())
        return count

    @staticmethod
    def _busy(cuda: ctypes.CDLL, context: c_void_p) -> bool:
        cuda.cuCtxSetCurrent(context)
        # This fails, and does no harm, while a capture forbids the use of the default stream.
        return cuda.cuStreamIsCapturing(None, byref(c_int())) == 0 and cuda.cuStreamQuery(None) == _NOT_READY
