"""The history's page, with a chart for each workload and GPU, and the regressions that the diff finds."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gapline.base.prose import Text, code, join, say
from gapline.base.text import shorten
from gapline.base.units import percent, plural
from gapline.compare.result import Cause, Comparison, Diff
from gapline.history.trends import WorkloadTrend
from gapline.report.blocks import Figure, Page, Table, column, heading, known, page, table, warning
from gapline.report.charts import Trend, Trends
from gapline.report.diff import words
from gapline.report.diff.entries import entry_of
from gapline.report.names import machine
from gapline.store.recording import COMMAND

_MOST_TRENDS, _MOST_REGRESSIONS = 36, 10

Diffs = Mapping[tuple[str, str], Diff]  # by the hashes of the base and the head


class _Regression(NamedTuple):
    diff: Diff
    cause: Cause
    comparisons: list[Comparison]  # of one workload, the most telling first

    @property
    def share(self) -> float:
        """What the cause adds to the time."""
        return self.cause.cost_ns / self.diff.comparisons[self.cause.comparisons[0]].base_ns


def history_page(trends: Sequence[WorkloadTrend], diffs: Diffs) -> Page:
    sections: dict[str, Page] = {}
    every: list[_Regression] = []
    for trend in trends:
        name = f"{trend.workload[:60]} {trend.gpu[:40]}".lower()
        stem = "trends/" + re.sub(r"\W+", "-", name, flags=re.ASCII).strip("-")
        figure = f"{stem}-{len(sections)}" if stem in sections else stem
        every += (found := sorted(_regressions(trend, diffs), key=lambda one: -one.share))
        sections[figure] = page(
            heading(2, say("{} on {}", code(trend.workload), machine(trend.gpu))),
            Figure(figure, "Each variant's time by commit", _chart(trend, found)),
            _table(trend, found[:_MOST_REGRESSIONS]),
            len(found) > _MOST_REGRESSIONS and f"And {len(found) - _MOST_REGRESSIONS:,} smaller ones.",
        )
    unjudged = len({pair for trend in trends for pair in trend.pairs} - diffs.keys())
    return page(
        heading(1, "History"),
        _conclusion(every) if diffs else None,
        unjudged > 0 and warning(f"The recordings of {plural(unjudged, 'commit')} could not be compared."),
        say(
            "Each point is a variant's best time on the usual problem, with its interval, at a commit that changed "
            "the results. A triangle marks what `gapline diff` calls a regression."
        ),
        sections.values(),
    )


def _regressions(trend: WorkloadTrend, diffs: Diffs) -> Iterator[_Regression]:
    for diff in (diffs[pair] for pair in trend.pairs if pair in diffs):
        for cause in (cause for cause in diff.causes if cause.effect == "regression"):
            if own := [one for at in cause.comparisons if (one := diff.comparisons[at]).workload == trend.workload]:
                yield _Regression(diff, cause, own)


def _conclusion(found: Sequence[_Regression]) -> Text:
    if not (top := max(found, key=lambda one: one.share, default=None)):
        return say("**There is no regression from one commit to the next.**")
    where = words.subject(top.comparisons[0], bare=True)
    return say("**The largest regression is {}, in {}, at commit `{}`.**", percent(top.share), where, top.diff.head[:7])


def _chart(trend: WorkloadTrend, found: Sequence[_Regression]) -> Trends:
    slower = {(one.diff.head, each.name, each.config) for one in found for each in one.comparisons}
    slower |= {(commit, COMMAND, config) for commit, _, config in slower}  # a command's ranges have no series
    cases = trend.results[["hash", "variant", "config"]].itertuples(index=False)
    marked = {(commit, variant) for commit, variant, config in cases if (commit, variant, config) in slower}
    best = trend.best
    commits = {commit: number for number, commit in enumerate(dict.fromkeys(best["hash"]))}
    rose = [point in marked for point in zip(best["hash"], best["variant"], strict=True)]
    best = best.assign(commit=best["hash"].map(commits), rose=rose)
    each_series = list(best.groupby("series", sort=False)[["commit", "median_ns", "low_ns", "high_ns", "rose"]])
    shown = (
        Trend(str(series), tuple(tuple(map(known, point)) for point in points.itertuples(index=False)))
        for series, points in each_series[-_MOST_TRENDS:]
    )
    return Trends(tuple(commits), tuple(shown))


def _table(trend: WorkloadTrend, found: Sequence[_Regression]) -> Table | None:
    commits = {
        row["hash"]: f"{row['date'][:10]} {shorten(row['subject'], 60)}" for row in trend.results.to_dict("records")
    }
    entries = [entry_of(one.diff, one.cause) for one in found]
    return table(
        column("Commit", (commits.get(one.diff.head, one.diff.head[:7]) for one in found)),
        column("Cause", (join([entry.title, entry.place], ", ") for entry in entries)),
        column("Variant", (words.subject(one.comparisons[0]) for one in found)),
        column("Before", (one.comparisons[0].base_ns for one in found), "duration"),
        column("After", (one.comparisons[0].head_ns for one in found), "duration"),
        column("In full", (say("`gapline diff {} {}`", one.diff.base[:10], one.diff.head[:10]) for one in found)),
    )
