"""The step that needs the GPU, and the export that makes a recording of what it leaves.

A workload's failure is a result, not a failed job: it is handed on as an outcome, so that the other workloads
and the index are still published. A fault of the set-up fails the job, and publishes nothing.
"""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gapline.base import files
from gapline.base.errors import GaplineError, WorkloadFailed, WorkloadSkipped
from gapline.base.text import shorten, terminal
from gapline.capture import machine, nsys, raw_files
from gapline.harness.measure import Measurement
from gapline.pipeline import commands, loaded
from gapline.pipeline.project import Command, Project, Source
from gapline.store import recording
from gapline.store.recording import OUTCOME, Outcome
from nsys_tidy.scrub import scrub
from trace_tables.errors import TraceError
from trace_tables.scratch import private_folder

_TIMINGS = "timings.json"


def _raw_traces(folder: Path, timings: dict[str, Any]) -> list[Path]:
    count = len(timings["cases"]) if timings.get("kind") == recording.COMMAND else 1
    return [folder / recording.trace_name(number).replace(".sqlite.xz", ".nsys-rep") for number in range(count)]


@contextmanager
def _keeping_outcome(source: Source | Command, out: Path) -> Iterator[None]:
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
        print(f"{source.name} {outcome.status}: {terminal(str(error))}", file=sys.stderr)
        files.write(out / OUTCOME, outcome.encode())


def profile(source: Source | Command, out: Path, *, processes: int, time_limit_s: float) -> None:
    """Leaves a workload's timings and raw traces in `out`, or why there are none."""
    described = machine.describe()
    print(f"gapline: measuring {source.name}", file=sys.stderr)
    with _keeping_outcome(source, out):
        with loaded.watching(Project(), source) as hashes:
            if isinstance(source, Command):
                timings = commands.time(source, processes, time_limit_s)
            else:
                timings = _measure_script(source, _raw_traces(out, {})[0], processes, time_limit_s)
        if isinstance(source, Command):
            commands.profile(source, _raw_traces(out, timings), time_limit_s)
        origin = {"date": datetime.now(UTC).date().isoformat(), "sources": hashes, "machine": described}
        files.write_json(out / _TIMINGS, origin | timings)


def _measure_script(source: Source, report: Path, processes: int, time_limit_s: float) -> dict[str, Any]:
    # As when the script is run by hand. Snakemake would hold NumPy's BLAS to --cores, and so change its times.
    for library in ("OMP", "GOTO", "OPENBLAS", "MKL", "NUMEXPR"):
        os.environ.pop(f"{library}_NUM_THREADS", None)
    with ExitStack() as stack:

        def profiler(uses_gpu: bool) -> list[str]:
            return stack.enter_context(nsys.profiling(report, *(nsys.PROFILER_API_RANGE if uses_gpu else ()))).prefix

        timings = Measurement(source.script, time_limit_s, overrides=source.parameters).time(processes, profiler)
    nsys.require_report(report)
    return timings


def export(profiled: Path, last_good: Path, out: Path) -> None:
    """Makes the new recording, or after a failure the last good one with the reason beside it."""
    if (profiled / OUTCOME).exists():
        files.write_folder(out, files.read_folder(last_good) | {OUTCOME: (profiled / OUTCOME).read_bytes()})
        return
    timings = files.read_json(profiled / _TIMINGS)
    files.write_folder(out, recording.encode(timings, *map(_scrubbed, _raw_traces(profiled, timings))))


def _scrubbed(report: Path) -> bytes:
    with private_folder() as scratch:
        try:
            scrub(report, scratch / recording.TRACE)
        except TraceError as error:
            raise GaplineError(str(error)) from error
        return (scratch / recording.TRACE).read_bytes()
