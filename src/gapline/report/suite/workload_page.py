"""One workload's page, with the summary that the roll-ups are made from."""

from collections.abc import Iterator

from msgspec.structs import replace

from gapline.base.prose import Text, code, join, link, say, sentences
from gapline.base.units import number
from gapline.report.blocks import Figure, Page, folded, heading, page, warning
from gapline.report.charts import Bars
from gapline.report.health import health_messages
from gapline.report.suite import block_sweeps, ladder, pairs, scaling, words
from gapline.report.suite.measured import MeasuredWorkload, Subject
from gapline.report.suite.summary import Summary
from gapline.store.recording import Outcome


def unrecorded_page(subject: Subject, outcome: Outcome | None) -> tuple[Page, Summary]:
    summary = words.summary_of(subject.name, outcome, None)
    return page(
        heading(1, code(subject.name)),
        say("**There is no measurement of this workload.** {}.", summary.note),
        words.paragraphs(subject.description),
        say("To record it, run this on a machine with a GPU: {}", words.record_command(subject.name)),
    ), summary


def workload_page(measured: MeasuredWorkload, outcome: Outcome | None) -> tuple[Page, Summary]:
    subject, best, cases = measured.subject, measured.ladder, measured.cases
    recorded = replace(
        measured.recorded(ladder.best_variant(measured), checked=True),
        sweeps=tuple(block_sweeps.sweeps_of(measured)),
        pairs=tuple(pairs.pairs_of(measured)),
        controls=tuple(pairs.controls_of(measured)),
        peak_gpu_bytes=measured.manifest.get("peak_gpu_bytes"),
    )
    bars = Bars(tuple(zip(best["variant"], best["role"], best["median_ns"], strict=True)))
    about_pairs = link("Sync anti-patterns", "sync_antipatterns.md")
    return page(
        heading(1, code(subject.name)),
        words.stale_warning(subject.name, measured.changed_files),
        pairs.conclusion([recorded]) if recorded.pairs and not recorded.best else ladder.conclusion(measured),
        words.paragraphs(subject.description),
        bool(recorded.pairs) and say("{} shows each pair's line, timelines and savings.", about_pairs),
        recorded.gpu and map(warning, health_messages(measured.trace, "warning")),
        not best.empty and Figure(measured.figure_name("times"), "Time for one call of each variant", bars),
        ladder.times_table(measured, best, against_library=True),
        scaling.sections(measured),
        heading(2, "Step by step"),
        ladder.variant_sections(measured, recorded.sweeps),
        heading(2, "How it was measured"),
        sentences(*_method(measured)),
        len(cases) > len(best)
        and folded("Every configuration", ladder.times_table(measured, cases, against_library=False)),
    ), words.summary_of(subject.name, outcome, recorded, measured.changed_files)


def _method(measured: MeasuredWorkload) -> Iterator[Text | str]:
    manifest, machine = measured.manifest, measured.manifest["machine"]
    versions = [
        f"{library} {version}" for library, version in [("nsys", machine["nsys"]), *manifest["libraries"].items()]
    ]
    yield f"Recorded on {measured.provenance}, with {', '.join(versions)}. The host's CPU is {machine['cpu']}."
    if problem := manifest["problem"]:
        yield say("The problem is {}.", join((code(f"{key}={value}") for key, value in problem.items()), ", "))
    yield f"Times are medians without the profiler, and intervals come from the spread between {measured.processes}."
    yield measured.kept
    yield f"Every result was within {manifest['tolerance']:g} of the float64 reference."
    if ceilings := measured.ceilings:
        yield (
            f"In the same processes a copy reached {number(ceilings['bytes_per_s'] / 1e9)} GB/s (read plus written), "
            f"and {manifest['precision']} arithmetic {number(ceilings['flops_per_s'] / 1e12)} TFLOP/s. A share is of "
            "whichever of these ceilings is nearer. A kernel that reads more than it writes can pass the copy."
        )
