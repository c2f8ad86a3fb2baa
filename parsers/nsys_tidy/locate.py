"""Finds the nsys program."""

import os
import re
import shutil
import sys
from pathlib import Path

_INSTALLS = (
    "opt/nvidia/nsight-systems*/*/bin/nsys",
    "usr/local/cuda*/bin/nsys",
    "opt/nvidia/nsight-compute/*/host/target-linux-*/nsys",
    "usr/local/cuda*/nsight-compute*/host/target-linux-*/nsys",
    "usr/local/NVIDIA-Nsight-Compute*/host/target-linux-*/nsys",
    "usr/lib/nsight-systems/bin/nsys",
    "usr/lib/*/nsight-*/target-linux-*/nsys",
)
_UNDER_PREFIX = ("bin/nsys", "nsight-compute*/host/target-linux-*/nsys")

INSTALL_HINT = (
    "Install Nsight Systems, or Nsight Compute, which holds a copy (conda-forge has nsight-compute), "
    "and put nsys on the PATH or name it in GAPLINE_NSYS."
)


def _version_order(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(path))]


def locate() -> Path | None:
    """The nsys named in GAPLINE_NSYS, else the one on the PATH, else the newest in a toolkit or Nsight Compute."""
    if named := os.environ.get("GAPLINE_NSYS"):
        found = shutil.which(Path(named).expanduser() if named.startswith("~/") else named)
        return Path(found).absolute() if found else None
    if found := shutil.which("nsys"):
        return Path(found).absolute()
    prefixes = [os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")]
    prefixes.append(sys.prefix)  # a conda environment that was never activated
    places = [(Path(prefix), pattern) for prefix in prefixes if prefix for pattern in _UNDER_PREFIX]
    if ncu := shutil.which("ncu"):
        places.append((Path(ncu).resolve().parent, "host/target-linux-*/nsys"))
    for root, pattern in (*places, *((Path("/"), pattern) for pattern in _INSTALLS)):
        if installed := [path for path in root.glob(pattern) if shutil.which(path)]:
            return max(installed, key=_version_order)
    return None


def why_absent() -> str:
    """A clause for when `locate` gives nothing."""
    named = os.environ.get("GAPLINE_NSYS")
    return f"GAPLINE_NSYS names {named}, which is not a program" if named else "nsys was not found"
