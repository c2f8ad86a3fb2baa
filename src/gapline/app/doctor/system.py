"""The driver, the GPU and WSL2."""

import platform
import re
from collections.abc import Iterator
from pathlib import Path

from gapline.app.doctor.check import DoctorCheck
from gapline.capture.driver import Gpu

_GIB = 1 << 30
_SMALL_GPU_BYTES = 6 * _GIB  # the suite's largest workload takes over 3 GB, beside a desktop's own use
_WINDOWS_FILE_SYSTEMS = ("9p", "drvfs", "virtiofs")


def is_wsl() -> bool:
    return "microsoft" in platform.release().lower()


def gpu(found: Gpu | None) -> Iterator[DoctorCheck]:
    where = "on Windows (never inside WSL2)" if is_wsl() else "for Linux"
    if found is None:
        hint = f"If there is one, install NVIDIA's driver {where}, and check CUDA_VISIBLE_DEVICES."
        yield DoctorCheck("GPU", "warn", "none: reports replay from recordings, and gapline run sees only NVTX", hint)
        return
    said = "{}, which runs CUDA up to {}.{}".format(found.driver, *found.cuda)
    if found.cuda < (12, 0):
        yield DoctorCheck(
            "driver", "fail", said, f"gapline's extras need CUDA 12. Install driver 525 or later {where}."
        )
    else:
        yield DoctorCheck("driver", "ok", said)
    said = f"{found.name}, compute capability {found.capability}, {found.memory_bytes / _GIB:.1f} GiB"
    if found.memory_bytes < _SMALL_GPU_BYTES:
        yield DoctorCheck("GPU", "warn", said, "Large workloads may not fit. Make their inputs smaller.")
    else:
        yield DoctorCheck("GPU", "ok", said)


def file_system(folder: Path, mounts: str) -> str:
    """The type of the file system that holds a folder, by a table in the form of /proc/mounts."""
    types = {}
    for _, point, kind, *_ in (line.split() for line in mounts.splitlines() if len(line.split()) > 2):
        types[Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point))] = kind
    return next((types[parent] for parent in (folder, *folder.parents) if parent in types), "")


def wsl(folder: Path, mounts: Path = Path("/proc/mounts")) -> Iterator[DoctorCheck]:
    if platform.release().endswith("-Microsoft"):
        yield DoctorCheck("WSL", "fail", "version 1, which has no GPU", "On Windows, run: wsl --set-version DISTRO 2")
    elif file_system(folder, mounts.read_text(errors="replace")) in _WINDOWS_FILE_SYSTEMS:
        hint = "Files there are slow, which shows as host time. Move the project to your Linux home folder."
        yield DoctorCheck("WSL2", "warn", f"{folder} is on a Windows drive", hint)
    else:
        yield DoctorCheck("WSL2", "ok", "this folder is on the Linux file system")
