"""What a report says of the time outside the steady steps."""

from collections.abc import Iterator

from gapline.analysis.diagnosis import Diagnosis
from gapline.analysis.phases import Spent, stalls
from gapline.base.prose import Text, join, say
from gapline.base.units import duration, percent, plural
from gapline.report.blocks import Table, column, parts, table
from gapline.report.names import in_a_sentence, name, place, range_name
from gapline.steps.outliers import ATTRIBUTED, STALL, STEADY
from gapline.trace import notes
from gapline.trace.arrays import among
from gapline.trace.model import Trace

PHASES = {
    "before_gpu": "Before the GPU's first work",
    "set_up": "Set-up",
    "loading": "Compiling and loading code",
    "capture": "Capturing CUDA graphs",
    "warm_up": "Warm-up steps",
    "steady": "Steady steps",
    "work": "The GPU's work",
    "pauses": "One-off pauses",
    "stall": "Steps with a one-off stall",
    "attributed": "Steps slowed to record their frames",
    "other_loops": "Other kinds of step",
    "between": "Between steps",
    "after_steps": "After the last step",
    "after_gpu": "After the GPU's last work",
}

_LONG_NS = 500_000_000  # which someone who waits for the run would notice
_NAMED_SHARE = 0.05  # of the run, from which a stall is in the headline
_PLACED_SHARE = 0.2  # of some time, from which its place is worth naming


def phases_table(phases: dict[str, Spent]) -> Table | None:
    total = sum(spent.ns for spent in phases.values())
    shown = {title: phases[phase] for phase, title in PHASES.items() if phase in phases and phases[phase].ns}
    if len(shown) < 2:
        return None
    places = [
        (name(spent.location) or range_name(spent.range)) if spent.share >= _PLACED_SHARE else Text()
        for spent in shown.values()
    ]
    return table(
        column("The run", shown),
        parts("Time", (spent.ns for spent in shown.values()), "duration"),
        parts("Share", (spent.ns / total for spent in shown.values()), "share"),
        column(
            "Most of it at",
            (at and say("{} ({})", at, percent(spent.share)) for at, spent in zip(places, shown.values(), strict=True)),
        ),
    )


def outside_the_steps(diagnosis: Diagnosis, phases: dict[str, Spent]) -> Iterator[Text]:
    """Sentences for the headline, where that time is much of the run."""
    total = max(sum(spent.ns for spent in phases.values()), 1)
    for stall in stalls(diagnosis):
        if stall.ns >= _NAMED_SHARE * total:
            yield _stalled(stall.ns, _where(stall), stall.ns / total)
    yield from later_stalls(diagnosis.trace)
    phase, most = max(phases.items(), key=lambda each: each[1].ns)
    is_whole = not (ATTRIBUTED in phases and phases[ATTRIBUTED].ns)
    if is_whole and phase not in (STEADY, STALL, "work", "other_loops") and most.ns >= _LONG_NS:
        where = _where(most)
        where = where and say(", {} of it {}", percent(most.share), where)
        yield say(
            "The run took {}. Its longest part, at {}: {}{}.",
            duration(total),
            duration(most.ns),
            in_a_sentence(PHASES[phase]),
            where,
        )


def later_stalls(trace: Trace) -> Iterator[Text]:
    """Those that `gapline run --steps` saw after its capture."""
    for work in notes.rare_work(trace.marks):
        if not work.every and work.share >= _NAMED_SHARE:
            yield _stalled(work.ns, place(work.lines[0], "") if work.lines else Text(), work.share)


def only_a_capture(trace: Trace) -> Text:
    """For a trace with no step, if that is why."""
    captured = int((trace.calls["captured"] & among(trace.calls["kind"], "launch")).sum())
    if not captured:
        return Text()
    return say(
        "**This trace shows the capture of a CUDA graph, and no step.** Its {} only went into the graph, and ran "
        "nothing, so the GPU's idle time says nothing of the program. Record again once the graphs are captured.",
        plural(captured, "launch", "launches"),
    )


def steps_with_no_work(diagnosis: Diagnosis) -> Text:
    """For a trace with no step, if that is why."""
    pids = diagnosis.steps["pid"].unique().tolist()
    if not (line := next(filter(None, (notes.step_line(diagnosis.trace.marks, pid) for pid in pids)), "")):
        return Text()
    return say(
        "**The loop at {} gave the GPU no work in its steady steps, so there is nothing to diagnose.** If it only "
        "prepares data, name a line of the loop that uses the GPU with `--step-line FILE:LINE`. If it uses the GPU "
        "every so many steps, raise `--steps`.",
        name(line.removeprefix("@")),
    )


def _where(spent: Spent) -> Text:
    return place(spent.location, spent.range) if spent.share >= _PLACED_SHARE else Text()


def _stalled(ns: float, where: Text, share: float) -> Text:
    said = "One step stalled {}, which is {} of the run, and is left out of the step's figures."
    return say(said, join([f"for {duration(ns)}", where]), percent(share))
