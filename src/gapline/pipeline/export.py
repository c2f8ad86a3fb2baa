"""The step that makes a recording of what a measurement left: its timings, and its traces once they are scrubbed."""

from pathlib import Path

from gapline.base import files
from gapline.base.errors import GaplineError
from gapline.pipeline import locations
from gapline.pipeline.project import Project
from gapline.pipeline.record import TIMINGS, raw_traces
from gapline.store import recording, traces
from gapline.store.recording import OUTCOME
from nsys_tidy.scrub import scrub
from trace_tables.columns import length
from trace_tables.errors import TraceError
from trace_tables.scratch import private_folder


def export(project: Project, name: str, profiled: Path, out: Path) -> None:
    """After a failure, the recording is the last good one with the reason beside it."""
    if (profiled / OUTCOME).exists():
        last_good = files.read_folder(project.recordings / name)
        files.write_folder(out, last_good | {OUTCOME: (profiled / OUTCOME).read_bytes()})
        return
    manifest, scrubbed, named = files.read_json(profiled / TIMINGS), [], set[str]()
    for report in raw_traces(profiled, manifest):
        with private_folder() as scratch:
            trace = scratch / recording.TRACE
            try:
                scrub(report, trace)
                tables = traces.read(trace)
            except (TraceError, GaplineError) as error:
                raise GaplineError(str(error).replace(str(trace), str(report))) from None
            scrubbed.append(trace.read_bytes())
        if manifest["ceilings"] and not length(tables["calls"]):
            raise GaplineError(
                f"{report} holds no CUDA call, though the workload ran on the GPU. "
                "nsys is probably older than the driver: install a newer one."
            )
        named |= locations.named_in(tables)
    manifest["anchors"] = project.sources(name, manifest).anchors(named)
    files.write_folder(out, recording.encode(manifest, *scrubbed))
