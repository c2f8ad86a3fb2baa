"""Asks the CUDA driver what GPU there is. Needs the standard library alone, so make can run it before set-up."""

import ctypes
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from gapline.base.errors import GaplineError

_NO_DEVICE, _STUB_LIBRARY = 100, 34
_ATTRIBUTES = {"major": 75, "minor": 76}
_WSL_LIBRARIES = "/usr/lib/wsl/lib"


@dataclass(frozen=True)
class Gpu:
    name: str
    uuid: str
    memory_bytes: int
    capability: str
    cuda: tuple[int, int]  # the newest CUDA that the driver runs
    driver: str


def library(name: str) -> ctypes.CDLL | None:
    for path in (name, f"{_WSL_LIBRARIES}/{name}"):
        try:
            return ctypes.CDLL(path)
        except OSError:
            continue
    return None


def error_name(status: int) -> str:
    cuda, name = library("libcuda.so.1"), ctypes.c_char_p()
    if cuda:
        cuda.cuGetErrorName(status, ctypes.byref(name))
    return name.value.decode() if name.value else f"error {status}"


def _driver_version() -> str:
    nvml, version = library("libnvidia-ml.so.1"), ctypes.create_string_buffer(96)
    if nvml and nvml.nvmlInit_v2() == 0:
        nvml.nvmlSystemGetDriverVersion(version, len(version))
        nvml.nvmlShutdown()
    return version.value.decode() or "unknown"


@cache
def first_gpu() -> Gpu | None:
    """The GPU that CUDA programs started from here would use. It makes no context, so it holds no memory."""
    cuda = library("libcuda.so.1")
    if cuda is None:
        if Path("/dev/nvidia0").exists() and os.environ.get("CUDA_VISIBLE_DEVICES") != "":
            raise GaplineError("There is an NVIDIA GPU, but libcuda.so.1 cannot be loaded. Reinstall the driver.")
        return None
    status = cuda.cuInit(0)
    if status in (_NO_DEVICE, _STUB_LIBRARY):
        return None
    if status:
        cause = error_name(status)
        raise GaplineError(f"The CUDA driver does not start ({cause}). Run nvidia-smi; reboot after a driver update.")

    device, value, memory = ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t()
    name, uuid = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    cuda.cuDeviceGet(ctypes.byref(device), 0)
    cuda.cuDeviceGetName(name, len(name), device)
    cuda.cuDeviceGetUuid(uuid, device)
    cuda.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
    attributes = {}
    for attribute, number in _ATTRIBUTES.items():
        cuda.cuDeviceGetAttribute(ctypes.byref(value), number, device)
        attributes[attribute] = value.value
    cuda.cuDriverGetVersion(ctypes.byref(value))
    return Gpu(
        name=name.value.decode(),
        uuid=uuid.raw.hex(),
        memory_bytes=memory.value,
        capability=f"{attributes['major']}.{attributes['minor']}",
        cuda=(value.value // 1000, value.value % 1000 // 10),
        driver=_driver_version(),
    )


def extra_for(gpu: Gpu) -> str:
    return "cuda13" if gpu.cuda >= (13, 0) and float(gpu.capability) >= 7.5 else "cuda12"  # 13 starts at Turing


def matching_extra() -> str:
    """The extra of this package whose CUDA the GPU can run, or nothing with no GPU."""
    gpu = first_gpu()
    return extra_for(gpu) if gpu else ""


def cupy_hint() -> str:
    return extra_hint(first_gpu())


def extra_hint(gpu: Gpu | None) -> str:
    extra = f"[{extra_for(gpu)}]" if gpu else "[cuda12] or [cuda13]"
    return f"Install gapline again with {extra} after its wheel, folder or name. In a checkout, make reports does it."


if __name__ == "__main__":
    print(matching_extra())
