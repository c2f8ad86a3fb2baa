"""The step that needs the GPU.

A workload's failure is a result, not a failed job: it is handed on as an outcome, so that the other workloads
and the index are still published. A fault of the set-up fails the job, and publishes nothing.
"""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gapline.base import files
from gapline.base.errors import GaplineError, WorkloadFailed, WorkloadSkipped
from gapline.base.progress import tell
from gapline.base.text import shorten, terminal
from gapline.capture import driver, machine, nsys, raw_files
from gapline.harness.measure import Measurement
from gapline.pipeline import loaded
from gapline.pipeline.project import ConfiguredCommand, HarnessScript, Project
from gapline.store import recording
from gapline.store.recording import OUTCOME, Outcome

TIMINGS, NOTED = "timings.json", "kernels"
EXPORTED_FROM = ".timings-hash"  # in a new recording. It is hidden, and so is not published


def is_exported(profiled: Path, recorded: Path) -> bool:
    mark, timings = recorded / EXPORTED_FROM, profiled / TIMINGS
    return mark.is_file() and timings.is_file() and mark.read_text() == files.text_hash(timings)


def raw_traces(folder: Path, timings: dict[str, Any]) -> list[Path]:
    count = len(timings["cases"]) if timings.get("kind") == recording.COMMAND else 1
    return [folder / recording.trace_name(number).replace(".sqlite.xz", ".nsys-rep") for number in range(count)]


@contextmanager
def _keeping_outcome(name: str, out: Path) -> Iterator[None]:
    shutil.rmtree(out, ignore_errors=True)
    raw_files.guard(out)
    try:
        yield
    except GaplineError as error:  # Snakemake deletes the output of a job that fails
        if kept := raw_files.keep(raw_files.recorded_in(out), out.parent):
            raise GaplineError(f"{error} What nsys recorded is in {kept}.") from None
        raise
    except (WorkloadFailed, WorkloadSkipped) as error:
        failed = isinstance(error, WorkloadFailed)
        outcome = (
            Outcome("failed", shorten(machine.redact(str(error)), 300)) if failed else Outcome("skipped", str(error))
        )
        print(f"{name} {outcome.status}: {terminal(str(error))}", file=sys.stderr)
        files.write(out / OUTCOME, outcome.encode())


def profile(project: Project, name: str, out: Path, *, processes: int, time_limit_s: float) -> None:
    """Leaves a workload's timings and raw traces in `out`, or why there are none."""
    workload, described = project.workloads[name], machine.describe()
    tell(f"measuring {name}")
    with _keeping_outcome(name, out):
        if isinstance(workload, ConfiguredCommand):
            from gapline.pipeline import commands

            with loaded.watching(project, workload) as sources:
                timings = commands.time(workload, processes, time_limit_s)
            commands.profile(workload, raw_traces(out, timings), time_limit_s)
        else:
            with loaded.watching(project, workload) as sources:
                timings = _measure_script(workload, raw_traces(out, {})[0], processes, time_limit_s)
        origin = {"date": datetime.now(UTC).date().isoformat(), **sources, "machine": described}
        files.write_json(out / TIMINGS, origin | timings)


def _measure_script(workload: HarnessScript, report: Path, processes: int, time_limit_s: float) -> dict[str, Any]:
    # As when the script is run by hand. Snakemake would hold NumPy's BLAS to --cores, and so change its times.
    for library in ("OMP", "GOTO", "OPENBLAS", "MKL", "NUMEXPR"):
        os.environ.pop(f"{library}_NUM_THREADS", None)
    with nsys.profiling(report, *(nsys.PROFILER_API_RANGE if driver.first_gpu() else ())) as profiler:
        measurement = Measurement(
            workload.script, time_limit_s, overrides=workload.parameters, noted=report.absolute().with_name(NOTED)
        )
        timings = measurement.time(processes, profiler)
    nsys.require_report(report)
    return timings
