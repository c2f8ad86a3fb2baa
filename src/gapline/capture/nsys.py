"""How nsys is told to profile, and what it means when it leaves no report."""

import ctypes
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from gapline.base.errors import GaplineError
from gapline.capture import raw_files
from gapline.capture.launch import Profiler
from gapline.capture.sockets import short_folder
from nsys_tidy.kinds import is_whole_report
from nsys_tidy.locate import INSTALL_HINT, locate, why_absent

# None of these needs privileges. CPU sampling and context switches would.
_TRACING = ("--trace=cuda,nvtx", "--cuda-graph-trace=node")
RECORDING = ("--sample=none", "--cpuctxsw=none", "--force-overwrite=true")
# XLA's ranges carry strings that nsys's importer often cannot find, and it then drops all the later events.
_WITHOUT_XLAS_RANGES = "--nvtx-domain-exclude=TSL"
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

LIBDW_HINT = (
    "Install libdw: apt install libdw1, or dnf install elfutils-libs. With no root: gapline doctor --install-nsys"
)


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
    if (found := locate()) and any(found.parent.parent.glob("*/libdw.so.1")):  # beside its importer
        return True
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


def _working_in(scratch: Path) -> list[str]:
    return ["env", f"TMPDIR={scratch}", str(program())]


def stop_command(profiler: Profiler, session: str) -> list[str]:
    return [*_working_in(profiler.scratch), "stop", f"--session={session}"]


@contextmanager
def _with_private_scratch(words: Sequence[str], temporary: str | None = None) -> Iterator[Profiler]:
    """nsys lets every user read its temporary files, which hold the environment. So it gets a folder of its own for
    them, and the program gets `temporary`, or else the one that it would have had."""
    temporary = temporary or os.environ.get("TMPDIR")
    restored = [f"TMPDIR={temporary}"] if temporary else ["-u", "TMPDIR"]
    with short_folder() as scratch:
        yield Profiler([*_working_in(scratch), *words, "env", *restored], scratch)


def ready_to_record() -> AbstractContextManager[Profiler]:
    """For a command of which nothing is recorded until it runs `nsys start`."""
    return _with_private_scratch(["launch", *_TRACING, "--wait=primary"])  # which can leave out no domain of ranges


def output_flag(report: Path) -> str:
    return "--output=" + str(report.absolute()).replace("%", "%%")  # nsys expands %p, %h and %q{NAME}


@contextmanager
def profiling(report: Path, *flags: str, temporary: str | None = None) -> Iterator[Profiler]:
    """For profiling a command into `report`, whose folder must be private. `temporary` is the command's TMPDIR."""
    if "--output" in map(_flag_name, flags):
        raise GaplineError("gapline names the trace itself, so nsys cannot be given -o or --output.")
    chooses_domains = any(flag.startswith("--nvtx-domain-") for flag in flags)
    defaults = (*_TRACING, *RECORDING, *[_WITHOUT_XLAS_RANGES] * (not chooses_domains))
    words = ["profile", *overridden(defaults, flags), output_flag(report), *flags]
    with _with_private_scratch(words, temporary) as profiler:
        yield profiler
        for stranded in profiler.scratch.glob("nsys-report-*.nsys-rep"):  # if it could not be moved to its place
            shutil.move(stranded, report.parent)
    if not report.exists() and (first := report.with_suffix(".1.nsys-rep")).exists():  # of a range that repeats
        first.rename(report)
    for path in raw_files.recorded_in(report.parent):
        path.chmod(0o600)


def captured(report: Path) -> bool:
    return report.exists() or any(report.parent.glob("*.qdstrm"))


def written(report: Path) -> bool:
    """Whether nsys has done with a capture. It keeps back its messages until it exits, so they cannot tell."""
    with suppress(OSError):
        return is_whole_report(report)
    return False


def require_report(report: Path) -> None:
    """nsys exits with 0 when it writes no report, so look for one and name the cause."""
    if report.exists():
        return
    if captured(report):
        hint = "Reinstall nsys: its importer does not run." if has_libdw() else LIBDW_HINT
        raise GaplineError(f"nsys captured the run, but could not turn it into a report. {hint}")
    raise GaplineError(
        "nsys wrote no report, because the capture range never opened or nsys could not attach. "
        "If nsys is older than the GPU's driver, install a newer one."
    )
