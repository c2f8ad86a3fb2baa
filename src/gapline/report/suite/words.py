"""Phrases that several pages share."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gapline.base.prose import Text, code, join, listing, say, sentences
from gapline.base.units import number, percent
from gapline.base.verdict import SMALLEST_CHANGE, Verdict, compare
from gapline.report.blocks import Alert, warning
from gapline.report.names import machine, with_code
from gapline.report.suite.summary import RecordedSummary, Summary
from gapline.store.recording import Outcome

Case = Mapping[Any, Any]


def paragraphs(docstring: str) -> Iterator[Text]:
    """A docstring, in which its `code` and its paragraphs are the only markup."""
    return (with_code(" ".join(paragraph.split())) for paragraph in re.split(r"\n\s*\n", docstring.strip()))


def skip_note(reason: str) -> Text:
    cause, found, packages = reason.partition(": pip install ")
    if not found:
        return say("Skipped, as {}.", reason.removesuffix("."))
    return say("Skipped, as {}. To install it: {}", cause, code(f"pip install {packages}"))


def stale_warning(name: str, changed: Sequence[str]) -> Alert | None:
    said = "This page is stale: {} changed after it was recorded. Record it again on a GPU with {}."
    return warning(say(said, listing(map(code, changed)), record_command(name))) if changed else None


def record_command(name: str) -> Text:
    return code(f"snakemake --cores 1 reports/{name}")


def summary_of(
    name: str, outcome: Outcome | None, recorded: RecordedSummary | None, changed: Sequence[str] = ()
) -> Summary:
    if outcome:
        note = say("Failed: {}", code(outcome.reason)) if outcome.status == "failed" else skip_note(outcome.reason)
        return Summary(name, outcome.status, outcome.reason, note, recorded)
    if recorded is None:
        return Summary(name, "unrecorded", "it has not been run on a GPU yet", say("Not recorded yet"), None)
    if changed:
        reason = say("{} changed since the recording", listing(map(code, changed)))
        return Summary(name, "stale", str(reason), say("Stale: {}", reason), recorded)
    return Summary(name, "ok", "", Text(), recorded)


def machines(recorded: Sequence[RecordedSummary]) -> Text:
    return listing(dict.fromkeys(machine(each.gpu) for each in recorded))


def measured_on(recorded: Sequence[RecordedSummary]) -> Text:
    """With no date, which would rewrite this line whenever one workload is profiled again."""
    runs: dict[str, list[Text]] = {}
    for each in recorded:
        runs.setdefault(each.set_up, []).append(code(each.name))
    where = [join([run, listing(names)], ": ") if len(runs) > 1 else run for run, names in runs.items()]
    stale = listing(code(each.name) for each in recorded if each.stale)
    return sentences(
        *(say("Measured on {}.", each) for each in where),
        stale and say("**Stale:** the sources of {} have changed since.", stale),
    )


def relative_speed(ratio: float) -> str:
    if abs(math.log(ratio)) < SMALLEST_CHANGE:
        return "as fast"
    return f"{number(ratio)} times as fast" if ratio > 1 else f"{number(1 / ratio)} times as slow"


def verdict_on(case: Case, other: Case) -> Verdict:
    """Whether a case is faster than the other."""
    return compare(other["process_ns"], case["process_ns"]).verdict()


def is_unsettled(case: Case, other: Case) -> bool:
    return verdict_on(case, other) not in (Verdict.FASTER, Verdict.SLOWER)


def speed_against(case: Case, other: Case) -> Text:
    """Such as "2.1 times as fast as `x`". It says so where noise leaves the order open."""
    speed = relative_speed(other["median_ns"] / case["median_ns"])
    unsettled = speed != "as fast" and is_unsettled(case, other)
    return say("{} as `{}`{}", speed, other["variant"], " (which may be noise)" * unsettled)


def rate_and_share(case: Case, precision: str) -> str:
    """The case's rate against whichever ceiling bounds it, or nothing if the workload declares no amounts."""
    if math.isnan(case["share"]):
        return ""
    if case["share"] == case["bytes_share"]:
        return f"{number(case['bytes_per_s'] / 1e9)} GB/s, {percent(case['share'])} of the copy bandwidth"
    return f"{number(case['flops_per_s'] / 1e12)} TFLOP/s, {percent(case['share'])} of the {precision} ceiling"
