"""The sections that only the interactive page has: the timeline, what if, and the source."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from operator import sub
from statistics import median

from gapline.base.prose import Text, say, sentences
from gapline.base.units import duration, plural
from gapline.render.html.elements import Content, Html, element
from gapline.report.explorer.model import Explorer, KindDetail, StepBar, TimedLine

_SPENT = {"Host": "launch", "GPU busy": "kernel", "GPU idle": "idle"}  # the fields of TimeSpent, with their colours
_TALLEST_STEP = 2.5  # times the median
_UNFOLDED_CHARTS, _MOST_CHARTS = 2, 6  # the first fit on one screen with the timeline


def timeline(explorer: Explorer) -> Content:
    charts = [_step_chart(kind) for kind in explorer.kinds if len(kind.bars) > 1][:_MOST_CHARTS]
    if later := charts[_UNFOLDED_CHARTS:]:
        summary = element("summary", plural(len(later), "more kind of step", "more kinds of step"))
        charts[_UNFOLDED_CHARTS:] = [element("details", summary, later)]
    long = "This trace is long, so the page keeps typical steps whole and sums up the rest."
    ranks = f"It has the ranks that were simulated, and not the other {explorer.ranks_left_out:,}."
    partial = sentences(long * bool(explorer.left_out), ranks * bool(explorer.ranks_left_out))
    return bool(explorer.timeline.groups) and [
        element("h2", "Timeline"),
        element(
            "p.note",
            "This is the recording, with the profiler's cost in it. ",
            partial and say("{} `--perfetto` has it all.", partial),
        ),
        charts,
        element("div.viewer", id="recording"),
    ]


def _step_chart(kind: KindDetail) -> Html:
    times = [bar.step_ns for bar in kind.bars]
    top = max(min(max(times), _TALLEST_STEP * median(times)), 1)
    said = (
        f"Each bar is the longest of {plural(kind.steps_a_bar, 'step')}." * (kind.steps_a_bar > 1),
        "Pale ones are not in the figures." * any(not bar.counts for bar in kind.bars),
        "▲ runs off the scale." * (max(times) > top),
    )
    return element(
        "div.steps",
        element("div", element("strong", kind.title or "Step time"), element("small", sentences(*said))),
        element("small", duration(top)),
        element("div.plot", (_step_bar(bar, top) for bar in kind.bars), role="toolbar", aria_label="Steps"),
    )


def _step_bar(bar: StepBar, top: float) -> Html:
    return element(
        "button" + ".pale" * (not bar.counts) + ".cut" * (bar.step_ns > top),
        style=f"--step-height:{min(bar.step_ns / top, 1):.1%};--busy-height:{min(bar.busy_ns / top, 1):.1%}",
        title=f"{bar.title}: {duration(bar.step_ns)}, GPU busy {duration(bar.busy_ns)}",
        data_pid=bar.sight.pid,
        data_step="[{},{}]".format(*bar.sight.shown),
        tabindex=-1,
    )


def what_if(explorer: Explorer) -> Content:
    kinds = [kind for kind in explorer.kinds if kind.what_if]
    return bool(kinds) and [
        element("h2", "What if"),
        element(
            "p.note",
            "A typical step, scaled to the mean time of all. The first is the recording. The others are simulated, "
            "with the profiler's cost taken out.",
        ),
        _by_kind(kinds, lambda kind: element("div.viewer", data_kind=explorer.kinds.index(kind))),
    ]


def source(explorer: Explorer) -> Content:
    kinds = [kind for kind in explorer.kinds if kind.lines]
    backward = (
        "The backward pass's GPU work is on the forward line whose gradients it computes, and not on `backward()`."
    )
    missing = "The files were not at hand: `gapline report --source` names their folder."
    said = (
        "The host's time on each line in a step, the GPU work that it queued, and the GPU's idle time meanwhile.",
        say(backward * any(kind.backward_is_on_forward_lines for kind in kinds)),
        "Click a line to pick it out in the timeline.",
        say(missing * all(not line.text for kind in kinds for line in kind.lines)),
    )
    return bool(kinds) and [element("h2", "Source"), element("p.note", sentences(*said)), _by_kind(kinds, _listing)]


def _by_kind(kinds: Sequence[KindDetail], body: Callable[[KindDetail], Html]) -> Iterator[Html]:
    for kind in kinds:
        title = element("summary", kind.title, f": {duration(kind.spent.host_ns)}")
        yield element("details", title, body(kind), open=kind is kinds[0]) if kind.title else body(kind)


def _listing(kind: KindDetail) -> Html:
    longest = max(max(*line.spent, 1) for line in kind.lines)

    def times(spent: Iterable[float], *, with_bars: bool = True) -> Iterator[Html]:
        for ns, colour in zip(spent, _SPENT.values(), strict=True):
            bar = with_bars and f"--share:{ns / longest:.1%};--bar:var(--{colour})"
            yield element("td.number", duration(ns) if ns >= 1 else "", style=bar)

    def rows(file: str, lines: list[TimedLine]) -> Iterator[Html]:
        headings = (element("th.number", words) for words in _SPENT)
        yield element("tr", headings, element("th", element("code", file), colspan=2))
        for before, line in zip([lines[0], *lines], lines, strict=False):
            yield element(
                "tr.apart" if line.number > before.number + 1 else "tr",
                times(line.spent),
                element("td.line", bool(line.number) and element("button", str(line.number))),
                element("td", element("code", line.text.expandtabs(4))),
                data_line=f"{file}:{line.number}" if line.number else None,
            )

    def closing(words: Text | str, spent: Iterable[float]) -> Html:
        return element("tr.apart", times(spent, with_bars=False), element("td", words, colspan=2))

    listed = map(sum, zip(*(line.spent for line in kind.lines), strict=True))
    files = (rows(file, list(lines)) for file, lines in groupby(kind.lines, lambda line: line.file))
    ends = closing("The rest", map(sub, kind.spent, listed)), closing(say("**Total**"), kind.spent)
    return element("div.source", element("table", files, ends), tabindex=0)
