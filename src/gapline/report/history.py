"""The history's page, with a chart for each workload and GPU."""

import re
from collections.abc import Sequence

import pandas as pd

from gapline.base.prose import Text, code, say
from gapline.base.text import shorten
from gapline.base.units import percent
from gapline.history.trends import SMALLEST_RISE, rises
from gapline.report.blocks import Figure, Page, Table, column, heading, known, page, table
from gapline.report.charts import Trend, Trends
from gapline.report.names import machine, name

_MOST_TRENDS, _MOST_RISES = 36, 10


def history_page(trends: Sequence[tuple[str, str, pd.DataFrame]]) -> Page:
    sections: dict[str, Page] = {}
    for workload, gpu, trend in trends:
        stem = "trends/" + re.sub(r"\W+", "-", f"{workload[:60]} {gpu[:40]}".lower(), flags=re.ASCII).strip("-")
        figure = f"{stem}-{len(sections)}" if stem in sections else stem
        sections[figure] = page(
            heading(2, say("{} on {}", code(workload), machine(gpu))),
            Figure(figure, "Each variant's time by commit", _chart(trend)),
            _rise_table(rises(trend).head(_MOST_RISES)),
        )
    return page(
        heading(1, "History"),
        _conclusion([rises(trend) for _, _, trend in trends]),
        say(
            "Each point is a variant's best time on the usual problem, with its interval, at a commit that changed "
            "the results. A triangle marks a rise of {} or more whose intervals do not overlap. A host that was "
            "busier that day can cause one, so ask `gapline diff`.",
            percent(SMALLEST_RISE),
        ),
        sections.values(),
    )


def _conclusion(risen: Sequence[pd.DataFrame]) -> Text:
    top = max((each.iloc[0] for each in risen if len(each)), key=lambda rise: rise["rise"], default=None)
    if top is None:
        return say("**No variant's time rose beyond its interval from one commit to the next.**")
    variant = say("{} {}", code(top["workload"]), name(top["series"]))
    return say("**The largest rise is {}, in {}, at commit `{}`.**", percent(top["rise"]), variant, top["hash"][:7])


def _chart(trend: pd.DataFrame) -> Trends:
    commits = {commit: number for number, commit in enumerate(dict.fromkeys(trend["hash"]))}
    trend = trend.assign(commit=trend["hash"].map(commits), rose=trend.index.isin(rises(trend).index))
    each_series = list(trend.groupby("series", sort=False)[["commit", "median_ns", "low_ns", "high_ns", "rose"]])
    shown = (
        Trend(str(series), tuple(tuple(map(known, point)) for point in points.itertuples(index=False)))
        for series, points in each_series[-_MOST_TRENDS:]
    )
    return Trends(tuple(commits), tuple(shown))


def _rise_table(risen: pd.DataFrame) -> Table | None:
    rows = risen.to_dict("records")
    return table(
        column("Variant", map(name, risen["series"])),
        column("Before", risen["median_ns_before"], "duration"),
        column("After", risen["median_ns"], "duration"),
        column("Rise", risen["rise"], "change"),
        column("Commit", (f"{row['date'][:10]} {shorten(row['subject'], 60)}" for row in rows)),
        column(
            "For the verdict and cause",
            (say("`gapline diff {} {}`", row["hash_before"][:10], row["hash"][:10]) for row in rows),
        ),
    )
