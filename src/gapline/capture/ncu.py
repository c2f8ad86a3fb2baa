"""Runs Nsight Compute, which reads the GPU's counters by running single kernels several times over."""

import csv
import os
import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gapline.base.errors import GaplineError, WorkloadFailed
from gapline.capture.launch import Profiler
from gapline.store.counters import CountedLine, Launch
from nsys_tidy.locate import locate
from trace_tables.scratch import private_folder

# From a kernel's mangled name, and a file and a line as the compiler had them, to a line of the user's or nothing.
Locate = Callable[[str, str, int], str]

# What may set `sm__throughput`, by a part of its counter's name. The first that fits.
UNITS = {
    "float64": "fp64",
    "tensor": "tensor",
    "special": "pipe_xu",
    "arithmetic": "pipe_(?:alu|fma|fp16|shared)",
    "instructions": r"sm__issue_active|sm__inst_executed\.",
    "requests": "",  # loads, stores, shuffles and the like
}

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
_BY_LINE = (
    "L2 Theoretical Sectors Global",
    "L2 Theoretical Sectors Global Ideal",
    "L1 Wavefronts Shared",
    "L1 Wavefronts Shared Ideal",
)
_INSTALLS = ("usr/local/cuda*/bin/ncu", "opt/nvidia/nsight-compute/*/ncu")
_NOT_PERMITTED = (
    "this user may not read the GPU's counters. On Linux, run as root, or put `options nvidia "
    "NVreg_RestrictProfilingToAdminUsers=0` in a file in /etc/modprobe.d and reboot. On a Jetson, only root may. "
    "Under WSL2, allow all users in the NVIDIA Control Panel on Windows, under Developer, Manage GPU Performance "
    "Counters."
)
_IN_USE = "another program is reading the GPU's counters, as DCGM or a second ncu does. Stop it, and try again."


def program() -> Path:
    nsys = locate()
    around_nsys = [folder / "ncu" for folder in nsys.resolve().parents[:3]] if nsys else []
    installed = [path for pattern in _INSTALLS for path in sorted(Path("/").glob(pattern), reverse=True)]
    if found := next(filter(None, (shutil.which(str(path)) for path in ["ncu", *around_nsys, *installed])), None):
        return Path(found)
    raise GaplineError(
        "ncu was not found. Install Nsight Compute (conda-forge has nsight-compute), and put it on the PATH."
    )


def words(folder: Path, *filters: str, by_line: bool = False) -> list[str]:
    """Those that go before a command, which then leaves its counters in the folder."""
    metrics = [*_METRICS.values(), f"breakdown:{_METRICS['arithmetic']}"]
    return [
        str(program()),
        "--clock-control=none",  # or it lowers the clocks, for everyone who shares the GPU
        "--cache-control=none",  # or data that a step finds in the L2 cache comes from device memory
        "--target-processes=all",
        f"--export={folder / 'counters'}",
        f"--log-file={folder / 'log'}",
        f"--metrics={','.join(metrics)}",
        *["--section=SourceCounters", "--import-source=yes"] * by_line,
        *filters,
    ]


def within(name: str, domains: Sequence[str], *, any_thread: bool) -> list[str]:
    """Filters for the launches in an NVTX range, whether it is pushed or started. Older versions of ncu do not know
    the option that `any_thread` needs."""

    def escaped(text: str) -> str:
        return re.sub(r"[@,\[\]/*+]", r"\\\g<0>", text.replace("\\", "\\\\"))

    ranges = [f"{escaped(domain)}@" * bool(domain) + escaped(name) for domain in domains or [""]]
    included = [f"--nvtx-include={each}{pushed}" for each in ranges for pushed in ("/", "")]
    return ["--nvtx", *included, *["--nvtx-push-pop-scope=process"] * any_thread]


@contextmanager
def counting(*filters: str) -> Iterator[tuple[Profiler, list[Launch]]]:
    """What to run a command under, and a list that holds its launches once the block is left."""
    launches: list[Launch] = []
    with private_folder() as scratch:
        try:
            yield Profiler(words(scratch, *filters), scratch), launches
        except WorkloadFailed:
            _raise_complaint(scratch, "ERROR")  # which would be why it failed
            raise
        launches += launches_in(scratch)


def launches_in(folder: Path, locate: Locate | None = None) -> list[Launch]:
    """Their names are mangled."""
    report = folder / "counters.ncu-rep"
    launches = read(_printed(report, "--page=raw")) if report.exists() else []
    if not launches:
        _raise_complaint(folder, "ERROR|WARNING")
        raise GaplineError("ncu gave none, and no reason.")
    if locate:
        lines = read_lines(_printed(report, "--page=source", "--print-source=cuda,sass"), locate)
        launches = [replace(launch, lines=lines.get(launch.full_name, ())) for launch in launches]
    return launches


def _printed(report: Path, *page: str) -> str:
    """By a second ncu, since it writes numbers as its locale does, and the program must keep its own."""
    command = [
        str(program()),
        f"--import={report}",
        "--csv",
        "--print-units=base",
        "--print-kernel-base=mangled",
        *page,
    ]
    done = subprocess.run(command, env=os.environ | {"LC_ALL": "C"}, capture_output=True, check=False)
    return done.stdout.decode(errors="replace")


def _number(text: str | None) -> float | None:
    """A counter that the GPU lacks is absent, or n/a."""
    return float(text.replace(",", "")) if text and re.fullmatch(r"[\d,.]+", text) else None


def read(printed: str) -> list[Launch]:
    """From ncu's raw page, whose second row holds the units."""
    units, *rows = list(csv.DictReader(line for line in printed.splitlines() if line.startswith('"'))) or [{}]
    launches = []
    for row in rows:
        found = {name: _number(row.get(metric)) for name, metric in _METRICS.items()}
        values = {
            name: value and round(value / (100 if units[_METRICS[name]] == "%" else 1), 4)
            for name, value in found.items()
        }
        if None not in (values["duration_ns"], values["arithmetic"], values["memory"]):
            figures: dict[str, Any] = {name: value or 0 for name, value in values.items()} | {"dram": values["dram"]}
            grid, block = (tuple(map(int, re.findall(r"\d+", row[f"{part} Size"]))) for part in ("Grid", "Block"))
            ranges = next((text for heading, text in row.items() if "Push/Pop_Range" in heading), "")
            case = re.search(r"<default domain>:(.*?):none", ranges)
            launches.append(
                Launch(
                    row["Kernel Name"], grid, block, **figures, case=case[1] if case else "", unit=_busiest_unit(row)
                )
            )
    return launches


def _busiest_unit(row: Mapping[str, str]) -> str:
    parts = [
        name
        for name in row
        if name.startswith(("sm__", "idc__")) and name.endswith(_SHARE) and name != _METRICS["arithmetic"]
    ]
    shares = {name: _number(row[name]) or 0 for name in parts}
    # Where two tie, as float64 does with the pipe that it shares, the one that says more is taken.
    busiest = [name for name, share in shares.items() if share == max(shares.values())]
    return next((unit for unit, part in UNITS.items() if any(re.search(part, name) for name in busiest)), "")


def read_lines(printed: str, locate: Locate) -> dict[str, tuple[CountedLine, ...]]:
    """By kernel, from its last launch. ncu does not escape the source's quotes, so rows are read from their end."""
    found: dict[str, dict[str, CountedLine]] = defaultdict(dict)
    heads = {"File Path": [""], "Function Name": [""], "Line No": [""]}
    for first, *others in (line[1:-1].split('","') for line in printed.splitlines() if line.startswith('"')):
        if first in heads:
            heads[first] = others
        elif first.isdigit() and (location := locate(heads["Function Name"][0], heads["File Path"][0], int(first))):
            cells = dict(zip(reversed(heads["Line No"]), reversed(others), strict=False))
            if any(amounts := [_number(cells.get(name)) or 0 for name in _BY_LINE]):
                found[heads["Function Name"][0]][location] = CountedLine(location, *amounts)
    return {kernel: tuple(lines.values()) for kernel, lines in found.items()}


def _raise_complaint(folder: Path, levels: str) -> None:
    log = (folder / "log").read_text(errors="replace") if (folder / "log").exists() else ""
    if "ERR_NVGPUCTRPERM" in log:
        raise GaplineError(_NOT_PERMITTED)
    if "driver resource was unavailable" in log:
        raise GaplineError(_IN_USE)
    if said := re.search(f"^==(?:{levels})== (?!Note:)(.*)", log, re.MULTILINE):
        raise GaplineError(f"ncu said: {said[1][:300]}")
