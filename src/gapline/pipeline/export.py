"""The step that makes a recording of what a measurement left: its timings, and its traces once they are scrubbed."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gapline.base import files
from gapline.base.errors import GaplineError
from gapline.pipeline import locations, steady
from gapline.pipeline.project import Project
from gapline.pipeline.record import EXPORTED_FROM, NOTED, TIMINGS, raw_traces
from gapline.store import recording, traces
from gapline.store.kernels import KERNELS, Kernel, encode
from gapline.store.recording import OUTCOME
from nsys_tidy.scrub import scrub
from trace_tables.columns import Tables, length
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
    kernels = _judged(project.workloads[name].root, profiled / NOTED, manifest, tables)
    named.update(line.location for kernel in kernels for line in kernel.lines)
    manifest["anchors"] = project.sources(name, manifest).anchors(named)
    with suppress(GaplineError):  # a damaged recording is about to be replaced
        if last := recording.load(project.recordings / name).manifest:
            manifest = steady.carry_over(manifest, last)
    files.write_folder(out, recording.encode(manifest, *scrubbed) | ({KERNELS: encode(kernels)} if kernels else {}))
    files.write(out / EXPORTED_FROM, files.text_hash(profiled / TIMINGS))


def _judged(root: Path, noted: Path, manifest: dict[str, Any], parsed: Tables) -> list[Kernel]:
    """The longest kernel of each variant's best case."""
    if not noted.is_dir():
        return []
    from gapline import tables
    from gapline.analysis import timings
    from gapline.analysis.cases import TracedCases
    from gapline.edits.sources import Sources
    from gapline.kernels.inspection import inspect_cases

    trace, tuning = tables.as_trace(parsed), timings.case_table(manifest).set_index("label")["tuning"]
    found = inspect_cases(trace, TracedCases(trace).main_kernels(), noted, Sources(root.resolve()))
    return [replace(kernel, is_tuned=bool(tuning[kernel.case])) for kernel in found]
