"""The Python packages that workloads need. gapline run needs none of them."""

import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

from gapline.app.doctor.check import DoctorCheck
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


def _cupy(gpu: driver.Gpu | None) -> DoctorCheck:
    builds = [name for name in _CUPY_BUILDS if installed(name)]
    said = " and ".join(f"{name} {installed(name)}" for name in builds)
    hint = driver.extra_hint(gpu)
    if not builds:
        return DoctorCheck("CuPy", "warn" if gpu else "note", "absent: harness workloads need it on a GPU", hint)
    hint = f"Run pip uninstall {' '.join(builds)}. {hint}"
    if len(builds) > 1:
        return DoctorCheck("CuPy", "fail", f"{said} overwrite each other", hint)
    if gpu and (major := re.search(r"\d+", builds[0])):
        if int(major[0]) > gpu.cuda[0]:
            return DoctorCheck("CuPy", "fail", f"{said} needs CUDA {major[0]}, and the driver runs {gpu.cuda[0]}", hint)
        if int(major[0]) >= 13 and driver.extra_for(gpu) != "cuda13":
            return DoctorCheck("CuPy", "fail", f"{said} cannot compile for compute capability {gpu.capability}", hint)
    return DoctorCheck("CuPy", "ok", said)


def _numba(gpu: driver.Gpu | None) -> DoctorCheck:
    numba, numpy = installed("numba-cuda"), installed("numpy") or "0"
    if numba is None:
        return DoctorCheck(
            "numba-cuda", "note", "absent: the example workloads need it on a GPU", driver.extra_hint(gpu)
        )
    said = f"{numba}, with NumPy {numpy}"
    if _release(numba) <= (0, 30) and _release(numpy) >= (2, 5):
        return DoctorCheck(
            "numba-cuda", "fail", f"{said}, which has removed np.row_stack", "Run pip install 'numpy<2.5'."
        )
    return DoctorCheck("numba-cuda", "ok", said)


def versions(gpu: driver.Gpu | None) -> Iterator[DoctorCheck]:
    yield _cupy(gpu)
    yield _numba(gpu)


def _trial(name: str) -> DoctorCheck:
    """In a process of its own, as a mismatch of CUDA's libraries can crash it."""
    command = [sys.executable, "-c", _TRIALS[name][1]]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_TRIAL_S)
    except subprocess.TimeoutExpired:
        return DoctorCheck(name, "fail", f"did not end within {_TRIAL_S} s", "See with nvidia-smi what holds the GPU.")
    if not done.returncode:
        return DoctorCheck(name, "ok", "compiled and ran")
    errors = re.findall(r"^[\w.]+(?:Error|Exception)\b.*", done.stderr, re.MULTILINE)
    cause = errors[-1][:200] if errors else f"exit status {done.returncode}"
    return DoctorCheck(name, "fail", cause, driver.cupy_hint())


def kernels() -> Iterator[DoctorCheck]:
    with ThreadPoolExecutor() as pool:
        yield from pool.map(_trial, [name for name, (needs, _) in _TRIALS.items() if any(map(installed, needs))])


def optional() -> Iterator[DoctorCheck]:
    for name in ("torch", "triton", "cuda-cccl"):
        if version := installed(name):
            yield DoctorCheck(name, "ok", version)
        else:
            yield DoctorCheck(name, "note", "absent: variants that use it are skipped", f"Run pip install {name}.")
