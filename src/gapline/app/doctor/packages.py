"""The Python packages that workloads need. gapline run needs none of them."""

import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

from gapline.app.doctor.check import Check
from gapline.capture import driver

_CUPY_BUILDS = ("cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x")
_TRIALS = {
    "CuPy kernel": (_CUPY_BUILDS, "import cupy; assert int((cupy.arange(4) * 2).sum()) == 12"),
    "Numba kernel": (
        ("numba-cuda",),
        "import numpy\nfrom numba import cuda\ndef one(a): a[0] = 1\n"
        "a = cuda.to_device(numpy.zeros(1)); cuda.jit(one)[1, 1](a); assert a.copy_to_host()[0] == 1",
    ),
}
_TRIAL_S = 120  # a first compile on a network file system can take a minute


def installed(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def _cupy(gpu: driver.Gpu | None) -> Check:
    builds = [name for name in _CUPY_BUILDS if installed(name)]
    said = " and ".join(f"{name} {installed(name)}" for name in builds)
    hint = driver.extra_hint(gpu)
    if not builds:
        return Check("CuPy", "warn" if gpu else "note", "absent: harness workloads need it on a GPU", hint)
    hint = f"Run pip uninstall {' '.join(builds)}. {hint}"
    if len(builds) > 1:
        return Check("CuPy", "fail", f"{said} overwrite each other", hint)
    if gpu and (major := re.search(r"\d+", builds[0])):
        if int(major[0]) > gpu.cuda[0]:
            return Check("CuPy", "fail", f"{said} needs CUDA {major[0]}, and the driver runs {gpu.cuda[0]}", hint)
        if int(major[0]) >= 13 and driver.extra_for(gpu) != "cuda13":
            return Check("CuPy", "fail", f"{said} cannot compile for compute capability {gpu.capability}", hint)
    return Check("CuPy", "ok", said)


def _numba(gpu: driver.Gpu | None) -> Check:
    numba, numpy = installed("numba-cuda"), installed("numpy") or "0"
    if numba is None:
        return Check("numba-cuda", "note", "absent: the example workloads need it on a GPU", driver.extra_hint(gpu))
    said = f"{numba}, with NumPy {numpy}"
    if _release(numba) <= (0, 30) and _release(numpy) >= (2, 5):
        return Check("numba-cuda", "fail", f"{said}, which has removed np.row_stack", "Run pip install 'numpy<2.5'.")
    return Check("numba-cuda", "ok", said)


def versions(gpu: driver.Gpu | None) -> Iterator[Check]:
    yield _cupy(gpu)
    yield _numba(gpu)


def _trial(name: str) -> Check:
    """In a process of its own, as a mismatch of CUDA's libraries can crash it."""
    command = [sys.executable, "-c", _TRIALS[name][1]]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_TRIAL_S)
    except subprocess.TimeoutExpired:
        return Check(name, "fail", f"did not end within {_TRIAL_S} s", "See with nvidia-smi what holds the GPU.")
    if not done.returncode:
        return Check(name, "ok", "compiled and ran")
    errors = re.findall(r"^[\w.]+(?:Error|Exception)\b.*", done.stderr, re.MULTILINE)
    cause = errors[-1][:200] if errors else f"exit status {done.returncode}"
    return Check(name, "fail", cause, driver.cupy_hint())


def kernels() -> Iterator[Check]:
    with ThreadPoolExecutor() as pool:
        yield from pool.map(_trial, [name for name, (needs, _) in _TRIALS.items() if any(map(installed, needs))])


def optional() -> Iterator[Check]:
    for name in ("torch", "triton", "cuda-cccl"):
        if version := installed(name):
            yield Check(name, "ok", version)
        else:
            yield Check(name, "note", "absent: variants that use it are skipped", f"Run pip install {name}.")
