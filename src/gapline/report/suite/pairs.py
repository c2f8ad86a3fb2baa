"""Anti-patterns beside their fixed versions: what the trace names, and the predicted saving beside the measured one."""

from collections.abc import Iterator, Sequence
from statistics import median

from msgspec.structs import replace

from gapline.base.prose import Text, code, link, listing, say, sentences
from gapline.base.units import duration, percent, plural
from gapline.patterns.shared.pattern import Family
from gapline.report.blocks import Figure, Page, Part, Table, column, heading, page, table
from gapline.report.layout import titled_explanation
from gapline.report.suite.measured import MeasuredWorkload
from gapline.report.suite.summary import AntiPatternPair, Control, RecordedSummary
from gapline.report.suite.words import Case, is_unsettled, machines, measured_on
from gapline.report.timeline.figure import lane_chart


def _traced(measured: MeasuredWorkload) -> dict[str, Case]:
    cases = measured.ladder.to_dict("records")
    return {case["variant"]: case for case in cases if measured.step(case["label"])}


def _blocking_patterns(measured: MeasuredWorkload, case: Case) -> tuple[str, ...]:
    return tuple(finding.pattern for finding in measured.findings(case["label"]) if finding.family == Family.BLOCKING)


def pairs_of(measured: MeasuredWorkload) -> Iterator[AntiPatternPair]:
    cases = _traced(measured)
    for name, variant in measured.variants.items():
        if not (slow := cases.get(variant["fixes"])) or not (fixed := cases.get(name)):
            continue
        every = measured.findings(slow["label"])
        findings = [finding for finding in every if finding.family == Family.BLOCKING] or every[:1]
        savings = [finding.step_saving_ns for finding in findings]
        windows = [(case["variant"], *measured.traced.typical_window(case["label"])) for case in (slow, fixed)]
        chart = lane_chart(measured.timeline, windows)
        yield AntiPatternPair(
            slow=slow["variant"],
            fixed=name,
            findings=tuple(findings),
            predicted_ns=sum(filter(None, savings)) if savings and None not in savings else None,
            slow_ns=slow["median_ns"],
            fixed_ns=fixed["median_ns"],
            is_unsettled=is_unsettled(slow, fixed),
            left_in_fixed=_blocking_patterns(measured, fixed),
            figure=Figure(measured.figure_name(f"pair-{name}"), "Timelines of both variants", chart),
        )


def controls_of(measured: MeasuredWorkload) -> Iterator[Control]:
    """Their role is fixed, and they fix nothing."""
    for name, case in _traced(measured).items():
        if case["role"] == "fixed" and not measured.variants[name]["fixes"]:
            ranges = measured.diagnosis.ranges
            for own in ranges[ranges["range"] == case["label"]].to_dict("records"):
                yield Control(name, 1 - own["busy_ns"] / own["wall_ns"], _blocking_patterns(measured, case))


def conclusion(paired: Sequence[RecordedSummary]) -> Text:
    pairs = [pair for each in paired for pair in each.pairs]
    controls = [control for each in paired for control in each.controls]
    named = f"{sum(bool(pair.findings) for pair in pairs)} of {plural(len(pairs), 'anti-pattern')}"
    said = say("On {}, the trace shows a cause for {}", machines(paired), named)
    if errors := [abs(pair.error) for pair in pairs if pair.error is not None]:
        off = f"the predicted saving is typically off by {percent(median(errors))} of the slow variant's time"
        said = say("**{}, and {}.** At worst it is off by {}.", said, off, percent(max(errors)))
    else:
        said = say("**{}.**", said)
    alarms = sum(bool(pair.left_in_fixed) for pair in pairs) + sum(bool(control.patterns) for control in controls)
    clean = f"{plural(len(pairs), 'fixed version')} and {plural(len(controls), 'control')}"
    raised = f"{alarms or 'none'} {'have' if alarms > 1 else 'has'}"
    return sentences(said, f"Of the {clean}, {raised} a wait, copy or allocation finding.")


def pairs_page(recorded: Sequence[RecordedSummary]) -> Page:
    paired, title = [each for each in recorded if each.pairs], heading(1, "Sync anti-patterns")
    if not paired:
        return page(title, say("**No recorded workload has an anti-pattern with a fixed version.**"))
    pairs = [pair for each in paired for pair in each.pairs]
    controls = [control for each in paired for control in each.controls]
    found = (listing(map(code, each.patterns)) or "none" for each in controls)
    return page(
        title,
        conclusion(paired),
        _overview(pairs),
        "The prediction comes from the slow variant's trace alone, by simulating it with the fix. It is for the "
        "waits, copies and allocations found there or, with none, for the largest finding. The measured saving is the "
        "slow variant's time less its fixed version's, and the error is a share of the slow one's time. All times are "
        "without the profiler.",
        measured_on(paired),
        map(_section, pairs),
        bool(controls) and [heading(2, "Controls"), "These wait or block too, but should have nothing worth fixing."],
        table(
            column("Variant", (code(each.name) for each in controls)),
            column("GPU idle", (each.idle_share for each in controls), "share"),
            column("Wait, copy or allocation findings", found),
        ),
    )


def _title(pair: AntiPatternPair) -> Text:
    return say("`{}` and `{}`", pair.slow, pair.fixed)


def _overview(pairs: Sequence[AntiPatternPair]) -> Table | None:
    firsts = [next(iter(pair.findings), None) for pair in pairs]
    return table(
        column("Variant", (link(code(pair.slow), f"#{_title(pair)}") for pair in pairs)),
        column("Finding", (code(first.pattern) if first else "none" for first in firsts)),
        column("Line", (code(first.lines[0].location) if first and first.lines else "" for first in firsts)),
        column("Time", (pair.slow_ns for pair in pairs), "time"),
        column("Predicted saving", (pair.predicted_ns for pair in pairs), "time"),
        column("Measured", (pair.measured_ns for pair in pairs), "time"),
        column("Error", (pair.error for pair in pairs), "share"),
    )


def _section(pair: AntiPatternPair) -> Iterator[Part]:
    yield heading(2, _title(pair))
    yield (titled_explanation(replace(finding, saving=Text())) for finding in pair.findings)
    yield not pair.findings and say("**The trace shows no pattern that is worth fixing.**")
    yield pair.figure
    measured = duration(pair.measured_ns)
    if pair.predicted_ns is None:
        saved = say("the fixed version saves **{}**", measured)
    else:
        saved = say(
            "the predicted saving is **{}**, and the measured one **{}**", duration(pair.predicted_ns), measured
        )
    noise = " (which may be noise)" * pair.is_unsettled
    unpriced = bool(pair.findings) and pair.predicted_ns is None
    left = listing(map(code, pair.left_in_fixed))
    yield sentences(
        say("Of {} with no profiler, {}{}.", duration(pair.slow_ns), saved, noise),
        "The simulation does not reproduce this range, so there is no prediction." * unpriced,
        left and say("The fixed version still has {}.", left),
    )
