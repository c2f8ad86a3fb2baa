"""What a report says of the steps, and of the rest of the run."""

from collections.abc import Iterator

from gapline.analysis.diagnosis import Diagnosis
from gapline.base.prose import Text, say
from gapline.base.units import duration, percent, plural
from gapline.report.blocks import Table, column, table
from gapline.report.findings import LineText
from gapline.report.names import name, range_name
from gapline.simulate.profiler import records_operators
from gapline.steps.profile import StepProfile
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
    kinds = [step for step in diagnosis.kinds if step.is_a_loop]
    if len(kinds) < 2:
        return None
    several = len({step.pid for step in kinds}) > 1
    processes = (f"rank {step.rank}" if step.rank != NONE else str(step.pid) for step in kinds)
    return table(
        column("Loop", range(1, len(kinds) + 1), "count"),
        column("Process", (process * several for process in processes)),
        column(
            "Range", (range_name(step.paths.text(step.paths.shared(step.call_path, step.weight))) for step in kinds)
        ),
        column("Main line", (name(next(filter(None, step.time_by_line["location"]), "")) for step in kinds)),
        column("Steps", (step.count for step in kinds), "count"),
        column("A step", (step.step_ns for step in kinds), "duration"),
        column("GPU idle", (step.idle_ns / max(step.step_ns, 1) for step in kinds), "share"),
        top_of=len(kinds),
    )


def lines_table(step: StepProfile, line_text: LineText) -> Table | None:
    lines = step.time_by_line
    top = lines[lines["gpu_ns"] + lines["idle_ns"] >= _SLIGHT_SHARE * step.step_ns].head(_MOST_LINES)
    if not any(top["location"]):
        return None
    return table(
        column("Line", (name(line) or "no line" for line in top["location"])),
        column("Source", (name(line_text(line).strip(), 60) for line in top["location"])),
        column("GPU busy", top["gpu_ns"], "time"),
        column("GPU idle", top["idle_ns"], "time"),
        top_of=len(lines),
    )


def method(step: StepProfile) -> Iterator[Text | str]:
    timing, unit = step.timing, step.unit or "run"
    traced = f"Under the profiler a {unit} took {duration(step.recorded_ns)}"
    if timing is None:
        yield say(
            "{}. Its time with no profiler is **an estimate**, which takes {} of the host's time around each call for "
            "the profiler's{}. `gapline run --steps` measures it, and `--step-ms` gives it.",
            traced,
            percent(step.time.overhead.share),
            ", and a cost for each operator and Python call that it recorded" * records_operators(step.calls.trace),
        )
    else:
        source = "was timed with tracing off" if timing.source == "timed" else "was given"
        taken_out = step.time.overhead.share and step.recorded_ns > step.step_ns and step.time.distrust != "timed"
        yield (
            f"{traced}. The {duration(step.step_ns)} with no profiler {source}"
            f"{', and the difference was taken out before the search' * bool(taken_out)}."
        )
    simulated = step.sample.size
    if step.is_a_loop:
        sample = f", of which a sample of {simulated:,} was simulated" if simulated < step.count else ""
        yield f"The figures are means over {plural(step.count, 'steady step')}{sample}."
    yield (
        "Savings come from simulating the calls with each fix made. With no fix, and only typical delays, the "
        f"simulation is {percent(abs(step.time.error))} from the recording."
    )
