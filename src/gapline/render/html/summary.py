"""The first screen: the step's time, where it goes, and the findings."""

from collections.abc import Iterator, Sequence

from gapline.base.prose import Text, join, sentences
from gapline.base.text import shorten
from gapline.base.units import duration, percent, plural
from gapline.render.html.blocks import block
from gapline.render.html.elements import Content, Html, element
from gapline.report.blocks import page
from gapline.report.explorer.model import Explorer
from gapline.report.layout import MOST_EXPLAINED, UNFOLDED, fixes_said_once, overview
from gapline.report.model import FindingRecord, Report, Step
from gapline.report.names import name, place
from gapline.report.timeline.model import KINDS

_SLIGHT_SHARE = 0.005  # less would be shown as 0%
_COVERED = 0.98  # of the steps' time. What is missing above this would be too thin to draw
_MOST_KINDS = 3  # beside the main one, so that the first finding is still on the first screen


def step_bars(report: Report) -> Content:
    """The step now and with its fixes, and the causes of idle time, which only the trace has."""
    step, total = report.step, sum(report.gpu_ns.values())
    if not total:
        return None
    traced = step.traced_ns if step and report.gpu_steps else 0
    parts = {"kernel" if part == "busy" else f"idle-{part}": ns for part, ns in report.gpu_ns.items()}
    if total < _COVERED * traced:  # gaps lie between the GPU's first work and its last
        parts["idle-edges"], total = parts.get("idle-edges", 0) + traced - total, traced
    causes = [(kind, ns / total, f"{_words(kind)} {percent(ns / total)}") for kind, ns in parts.items()]
    longest = max(step.step_ns if step else 1, traced, 1)
    upper_bound = any(each.upper_bound and each.step_saving_ns for each in report.findings)
    return element(
        "div.bars",
        _without_profiler(step, longest, upper_bound, len(report.kinds) > 1) if step else None,
        _bar("Under the profiler", f"Mean of {plural(report.gpu_steps, 'step')}", traced, longest, causes)
        if traced
        else _bar("As traced", "On a scale of its own" * bool(step), total, total, causes),
        element(
            "div.legend",
            (
                element("span", element("i", style=_colour(kind)), words)
                for kind, share, words in causes
                if share >= _SLIGHT_SHARE
            ),
        ),
    )


def _without_profiler(step: Step, longest: int, upper_bound: bool, is_named: bool) -> Iterator[Html]:
    title = f"A {step.unit}" if step.unit else "The GPU's work"
    title += f" of {shorten(step.name, 40)}" * is_named + f" of rank {step.rank}" * (step.rank >= 0 and not is_named)
    yield _bar(title, f"No profiler, {step.timing}", step.step_ns, longest, _busy_and_idle(step))
    if step.fixed_ns is not None:
        yield _bar(
            "With all fixes", "Simulated" + ", at best" * upper_bound, step.fixed_ns, longest, [("fixed", 1, "")]
        )


def _busy_and_idle(step: Step) -> list[tuple[str, float, str]]:
    parts = {"kernel": step.busy_ns, "idle": step.step_ns - step.busy_ns}
    return [(kind, ns / max(step.step_ns, 1), f"{_words(kind)} {duration(ns)}") for kind, ns in parts.items()]


def kind_bars(report: Report) -> Content:
    """The other kinds of step."""
    others = [kind for kind in report.kinds if kind != report.step and kind.unit][:_MOST_KINDS]
    longest = max((kind.step_ns for kind in others), default=0)
    bars = (
        _bar(
            f"A {kind.unit} of {shorten(kind.name, 40)}",
            plural(kind.count, kind.unit) + (f", {duration(kind.fixed_ns)} with fixes" if kind.fixed_ns else ""),
            kind.step_ns,
            longest,
            _busy_and_idle(kind),
        )
        for kind in others
    )
    return bool(longest) and element("div.bars", bars, element("div.legend", "On another scale than the bars above"))


def _bar(title: str, note: str, ns: float, full_ns: float, pieces: Sequence[tuple[str, float, str]]) -> Html:
    """Each piece has its kind, its share of the bar and its words."""

    def piece(kind: str, width: float, words: str) -> Html:
        return element("span", element("span", words), style=f"width:{width:.2%};{_colour(kind)}", title=words)

    return element(
        "div.bar",
        element("div", element("strong", title), element("small", note)),
        element("b", duration(ns)),
        element("div.pieces", (piece(kind, share * ns / full_ns, words) for kind, share, words in pieces)),
    )


def _words(kind: str) -> str:
    return "GPU busy" if kind == "kernel" else KINDS[kind]


def _colour(kind: str) -> str:
    return f"background:var(--{kind},var(--idle))"


def findings(report: Report, explorer: Explorer) -> Content:
    simulated = {group.finding for kind in explorer.kinds for group in kind.what_if}
    fixes, cards = fixes_said_once([finding.fix for finding in report.findings[:MOST_EXPLAINED]]), []
    for index, (finding, fix) in enumerate(zip(report.findings, fixes, strict=False)):
        instance = index if index < len(explorer.findings) else None
        cards.append(_card(index, finding, report.whole_of(finding), fix, instance, index in simulated))
    if len(cards) > UNFOLDED + 1:
        rest = element("summary", f"Findings {UNFOLDED + 1} to {len(report.findings)}")
        cards[UNFOLDED:] = [element("details", rest, cards[UNFOLDED:], map(block, page(overview(report.findings))))]
    return cards


def _card(index: int, finding: FindingRecord, whole: str, fix: Text, instance: int | None, simulated: bool) -> Html:
    title = join([finding.title, place("", finding.range)], ", ")
    quotes = (
        element("div.quote", element("button", line.location, data_line=line.location), name(line.text, 160))
        for line in finding.lines
    )
    inside = finding.inside and element("p.note", "Inside ", join((name(each, 120) for each in finding.inside), " → "))
    return element(
        "article.finding",
        element("span.rank", str(index + 1)),
        element(
            "div",
            element("h3", title if instance is None else element("button", title, data_finding=instance)),
            quotes,
            inside,
            element("p", finding.step_cost_ns is None and element("strong", "Fix. "), fix),
            element("p.note", sentences(finding.what, str(finding.saving), finding.assumes)),
        ),
        element(
            "div.saving",
            _outcome(finding, whole),
            element(
                "div",
                instance is not None and element("button.action", "Timeline", data_finding=instance),
                simulated and element("button.action", "What if", data_what_if=index),
            ),
        ),
        data_finding=instance,
    )


def _outcome(finding: FindingRecord, whole: str) -> Content:
    if finding.cost_ns is not None:
        return element("small", "Costs"), element("b", duration(finding.cost_ns)), element("small", whole)
    if not finding.amount:
        return element("small", "No saving is given")
    likely = f"{whole and f'{whole}, '}likely {finding.likely}"
    return element("small", "Saves"), element("b", finding.amount), element("small", likely)
