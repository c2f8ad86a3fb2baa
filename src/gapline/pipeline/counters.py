"""The step that adds Nsight Compute's counters to a recording. Where it cannot, the recording goes on as it was."""

from pathlib import Path

from gapline.base import files
from gapline.base.errors import GaplineError, WorkloadFailed, WorkloadSkipped
from gapline.base.progress import tell
from gapline.capture import driver, ncu
from gapline.harness.measure import Measurement
from gapline.pipeline.pages import measured_cases
from gapline.pipeline.project import HarnessScript, Project
from gapline.report.suite.block_sweeps import worth_counting
from gapline.report.suite.measured import MeasuredWorkload
from gapline.store import counters, recording
from gapline.store.counters import COUNTERS, Launch


def add(project: Project, name: str, recorded: Path, out: Path, time_limit_s: float) -> None:
    content, stored, source = files.read_folder(recorded), recording.load(recorded), project.workloads[name]
    if isinstance(source, HarnessScript) and stored.manifest and not stored.is_command and COUNTERS not in content:
        (measured,) = measured_cases(project, name, stored)
        try:
            if labels := worth_counting(measured):
                content[COUNTERS] = counters.encode(_count(source, measured, labels, time_limit_s))
        except (GaplineError, WorkloadFailed, WorkloadSkipped) as error:
            tell(f"{name} has no counters: {error}")
    out.mkdir(parents=True, exist_ok=True)
    files.write_folder(out, content)


def _count(source: HarnessScript, measured: MeasuredWorkload, labels: list[str], time_limit_s: float) -> list[Launch]:
    """The longest kernel of each case."""
    if (gpu := driver.first_gpu()) is None or gpu.name != measured.gpu:
        raise GaplineError(f"it was recorded on {measured.machine}, and must be counted on the same kind of GPU.")
    if measured.changed_files:
        raise GaplineError("its recording is stale. Profile it again.")
    tell(f"counting {source.name}")
    with ncu.counting("--profile-from-start=off", "--nvtx") as (profiler, launches):
        Measurement(source.script, time_limit_s, overrides=source.parameters).run_once(labels, profiler)
    longest = {launch.case: launch for launch in sorted(launches, key=lambda launch: launch.duration_ns)}
    return [longest[label] for label in labels if label in longest]
