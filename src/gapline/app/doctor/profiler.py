"""nsys, and a real capture with it."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gapline.app.doctor import one_kernel, system
from gapline.app.doctor.check import DoctorCheck
from gapline.base.errors import GaplineError
from gapline.capture import jobs, nsys, program
from gapline.capture.driver import Gpu
from nsys_tidy.locate import INSTALL_HINT, locate, why_absent
from trace_tables.scratch import private_folder

_UPGRADE = "Run gapline doctor --install-nsys, or put a newer Nsight Systems' nsys on the PATH or in GAPLINE_NSYS."


def _programs_behind(path: Path) -> set[Path]:
    """The toolkit's bin/nsys is a script that starts the real one. The loader names each program that it starts."""
    said = subprocess.run([path, "--version"], env=os.environ | {"LD_SHOW_AUXV": "1"}, capture_output=True).stdout
    return {Path(os.fsdecode(name)).resolve() for name in (bytes(path), *re.findall(rb"AT_EXECFN: +(.+)", said))}


def newest_cuda(path: Path) -> tuple[int, ...] | None:
    """The newest CUDA that this nsys was built to trace, by the CUPTI libraries that it ships."""
    patterns = ("libcupti*.so.*.*", "../target-linux-*/libcupti*.so.*.*")
    found = [
        library for each in _programs_behind(path) for pattern in patterns for library in each.parent.glob(pattern)
    ]
    numbers = (library.name.partition(".so.")[2].split(".")[:2] for library in found)
    return max((tuple(map(int, pair)) for pair in numbers if all(map(str.isdigit, pair))), default=None)


def tools(gpu: Gpu | None) -> Iterator[DoctorCheck]:
    if (path := locate()) is None:
        yield DoctorCheck(
            "nsys", "fail" if gpu or os.environ.get("GAPLINE_NSYS") else "warn", why_absent(), INSTALL_HINT
        )
        return
    try:
        yield DoctorCheck("nsys", "ok", f"{nsys.version()} at {path}")
    except GaplineError as error:
        yield DoctorCheck("nsys", "fail", str(error))
        return
    if gpu and (traced := newest_cuda(path)):
        said = "traces CUDA up to {}.{}, and the driver runs {}.{}".format(*traced, *gpu.cuda)
        if traced >= gpu.cuda:
            yield DoctorCheck("nsys's age", "ok", said)
        else:
            yield DoctorCheck("nsys's age", "warn", f"{said}, so it may lose events", _UPGRADE)
    if nsys.has_libdw():
        yield DoctorCheck("libdw", "ok", "present")
    else:
        yield DoctorCheck("libdw", "fail", "absent, so nsys cannot write its reports", nsys.LIBDW_HINT)


def _record(report: Path, *arguments: str) -> str | None:
    """Captures the trial program, and tells how it failed, if it did."""
    command = [sys.executable, "-m", one_kernel.__name__, *arguments]
    with Path(os.devnull).open() as nothing, tempfile.TemporaryFile("w+", errors="replace") as said:
        ending = program.capture(command, report, streams=(nothing.fileno(), said.fileno(), said.fileno()))
        said.seek(0)
        return (said.read().splitlines() or [f"it {jobs.ending(ending.status)}"])[-1] if ending.status else None


def _wsl_hint() -> str:
    settings = f'"$({shlex.quote(str(locate() or "nsys"))} -z)"'  # the one that gapline installs is not on the PATH
    return (
        f'WSL2 is known to lose kernels. Run: mkdir -p "$(dirname {settings})" && '
        f"echo CuptiUseRawGpuTimestamps=false >> {settings}. If that does not help, update the Windows driver and nsys."
    )


def judge(report: Path, *, gpu: bool) -> DoctorCheck:
    from gapline.tables import read

    lost = DoctorCheck(
        "capture", "fail", "a kernel ran, and nsys missed it", _wsl_hint() if system.is_wsl() else _UPGRADE
    )
    try:
        trace = read(report, progress=False)
    except GaplineError as error:
        return lost if "but no kernels" in str(error) else DoctorCheck("capture", "fail", str(error))
    if gpu:
        return DoctorCheck("capture", "ok", "a kernel was recorded, exported and read") if len(trace.kernels) else lost
    if trace.ranges.empty:
        return DoctorCheck("capture", "fail", "nsys missed an NVTX range", "Reinstall nsys, and unset NVTX_DISABLE.")
    return DoctorCheck("capture", "ok", "an NVTX range was recorded, exported and read; a kernel needs a GPU")


def capture(gpu: Gpu | None) -> DoctorCheck:
    with private_folder() as scratch:
        report = scratch / "doctor.nsys-rep"
        try:
            if failure := _record(report, *["--gpu"] * bool(gpu)):
                return DoctorCheck("capture", "fail", failure, "See with nvidia-smi whether the GPU is full or held.")
            nsys.require_report(report)
        except GaplineError as error:
            return DoctorCheck("capture", "fail", str(error))
        return judge(report, gpu=gpu is not None)
