"""Numba's part of the probe. `capture/probe/libraries.py` says what each function is for."""

import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any


def _is_array(value: Any) -> bool:
    return getattr(type(value), "__cuda_ndarray__", False) is True


def kind_of(numba: Any, value: Any) -> str | None:
    return "numba" if _is_array(value) else "kernel" if type(value).__name__.endswith("CUDADispatcher") else None


def numbers_of(numba: Any, value: Any, few: int) -> tuple[Any, float, Callable[[Any], Any]] | None:
    if not _is_array(value) or value.dtype.kind not in "biufc":
        return None
    return value.copy_to_host().reshape(-1), -1, sys.modules["numpy"].asarray


def nudge(numba: Any, value: Any, share: float) -> bool | None:
    if not (_is_array(value) and value.dtype.kind == "f"):
        return None
    host = value.copy_to_host()
    host *= 1 + share * sys.modules["numpy"].sin(host * 1e4) * (host != host.round())
    value.copy_to_device(host)
    return True


def repeat(numba: Any, run: Any) -> None:
    with suppress(ImportError):  # it comes with numba-cuda
        driver: Any = import_module("cuda.bindings.driver")
        launch = driver.cuGraphLaunch
        driver.cuGraphLaunch = lambda *arguments: (run.replayed_a_graph(), launch(*arguments))[1]
