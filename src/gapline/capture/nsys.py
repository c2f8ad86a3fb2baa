"""How nsys is told to profile, and what it means when it leaves no report."""

import ctypes
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from gapline.base.errors import GaplineError
from nsys_tidy.locate import INSTALL_HINT, locate, why_absent

# None of these needs privileges. CPU sampling and context switches would.
_TRACING = ("--trace=cuda,nvtx", "--sample=none", "--cpuctxsw=none", "--cuda-graph-trace=node")
# The default end of a range kills the program, and hides its exit code.
PROFILER_API_RANGE = ("--capture-range=cudaProfilerApi", "--capture-range-end=stop")
_LONG_NAMES = {
    "-c": "--capture-range",
    "-d": "--duration",
    "-f": "--force-overwrite",
    "-o": "--output",
    "-p": "--nvtx-capture",
    "-s": "--sample",
    "-t": "--trace",
    "-y": "--delay",
}

LIBDW_CURE = "Install libdw: apt install libdw1, or dnf install elfutils-libs."


def program() -> Path:
    if found := locate():
        return found
    raise GaplineError(f"Profiling needs nsys, and {why_absent()}. {INSTALL_HINT}")


def version() -> str:
    nsys = program()
    try:
        said = subprocess.run([nsys, "--version"], capture_output=True, text=True, errors="replace", timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GaplineError(f"{nsys} does not run: {error}. {INSTALL_HINT}") from error
    if found := re.search(r"version (\d+\.\d+\.\d+)", said.stdout):
        return found[1]
    raise GaplineError(f"{nsys} does not run: {(said.stderr or said.stdout).strip()[:200]} {INSTALL_HINT}")


def has_libdw() -> bool:
    try:
        ctypes.CDLL("libdw.so.1")
    except OSError:
        return False
    return True


def _flag_name(word: str) -> str:
    return word.partition("=")[0] if word.startswith("--") else _LONG_NAMES.get(word[:2], word)


def overridden(defaults: Sequence[str], flags: Sequence[str]) -> list[str]:
    """The defaults that `flags` do not set again."""
    given = set(map(_flag_name, flags))
    return [flag for flag in defaults if _flag_name(flag) not in given]


def profile_command(report: Path, *flags: str) -> list[str]:
    """The words that go before a command to profile it into `report`."""
    if "--output" in map(_flag_name, flags):
        raise GaplineError("gapline names the trace itself, so nsys cannot be given -o or --output.")
    output = str(report.absolute()).replace("%", "%%")  # nsys expands %p, %h and %q{NAME}
    return [
        str(program()),
        "profile",
        *overridden((*_TRACING, "--force-overwrite=true"), flags),
        f"--output={output}",
        *flags,
    ]


def captured(report: Path) -> bool:
    return report.exists() or report.with_suffix(".qdstrm").exists()


def require_report(report: Path) -> None:
    """nsys exits with 0 when it writes no report, so look for one and name the cause."""
    if report.exists():
        return
    if captured(report):
        cure = "Reinstall nsys: its importer does not run." if has_libdw() else LIBDW_CURE
        raise GaplineError(f"nsys captured the run, but could not turn it into a report. {cure}")
    raise GaplineError(
        "nsys wrote no report, because the capture range never opened or nsys could not attach. "
        "If nsys is older than the GPU's driver, install a newer one."
    )
