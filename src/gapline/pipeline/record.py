"""The steps that need the GPU, and the export that makes a recording of what they leave.

A workload's failure is a result, not a failed job: it is handed on as an outcome, so that the other workloads
and the index are still published. A fault of the set-up fails the job, and publishes nothing.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gapline.base import files
from gapline.base.errors import GaplineError, WorkloadFailed, WorkloadSkipped
from gapline.base.text import shorten, terminal
from gapline.capture import driver, machine, nsys
from gapline.harness.measure import Measurement
from gapline.pipeline import commands, loaded
from gapline.pipeline.project import Command, Project, Source
from gapline.store import recording
from gapline.store.recording import OUTCOME, Outcome
from nsys_tidy.scrub import scrub
from trace_tables.errors import TraceError

_TIMINGS = "timings.json"


def _raw_traces(folder: Path, timings: dict[str, Any]) -> list[Path]:
    count = len(timings["cases"]) if timings.get("kind") == recording.COMMAND else 1
    return [folder / recording.trace_name(number).replace(".sqlite.xz", ".nsys-rep") for number in range(count)]


@contextmanager
def _keeping_outcome(source: Source | Command, out: Path) -> Iterator[None]:
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    try:
        yield
    except (WorkloadFailed, WorkloadSkipped) as error:
        failed = isinstance(error, WorkloadFailed)
        outcome = (
            Outcome("failed", shorten(machine.redact(str(error)), 300)) if failed else Outcome("skipped", str(error))
        )
        print(f"{source.name} {outcome.status}: {terminal(str(error))}", file=sys.stderr)
        files.write(out / OUTCOME, outcome.encode())


def time(source: Source | Command, out: Path, *, processes: int, time_limit_s: float) -> None:
    described = machine.describe()
    print(f"gapline: measuring {source.name}", file=sys.stderr)
    with _keeping_outcome(source, out):
        with loaded.watching(Project(), source) as hashes:
            if isinstance(source, Command):
                timings = commands.time(source, processes, time_limit_s)
            else:
                timings = Measurement(source.script, time_limit_s, overrides=source.parameters).time(processes)
        origin = {"date": datetime.now(UTC).date().isoformat(), "sources": hashes, "machine": described}
        files.write_json(out / _TIMINGS, origin | timings)


def profile(source: Source | Command, timed: Path, out: Path, *, time_limit_s: float) -> None:
    with _keeping_outcome(source, out):
        if (timed / OUTCOME).exists():
            shutil.copy(timed / OUTCOME, out)
            return
        timings = files.read_json(timed / _TIMINGS)
        _require_same_gpu(source.name, timings["machine"]["gpu"])
        files.write(out / ".gitignore", "*\n")  # in case the project's own does not cover results/
        reports = _raw_traces(out, timings)
        if isinstance(source, Command):
            commands.profile(source, reports, time_limit_s)
            return
        profiler = nsys.profile_command(reports[0], *(nsys.PROFILER_API_RANGE if timings["uses_gpu"] else ()))
        Measurement(source.script, time_limit_s, overrides=source.parameters).trace(timings["paces"], profiler)
        nsys.require_report(reports[0])


def _require_same_gpu(name: str, timed_on: str) -> None:
    """On a cluster the two jobs may be given different models, and a recording names one."""
    gpu = driver.first_gpu()
    if (here := gpu.name if gpu else "") != timed_on:
        raise GaplineError(
            f"{name} was timed on {timed_on or 'no GPU'}, and this job has {here or 'none'}. "
            f"Ask for one model of GPU, and run with -F reports/{name}."
        )


def export(timed: Path, profiled: Path, last_good: Path, out: Path) -> None:
    """Makes the new recording, or after a failure the last good one with the reason beside it."""
    if (profiled / OUTCOME).exists():
        files.write_folder(out, files.read_folder(last_good) | {OUTCOME: (profiled / OUTCOME).read_bytes()})
        return
    timings = files.read_json(timed / _TIMINGS)
    manifest = {key: value for key, value in timings.items() if key not in ("paces", "uses_gpu")}
    files.write_folder(out, recording.encode(manifest, *map(_scrubbed, _raw_traces(profiled, timings))))


def _scrubbed(report: Path) -> bytes:
    with tempfile.TemporaryDirectory(prefix="gapline-") as scratch:
        try:
            scrub(report, Path(scratch, recording.TRACE))
        except TraceError as error:
            raise GaplineError(str(error)) from error
        return Path(scratch, recording.TRACE).read_bytes()
