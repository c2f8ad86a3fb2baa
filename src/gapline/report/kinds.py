"""What a report says of the kinds of step, and of how the time is shared among them."""

from gapline.analysis.diagnosis import Diagnosis
from gapline.base.prose import Text, listing, say
from gapline.base.units import duration, percent, plural
from gapline.report.blocks import Table, column, parts, table
from gapline.report.model import Step
from gapline.report.names import name, range_name
from gapline.steps.marked import PASSES
from gapline.steps.profile import StepProfile
from gapline.steps.sorting import EVALUATION, TRAINING
from gapline.trace.arrays import NONE

_MOST_NAMED = 4


def main_kind(diagnosis: Diagnosis) -> StepProfile | None:
    """The one that takes most time, or in a benchmark that of the largest finding."""
    if diagnosis.found and diagnosis.found[0].step.is_a_range:
        return diagnosis.found[0].step
    return next(iter(diagnosis.kinds), None)


def name_of(diagnosis: Diagnosis, step: StepProfile) -> str:
    """One that nothing names is known by its place among the others."""
    return step.name or (f"loop {diagnosis.kinds.index(step) + 1}" if len(diagnosis.kinds) > 1 else step.unit or "all")


def step_record(diagnosis: Diagnosis, step: StepProfile) -> Step:
    pricing = diagnosis.pricing[step]
    is_priced = pricing.chosen.every and not step.time.distrust
    return Step(
        step.unit,
        step.count,
        round(step.step_ns),
        round(step.busy_ns),
        round(step.step_ns - pricing.saved_together) if is_priced else None,
        round(step.recorded_ns),
        step.time.source,
        step.rank if len(step.pids) > 1 else NONE,
        name_of(diagnosis, step),
    )


def a_step_of(step: StepProfile, article: str = "a") -> Text:
    """As in "a decode step", or "a run of `sync_each`"."""
    if step.name in (*PASSES, TRAINING, EVALUATION) and not step.is_a_range:
        return say("{}{} {} step", article, "n" * (step.name == EVALUATION), step.name)
    return (
        say("{} {} of {}", article, step.unit, range_name(step.name)) if step.name else say("{} {}", article, step.unit)
    )


def loops_beside(diagnosis: Diagnosis, step: StepProfile) -> list[StepProfile]:
    """Those of its process, with itself."""
    return [each for each in diagnosis.kinds if each.is_a_loop and step.pid in each.pids] if step.is_a_loop else []


def how_time_is_shared(diagnosis: Diagnosis, step: StepProfile) -> Text | str:
    kinds = loops_beside(diagnosis, step)
    if len(kinds) < 2:
        return ""
    total = sum(each.step_ns * each.count for each in kinds)
    shares = (
        say(
            "{} has {} ({} of {})",
            each.name if each.name in (*PASSES, TRAINING, EVALUATION) else name(each.name) or name_of(diagnosis, each),
            percent(each.step_ns * each.count / max(total, 1)),
            plural(each.count, "step"),
            duration(each.step_ns),
        )
        for each in kinds[:_MOST_NAMED]
    )
    return say("Of the time in steps, {}.", listing(shares))


def kinds_table(diagnosis: Diagnosis) -> Table | None:
    kinds = [step for step in diagnosis.kinds if step.is_a_loop]
    if len(kinds) < 2:
        return None
    several = len({step.pids for step in kinds}) > 1
    processes = (f"rank {step.rank}" if step.rank != NONE else str(step.pid) for step in kinds)
    return table(
        column("Kind", (name_of(diagnosis, step) for step in kinds)),
        column("Process", (process * several for process in processes)),
        column(
            "Range", (range_name(step.paths.text(step.paths.shared(step.call_path, step.weight))) for step in kinds)
        ),
        column("Main line", (name(_main_line(step)) for step in kinds)),
        column("Steps", (step.count for step in kinds), "count"),
        column("A step", (step.step_ns for step in kinds), "duration"),
        column("GPU idle", (step.idle_ns / max(step.step_ns, 1) for step in kinds), "share"),
        parts("In all", (step.step_ns * step.count for step in kinds), "duration"),
        top_of=len(kinds),
    )


def _main_line(step: StepProfile) -> str:
    return next(filter(None, step.time_by_line["location"]), "") if step.places.lines else ""
