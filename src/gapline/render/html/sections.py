"""The sections that only the interactive page has: the timeline, what if, and the source."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from statistics import median

from gapline.base.prose import say, sentences
from gapline.base.units import duration, plural
from gapline.render.html.elements import Content, Html, element
from gapline.report.explorer.model import Explorer, LoopDetail, SourceLine

_TALLEST_STEP = 2.5  # times the median


def timeline(explorer: Explorer) -> Content:
    view = explorer.timeline
    long = "This trace is long, so the page keeps typical steps whole and sums up the rest. `--perfetto` has it all."
    return bool(view.groups) and [
        element("h2", "Timeline"),
        element("p.note", "This is the recording, with the profiler's cost in it. ", bool(view.left_out) and say(long)),
        len(explorer.steps) > 1 and _steps(explorer),
        element("div.viewer", id="recording"),
    ]


def _steps(explorer: Explorer) -> Html:
    steps = explorer.steps
    times = [step.step_ns for step in steps]
    top = max(min(max(times), _TALLEST_STEP * median(times)), 1)
    bars = (
        element(
            f"button.{step.kind}" + ".cut" * (step.step_ns > top),
            element("i", style=f"height:{step.busy_ns / max(min(step.step_ns, top), 1):.1%}"),
            style=f"height:{min(step.step_ns / top, 1):.1%}",
            title=f"Step {step.number} ({step.kind.replace('_', '-')}): {duration(step.step_ns)}, "
            f"GPU busy {duration(step.busy_ns)}",
            data_from=step.shown[0],
            data_to=step.shown[1],
            tabindex=-1,
        )
        for step in steps
    )
    said = (
        f"Each bar is the longest of {plural(explorer.steps_a_bar, 'step')}." * (explorer.steps_a_bar > 1),
        "Pale ones are not steady." * any(step.kind != "steady" for step in steps),
        "▲ runs off the scale." * (max(times) > top),
    )
    label = element("div", element("strong", "Step time over the run"), element("small", sentences(*said)))
    return element("div.steps", label, element("div.plot", element("small", duration(top)), bars))


def what_if(explorer: Explorer) -> Content:
    loops = [loop for loop in explorer.loops if loop.what_if]
    return bool(loops) and [
        element("h2", "What if"),
        element(
            "p.note",
            "A typical step, under the mean time of all. The first is the recording. The others are simulated, with "
            "the profiler's cost taken out.",
        ),
        _by_loop(loops, lambda loop: element("div.viewer", data_loop=explorer.loops.index(loop))),
    ]


def source(explorer: Explorer) -> Content:
    loops = [loop for loop in explorer.loops if loop.lines]
    missing = not any(line.text for loop in loops for line in loop.lines)
    return bool(loops) and [
        element("h2", "Source"),
        element(
            "p.note",
            "The GPU work that each line queued in a step, and the GPU's idle time while the host was on it. "
            "Click a line to pick it out in the timeline. ",
            missing and say("The files were not at hand: `gapline report --source` names their folder."),
        ),
        _by_loop(loops, lambda loop: _listing(loop.lines)),
    ]


def _by_loop(loops: Sequence[LoopDetail], body: Callable[[LoopDetail], Html]) -> Iterator[Html]:
    if not loops[0].title:
        yield body(loops[0])
    else:
        yield from (
            element("details", element("summary", each.title), body(each), open=each is loops[0]) for each in loops
        )


def _listing(lines: Sequence[SourceLine]) -> Html:
    longest = max(max(line.gpu_ns, line.idle_ns, 1) for line in lines)

    def time(ns: float, kind: str) -> Html:
        return element(
            "td.number", duration(ns) if ns >= 1 else "", style=f"--share:{ns / longest:.1%};--bar:var(--{kind})"
        )

    def rows(file: str, own: list[SourceLine]) -> Iterator[Html]:
        headings = (element("th.number", words) for words in ("GPU busy", "GPU idle"))
        yield element("tr", headings, element("th", element("code", file or "On no line"), colspan=2))
        for before, line in zip([own[0], *own], own, strict=False):
            yield element(
                "tr.apart" if line.number > before.number + 1 else "tr",
                time(line.gpu_ns, "kernel"),
                time(line.idle_ns, "idle"),
                element("td.line", bool(line.number) and element("button", str(line.number))),
                element("td", element("code", line.text.expandtabs(4))),
                data_line=f"{file}:{line.number}" if line.number else None,
            )

    files = (rows(file, list(own)) for file, own in groupby(lines, lambda line: line.file))
    return element("div.source", element("table", files))
