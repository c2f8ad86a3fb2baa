"""Checks that this machine can profile, and gives the hint for each fault."""

from collections.abc import Iterator
from pathlib import Path

from gapline.app.doctor import packages, profiler, system
from gapline.app.doctor.check import DoctorCheck
from gapline.base.errors import GaplineError
from gapline.capture import driver


def checks() -> Iterator[DoctorCheck]:
    gpu = None
    try:
        gpu = driver.first_gpu()
        yield from system.gpu(gpu)
    except GaplineError as error:
        yield DoctorCheck("driver", "fail", str(error))
    if system.is_wsl():
        yield from system.wsl(Path.cwd())
    tools = list(profiler.tools(gpu))
    yield from tools
    yield from packages.versions(gpu)
    if gpu:
        yield from packages.kernels()
    yield from packages.optional()
    if any(check.name == "nsys" and check.status == "ok" for check in tools):
        yield profiler.capture(gpu)
