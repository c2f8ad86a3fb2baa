"""One cause in words, for the comment, an annotation and SARIF alike."""

from typing import NamedTuple

from gapline.base.prose import Text, join, plain, say
from gapline.base.units import duration, percent, signed
from gapline.base.verdict import Change, Verdict
from gapline.compare.noise import direction_of
from gapline.compare.result import Cause, Comparison, Diff, Reason
from gapline.patterns import patterns
from gapline.report.diff import words
from gapline.report.names import name

_MOST_REASONS = 4
_LABELS = {
    Verdict.FASTER: "Faster",
    Verdict.SAME: "Too small to count",
    Verdict.INCONCLUSIVE: "Inconclusive",
    Verdict.SLOWER: "Not in the best configuration, which is faster",
}
_TITLES = {  # for a rise, and for a fall
    "work": ("More work for the GPU", "Less work for the GPU"),
    "transfers": ("More data to and from the host", "Less data to and from the host"),
    "best": ("Another configuration is the best",) * 2,
    "time": ("A longer time", "A shorter time"),
}


class Entry(NamedTuple):
    rule: str  # a pattern's name, or the kind of its main reason
    label: str  # how it fares at the gate, unless it is a regression
    title: Text
    place: Text
    cost: Text
    details: list[Text | str]


def entry_of(diff: Diff, cause: Cause) -> Entry:
    one, main = diff.comparisons[cause.comparisons[0]], next(iter(cause.reasons), None)
    at = f"{cause.passage.path}:{cause.passage.line}" if cause.passage else main.inside or main.location if main else ""
    fixes = [reason.details["fix"] for reason in cause.reasons if "fix" in reason.details and reason.head > reason.base]
    details = words.sentences(one, cause.reasons, _MOST_REASONS, priced=main if _has_a_figure(cause) else None)
    details += [say("Fix: {}", fix) for fix in fixes[:1] if cause.effect == "regression"]
    rule = "time" if main is None else main.name if main.kind == "finding" else main.kind
    place = say("at {}", name(at, 200)) if at else Text()
    return Entry(rule, _label(one), _title(cause, main), place, _cost(one, cause), details)


def _label(one: Comparison) -> str:
    """It gives the reason why a change is no regression, as a bare "passes" would contradict a title that says more."""
    if one.regression:
        return ""
    return _LABELS[one.verdict] if one.change else "No verdict on time"


def _title(cause: Cause, main: Reason | None) -> Text:
    if main and main.kind == "finding":
        return plain(patterns()[main.name].title + " is gone" * (not main.head))
    if main and main.kind == "kernel":
        direction = direction_of(Change(**main.details["change"]), 0)
        return say(
            "The kernel {} {}", name(main.name), ("has another block", "takes longer", "takes less time")[direction]
        )
    if main and main.kind == "work" and not main.cost_ns:
        return plain("Other work for the GPU")
    if main and main.kind == "count":
        return plain(f"{'More' if main.head > main.base else 'Fewer'} {main.name.replace('_', ' ')}")
    kind = main.kind if main and main.kind in _TITLES else "time"
    return plain(_TITLES[kind][cause.cost_ns < 0])


def _has_a_figure(cause: Cause) -> bool:
    """A finding that the simulation could not price weighs as much as the time moved, which is no figure of its own."""
    signs = [reason for reason in cause.reasons if reason.cost_ns]
    return bool(signs) and all(any(reason.details.get("saving_ns", [True])) for reason in signs[:1])


def _cost(one: Comparison, cause: Cause) -> Text:
    unit = "a step" if one.by_step else "a call" if one.workload and not one.profiled else "a run"
    whole, times = (
        join([unit, words.subject(one, bare=True)], " of "),
        f"{duration(one.base_ns)} → {duration(one.head_ns)}",
    )
    moved = f"{times}, {signed(one.change.estimate)}" if one.change else ""
    if not _has_a_figure(cause):
        is_telling = moved and not words.noise_hides(one)
        return say("The measured time of {} is {}.", whole, moved) if is_telling else say("In {}:", whole)
    amount = duration(abs(cause.cost_ns)), percent(abs(cause.cost_ns) / one.base_ns)
    cost = say("**It adds {} ({}) to {}.**" if cause.cost_ns > 0 else "**It saves {} ({}) of {}.**", *amount, whole)
    if words.noise_hides(one):
        return join([cost, f"The measured time, {times}, is too noisy to show that."])
    return join([cost, moved and f"The measured time is {moved}."])
