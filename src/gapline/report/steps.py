"""What a report says of one kind of step: who owns its time, and where its figures come from."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gapline.base.prose import Text, say
from gapline.base.units import duration, percent, plural
from gapline.report.blocks import Page, column, page, parts, table
from gapline.report.findings import LineText
from gapline.report.layout import MOST_ROWS
from gapline.report.names import name, range_name
from gapline.simulate.profiler import LIKELY_SHARES, records_operators
from gapline.steps.profile import StepProfile
from gapline.trace import notes

_SLIGHT_SHARE = 0.001  # of a step


def owning_time(table: pd.DataFrame, owner: str, step: StepProfile) -> pd.DataFrame:
    """The rows of a step's time by line or by range that have a name, and enough of its time to be shown."""
    matters = np.maximum(table["gpu_ns"] + table["idle_ns"], table["host_ns"]) >= _SLIGHT_SHARE * step.step_ns
    return table[matters & (table[owner] != "")]


def owners(step: StepProfile, line_text: LineText) -> Page:
    """By line, or with none, by range."""
    by_line = bool(step.places.lines) and step.time_by_line["location"].any()
    every = (
        step.time_by_line.rename(columns={"location": "owner"})
        if by_line
        else step.time_by_range.rename(columns={"range": "owner"})
    )
    if (top := owning_time(every, "owner", step).head(MOST_ROWS)).empty:
        return ()
    ahead_ns = step.step_ns - every["host_ns"].sum()
    return page(
        table(
            column("Line", map(name, top["owner"])) if by_line else column("Range", map(range_name, top["owner"])),
            column("Source", (name(line_text(line).strip(), 60) if by_line else "" for line in top["owner"])),
            parts("Host", top["host_ns"], "time", step.step_ns),
            parts("Of that, in calls", top["call_ns"], "time", every["call_ns"].sum()),
            parts("Of that, waiting", top["wait_ns"], "time", every["wait_ns"].sum()),
            parts("GPU busy", top["gpu_ns"], "time", step.busy_ns),
            parts("GPU idle", top["idle_ns"], "time", step.idle_ns),
            top_of=len(top),
        ),
        "The host's time adds up to the step, and so does the GPU's. The GPU is busy with the work that was launched "
        "there, and idle while the host is there."
        + f" For {duration(ahead_ns)} of the rest, the host is ahead of the GPU."
        * bool(ahead_ns > 0.05 * step.step_ns),
    )


def method(step: StepProfile) -> Iterator[Text | str]:
    time = step.time
    if step.is_a_loop and (line := notes.step_line(step.trace.marks, step.pid)):
        yield say("A step is one turn of the loop at {}.", name(line.removeprefix("@")))
    traced = f"Under the profiler a {step.unit or 'run'} took {duration(step.recorded_ns)}"
    if step.timing is None:
        yield say(
            "{}. Its time with no profiler is **an estimate**, which takes {} of the host's time around each call for "
            "the profiler's{}.{} `gapline run --steps` measures it, and `--step-ms` gives it.",
            traced,
            percent(time.overhead.share),
            ", and a cost for each operator and Python call that it recorded" * records_operators(step.trace),
            " That is more than usual, as the host was busy and its pace unsteady, so the estimate is for a quiet one."
            * (time.overhead.share > LIKELY_SHARES[1]),
        )
    else:
        source = "was timed with tracing off" if time.source == "timed" else "was given"
        taken_out = time.overhead.share and step.recorded_ns > step.step_ns and time.distrust != "timed"
        yield (
            f"{traced}. The {duration(step.step_ns)} with no profiler {source}"
            f"{', and the difference was taken out before the search' * bool(taken_out)}."
        )
    if step.is_a_loop:
        sample = f", of which a sample of {step.sample.size:,} was simulated" * (step.sample.size < step.count)
        yield f"The figures are means over {plural(step.count, 'steady step')}{sample}."
    yield (
        "Savings come from simulating the calls with each fix made. With no fix, and only typical delays, the "
        f"simulation is {percent(abs(time.error))} from the recording."
    )
