"""Runs Nsight Compute, which reads the GPU's counters by running single kernels several times over."""

import csv
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gapline.base.errors import GaplineError, WorkloadFailed
from gapline.capture import jobs
from gapline.capture.turns import Version
from gapline.store.counters import Launch
from nsys_tidy.locate import locate
from trace_tables.scratch import private_folder

_SHARE = ".avg.pct_of_peak_sustained_elapsed"
_METRICS = {
    "duration_ns": "gpu__time_duration.sum",
    "arithmetic": f"sm__throughput{_SHARE}",
    "memory": f"gpu__compute_memory_throughput{_SHARE}",
    "dram": f"gpu__dram_throughput{_SHARE}",
    "occupancy": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "waves": "launch__waves_per_multiprocessor",
    "instructions": "smsp__inst_executed.sum",
    "l2_sectors": "lts__t_sectors.sum",
}
_INSTALLS = ("usr/local/cuda*/bin/ncu", "opt/nvidia/nsight-compute/*/ncu")
_NOT_PERMITTED = (
    "this user may not read the GPU's counters. On Linux, run as root, or put `options nvidia "
    "NVreg_RestrictProfilingToAdminUsers=0` in a file in /etc/modprobe.d and reboot. Under WSL2, allow all users in "
    "the NVIDIA Control Panel on Windows, under Developer, Manage GPU Performance Counters."
)


def program() -> Path:
    nsys = locate()
    around_nsys = [folder / "ncu" for folder in nsys.resolve().parents[:3]] if nsys else []
    installed = [path for pattern in _INSTALLS for path in sorted(Path("/").glob(pattern), reverse=True)]
    if found := next(filter(None, (shutil.which(str(path)) for path in ["ncu", *around_nsys, *installed])), None):
        return Path(found)
    raise GaplineError(
        "ncu was not found. Install Nsight Compute (conda-forge has nsight-compute), and put it on the PATH."
    )


@contextmanager
def counting(*filters: str) -> Iterator[tuple[list[str], list[Launch]]]:
    """The words that go before a command, and a list that holds its launches once the block is left."""
    launches: list[Launch] = []
    with private_folder() as scratch:
        log = Path(scratch, "log")
        log.touch()
        output = ["--csv", "--page=raw", "--print-units=base", f"--log-file={log}"]
        metrics = f"--metrics={','.join(_METRICS.values())}"
        # By default ncu would lower the GPU's clocks, for everyone who shares it.
        words = [str(program()), "--clock-control=none", "--target-processes=all", *output, metrics, *filters]
        try:
            yield words, launches
        except WorkloadFailed:
            _raise_complaint(log.read_text(errors="replace"), "ERROR")  # which would be why it failed
            raise
        launches += read(log.read_text(errors="replace"))


def read(log: str) -> list[Launch]:
    """From ncu's CSV, whose second row holds the units, and which is mixed with its messages."""
    units, *rows = list(csv.DictReader(line for line in log.splitlines() if line.startswith('"'))) or [{}]
    launches = []
    for row in rows:
        with suppress(ValueError, KeyError, AttributeError):  # a counter that this GPU lacks is "n/a"
            scale = {name: 0.01 if units[metric] == "%" else 1 for name, metric in _METRICS.items()}
            values = {
                name: round(float(row[metric].replace(",", "")) * scale[name], 4) for name, metric in _METRICS.items()
            }
            grid, block = (tuple(map(int, re.findall(r"\d+", row[f"{part} Size"]))) for part in ("Grid", "Block"))
            ranges = next((text for heading, text in row.items() if "Push/Pop_Range" in heading), "")
            case = re.search(r"<default domain>:(.*?):none", ranges)
            launches.append(Launch(row["Kernel Name"], grid, block, case=case[1] if case else "", **values))
    if not launches:
        _raise_complaint(log, "ERROR|WARNING")
        raise GaplineError("ncu gave none, and no reason.")
    return launches


def _raise_complaint(log: str, levels: str) -> None:
    if "ERR_NVGPUCTRPERM" in log:
        raise GaplineError(_NOT_PERMITTED)
    if said := re.search(f"^==(?:{levels})== (?!Note:)(.*)", log, re.MULTILINE):
        raise GaplineError(f"ncu said: {said[1][:300]}")


def of_command(version: Version, names: str, skipped: int, counted: int, *, seconds: float) -> list[Launch]:
    """Runs a program until it has made some launches of the kernels whose names fit a regular expression."""
    chosen = ["--kernel-name-base=mangled", f"--kernel-name=regex:{names}", f"--launch-skip={skipped}"]
    with counting(*chosen, f"--launch-count={counted}", "--kill=yes") as (words, launches):
        try:
            log = next(Path(word.partition("=")[2]) for word in words if word.startswith("--log-file="))
            with Path(os.devnull).open("wb") as nowhere, version.sandbox() as sandbox:
                jobs.timed([*words, *version.command], {}, nowhere, seconds, sandbox, [log.parent])
        except subprocess.TimeoutExpired:
            raise GaplineError(f"the program had not launched those kernels again after {seconds:.0f} s.") from None
    return launches
