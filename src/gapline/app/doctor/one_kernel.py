"""What the doctor captures: a range, with one kernel in it if given --gpu. It needs the driver, and no toolkit."""

import ctypes
import sys
from ctypes import byref

import nvtx

from gapline.capture import driver

NAME = "gapline_doctor"

_PTX = f".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry {NAME}() {{ ret; }}\n"


def _call(function: str, *arguments: object) -> None:
    if status := getattr(driver.library("libcuda.so.1"), function)(*arguments):
        sys.exit(f"{function} gave {driver.error_name(status)}")


def _launch() -> None:
    device, context, module, kernel = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    _call("cuInit", 0)
    _call("cuDeviceGet", byref(device), 0)
    _call("cuDevicePrimaryCtxRetain", byref(context), device)
    _call("cuCtxSetCurrent", context)
    _call("cuModuleLoadData", byref(module), _PTX.encode())
    _call("cuModuleGetFunction", byref(kernel), module, NAME.encode())
    _call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
    _call("cuCtxSynchronize")


if __name__ == "__main__":
    with nvtx.annotate(NAME):
        if "--gpu" in sys.argv:
            _launch()
