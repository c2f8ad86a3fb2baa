"""What a report says of the steps, and of the rest of the run."""

from collections.abc import Iterator

from gapline.analysis.by_line import time_by_line
from gapline.analysis.diagnosis import Diagnosis
from gapline.analysis.loops import DiagnosedLoop
from gapline.base.prose import Text, say
from gapline.base.units import duration, percent, plural
from gapline.report.blocks import Table, column, table
from gapline.report.findings import LineText
from gapline.report.names import name, range_name
from gapline.simulate.profiler import records_operators
from gapline.trace.arrays import NONE

PHASES = {
    "before_gpu": "Before the GPU's first work",
    "set_up": "Set-up",
    "loading": "Compiling and loading code",
    "warm_up": "Warm-up steps",
    "steady": "Steady steps",
    "work": "The GPU's work",
    "pauses": "One-off pauses",
    "stall": "Steps with a one-off stall",
    "attributed": "Steps slowed to record their frames",
    "other_loops": "Other loops",
    "between": "Between steps",
    "after_steps": "After the last step",
    "after_gpu": "After the GPU's last work",
}

_SLIGHT_SHARE = 0.005
_MOST_LINES = 12


def phases_table(phases: dict[str, int]) -> Table | None:
    total = max(sum(phases.values()), 1)
    shown = {title: phases[phase] for phase, title in PHASES.items() if phases.get(phase, 0) >= _SLIGHT_SHARE * total}
    if len(shown) < 2:
        return None
    shares = [ns / total for ns in shown.values()]
    return table(column("The run", shown), column("Time", shown.values(), "duration"), column("Share", shares, "share"))


def loops_table(diagnosis: Diagnosis) -> Table | None:
    loops = [loop for loop in diagnosis.loops if loop.scope.loop != NONE]
    if len(loops) < 2:
        return None
    calls = [loop.loop for loop in loops]
    ranks = [int(each.calls.column("rank")[0]) for each in calls]
    several = len({loop.scope.pid for loop in loops}) > 1
    return table(
        column("Loop", range(1, len(loops) + 1), "count"),
        column(
            "Process",
            (
                (several and (f"rank {rank}" if rank != NONE else str(loop.scope.pid))) or ""
                for rank, loop in zip(ranks, loops, strict=True)
            ),
        ),
        column(
            "Range", (range_name(each.paths.text(each.paths.shared(each.path, each.per_step, 0.8))) for each in calls)
        ),
        column("Main line", (name(next(filter(None, time_by_line(loop)["location"]), "")) for loop in loops)),
        column("Steps", (loop.scope.count for loop in loops), "count"),
        column("A step", (loop.step_ns for loop in loops), "duration"),
        column("GPU idle", (1 - loop.busy_ns / max(loop.step_ns, 1) for loop in loops), "share"),
        top_of=len(loops),
    )


def lines_table(loop: DiagnosedLoop, line_text: LineText) -> Table | None:
    lines = time_by_line(loop)
    top = lines[lines["gpu_ns"] + lines["idle_ns"] >= _SLIGHT_SHARE * loop.step_ns].head(_MOST_LINES)
    if not any(top["location"]):
        return None
    return table(
        column("Line", (name(line) or "no line" for line in top["location"])),
        column("Source", (name(line_text(line).strip(), 60) for line in top["location"])),
        column("GPU busy", top["gpu_ns"], "time"),
        column("GPU idle", top["idle_ns"], "time"),
        top_of=len(lines),
    )


def method(loop: DiagnosedLoop) -> Iterator[Text | str]:
    scope, timing, unit = loop.scope, loop.timing, loop.scope.unit or "run"
    traced = f"Under the profiler a {unit} took {duration(loop.recorded_ns)}"
    if timing is None:
        yield say(
            "{}. Its time with no profiler is **an estimate**, which takes {} of the host's time around each call for "
            "the profiler's{}. `gapline run --steps` measures it, and `--step-ms` gives it.",
            traced,
            percent(loop.overhead.share),
            ", and a cost for each operator and Python call that it recorded"
            * records_operators(loop.loop.calls.trace),
        )
    else:
        source = "was timed with tracing off" if timing.source == "timed" else "was given"
        taken_out = loop.overhead.share and loop.recorded_ns > loop.step_ns and loop.distrust != "timed"
        yield (
            f"{traced}. The {duration(loop.step_ns)} with no profiler {source}"
            f"{', and the difference was taken out before the search' * bool(taken_out)}."
        )
    simulated = scope.simulated
    if scope.loop != NONE:
        sample = f", of which a sample of {simulated:,} was simulated" if simulated < scope.count else ""
        yield f"The figures are means over {plural(scope.count, 'steady step')}{sample}."
    yield (
        "Savings come from simulating the calls with each fix made. With no fix, and only typical delays, the "
        f"simulation is {percent(abs(loop.error))} from the recording."
    )
