"""The page that opens the reports, and the other roll-ups by their files' names."""

from collections import Counter
from collections.abc import Sequence
from statistics import geometric_mean, median

from gapline.base.prose import Text, code, link, listing, say, sentences
from gapline.base.units import number, plural
from gapline.report.blocks import Alert, Figure, Page, Table, bullets, column, heading, page, table
from gapline.report.charts import Roofline, RooflinePoint
from gapline.report.suite.block_sweeps import sweeps_page
from gapline.report.suite.pairs import pairs_page
from gapline.report.suite.summary import RecordedSummary, Summary
from gapline.report.suite.words import machines, measured_on

RESULT_COLUMNS = ("workload", "variant", "role", "config", "gpu", "median_ns", "low_ns", "high_ns", "verified")

_PAIRS = "sync_antipatterns.md"
_CONTENTS = {
    link("Block sweeps", "block_sweeps.md"): "the best shape for each kernel, and what the usual one loses",
    link("Sync anti-patterns", _PAIRS): "where the GPU idles, the line that causes it, and what the fix saves",
    link("results.csv", "results.csv"): "every variant and configuration",
}


def roll_up_pages(summaries: Sequence[Summary]) -> dict[str, Page]:
    recorded = [each.recorded for each in summaries if each.recorded]
    amiss = Counter(each.status for each in summaries if each.status != "ok")
    tally = listing(f"{count} {status}" for status, count in amiss.items())
    index = page(
        heading(1, "Reports"),
        (_failure(each) for each in summaries if each.status == "failed"),
        sentences(_conclusion(recorded), tally and say("Of {}: {}.", plural(len(summaries), "workload"), tally)),
        _roofline(recorded),
        _workloads(summaries),
        bullets(say("{}: {}.", *entry) for entry in _CONTENTS.items()),
        measured_on(recorded),
    )
    return {"README.md": index, "block_sweeps.md": sweeps_page(recorded), _PAIRS: pairs_page(recorded)}


def _failure(summary: Summary) -> Alert:
    kept = "Its page and figures are from its last good run." if summary.recorded else ""
    return Alert("caution", (sentences(say("`{}` failed: {}", summary.name, code(summary.reason)), kept),))


def _conclusion(recorded: Sequence[RecordedSummary]) -> Text:
    bests = {each.name: each.best for each in recorded if each.best}
    speeds = {name: best.speed_over_library for name, best in bests.items() if best.speed_over_library}
    if not speeds:
        where = machines(recorded)
        return say("**{} recorded{}.**", plural(len(recorded), "workload"), where and say(" on {}", where))
    ahead = f"{sum(best.beats_library for best in bests.values())} of the {plural(len(speeds), 'workload')}"
    top, mean = max(speeds, key=speeds.__getitem__), number(geometric_mean(speeds.values()))
    return sentences(
        say("**On {}, a custom kernel beats the library in {} with both.**", machines(recorded), ahead),
        f"It is {mean} times as fast on average (geometric),",
        say("and at most {} times, in `{}`.", number(speeds[top]), top),
    )


def _workloads(summaries: Sequence[Summary]) -> Table | None:
    def best_kernel(recorded: RecordedSummary | None) -> Text | str:
        if recorded and recorded.best:
            return recorded.best.name
        return link(plural(len(recorded.pairs), "pair"), _PAIRS) if recorded and recorded.pairs else ""

    bests = [each.recorded and each.recorded.best for each in summaries]
    return table(
        column("Workload", (link(code(each.name), f"{each.name}.md") for each in summaries)),
        column("Best kernel", (best_kernel(each.recorded) for each in summaries)),
        column("Time", (best and best.median_ns for best in bests), "duration"),
        column("Speed over the library", (best and best.speed_over_library for best in bests), "number"),
        column("Over NumPy", (best and best.speed_over_cpu for best in bests), "number"),
        column("Rate", (best.rate if best else "" for best in bests)),
        column("Peak GPU memory", (each.recorded and each.recorded.peak_gpu_bytes for each in summaries), "bytes"),
        column("Status", (each.note for each in summaries)),
    )


def _point(recorded: RecordedSummary) -> RooflinePoint | None:
    if not (recorded.ceilings and (best := recorded.best) and best.work):
        return None
    intensity, rate = best.work[0] / best.work[1], best.work[0] / best.median_ns * 1e9
    library = best.speed_over_library and rate / best.speed_over_library
    return RooflinePoint(recorded.name, recorded.precision, intensity, rate, library)


def _roofline(recorded: Sequence[RecordedSummary]) -> Page:
    if not (able := [*filter(_point, recorded)]):
        return ()
    gpu = Counter(each.gpu for each in able).most_common(1)[0][0]
    shown = [each for each in able if each.gpu == gpu]
    peaks = {
        precision: median(each.ceilings["flops_per_s"] for each in shown if each.precision == precision)
        for precision in sorted({each.precision for each in shown})
    }
    bandwidth = median(each.ceilings["bytes_per_s"] for each in shown)
    left_out = listing(code(each.name) for each in able if each.gpu != gpu)
    return page(
        Figure("figures/roofline", "Roofline", Roofline(tuple(filter(None, map(_point, shown))), bandwidth, peaks)),
        left_out and say("The chart is for {}, so it leaves out {}.", gpu, left_out),
    )
