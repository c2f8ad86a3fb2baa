"""Finds the nsys program."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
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
    "Run gapline doctor --install-nsys to install it for this user, with no root. Or install Nsight Systems, "
    "and put nsys on the PATH or name it in GAPLINE_NSYS."
)


def own_prefix() -> Path:
    """Where `gapline doctor --install-nsys` puts it."""
    return Path(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share"), "gapline/nsys")  # noqa: PTH111


def _version_order(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(path))]


def locate() -> Path | None:
    """The nsys named in GAPLINE_NSYS, else the first that works: gapline's own, on the PATH, or in a toolkit.

    If none works it is the first, so that the caller can show how that one fails.
    """
    if named := os.environ.get("GAPLINE_NSYS"):
        found = shutil.which(Path(named).expanduser() if named.startswith("~/") else named)
        return Path(found).absolute() if found else None
    return next(filter(_works, _installed()), None) or next(_installed(), None)


def _installed() -> Iterator[Path]:
    yield from filter(shutil.which, own_prefix().absolute().glob(_UNDER_PREFIX[1]))
    for folder in os.get_exec_path():
        if found := shutil.which("nsys", path=folder or "."):
            yield Path(found).absolute()
    prefixes = [os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")]
    prefixes.append(sys.prefix)  # a conda environment that was never activated
    places = [(Path(prefix), pattern) for prefix in prefixes if prefix for pattern in _UNDER_PREFIX]
    if ncu := shutil.which("ncu"):
        places.append((Path(ncu).resolve().parent, "host/target-linux-*/nsys"))
    for root, pattern in (*places, *((Path("/"), pattern) for pattern in _INSTALLS)):
        yield from sorted(filter(shutil.which, root.glob(pattern)), key=_version_order, reverse=True)


def _works(nsys: Path) -> bool:
    """The CUDA toolkit's bin/nsys is a script that starts the real one, which is often not installed."""
    try:
        with nsys.open("rb") as file:
            if file.read(2) != b"#!":
                return True
        done = subprocess.run([nsys, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0 and b"Nsight Systems version" in done.stdout


def why_absent() -> str:
    """A clause for when `locate` gives nothing."""
    named = os.environ.get("GAPLINE_NSYS")
    return f"GAPLINE_NSYS names {named}, which is not a program" if named else "nsys was not found"
