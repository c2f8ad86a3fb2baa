"""A comparison as a pull-request comment: the verdict, what changed and why, then the rest folded."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gapline.base.labels import case_label
from gapline.base.prose import Text, code, join, listing, plain, say, sentences
from gapline.base.text import shorten, shorten_start
from gapline.base.units import plural
from gapline.base.verdict import Verdict
from gapline.compare.noise import CONFIDENCE, direction_of
from gapline.compare.result import Comparison, Diff, Note, Unpaired
from gapline.report.blocks import Alert, Page, Paragraph, bullets, column, folded, heading, page, table
from gapline.report.diff import words
from gapline.report.names import name

_MOST_REASONS = 4
_STATUSES = {"added": "Added", "removed": "Removed", "skipped": "Skipped", "cannot_launch": "Can no longer launch"}
_METHODS = {  # by whether it is a step, and whether it was profiled
    (False, False): "A variant's time is for one call, in fresh processes without the profiler. The reasons come from "
    "its trace.",
    (False, True): "A range's time is for one instance, under the profiler.",
    (True, False): "A step's time was taken without the profiler. The reasons come from the traced steps.",
    (True, True): "A step's time is under the profiler, and a finding's cost without it.",
}


@dataclass
class _Row:
    """A comparison, which also stands for the other configurations of its variant that fared the same."""

    comparison: Comparison
    alike: int = 0

    @property
    def title(self) -> Text:
        one = self.comparison
        if not one.name:
            return join([_title(one.workload, one.config), "(one step)" if one.by_step else "(whole trace)"])
        return join([_title(one.workload, case_label(one.name, one.config)), "(one step)" * one.by_step])

    @property
    def verdict(self) -> Text | str:
        one = self.comparison
        rose = one.change is not None and one.change.estimate > 0  # another host may hide what the counts prove
        if one.regression:
            return say("**slower**" if rose else "**regression**")
        if one.verdict == Verdict.FASTER and rose:
            return "gain"
        if one.verdict == Verdict.SLOWER:
            return "slower, but its best is faster"
        return one.verdict if one.change else "no verdict"


def _title(workload: str, part: str) -> Text:
    return join([name(workload), name(part)]) or plain("(unnamed)" * bool(part))


def _rows(comparisons: list[Comparison]) -> list[_Row]:
    rows = [_Row(one) for one in comparisons if one.best]

    def fate(one: Comparison) -> tuple[str, str, str, bool]:
        return one.workload, one.name, one.verdict, one.regression

    by_fate = {fate(row.comparison): row for row in rows}
    for one in sorted(comparisons, key=lambda one: -_size(one)):
        if not one.best and (one.regression or one.verdict in (Verdict.SLOWER, Verdict.FASTER)):
            if fate(one) in by_fate:
                by_fate[fate(one)].alike += 1
            else:
                rows.append(by_fate.setdefault(fate(one), _Row(one)))
    return rows


def _size(one: Comparison) -> float:
    return max(one.head_ns / one.base_ns, one.base_ns / one.head_ns)


def _stands_out(one: Comparison, min_change: float) -> bool:
    moved = one.change is not None and direction_of(one.change, min_change) != 0
    return one.regression or one.verdict in (Verdict.SLOWER, Verdict.FASTER) or moved or bool(one.reasons)


def _rank(row: _Row) -> tuple[bool, float]:
    return not row.comparison.regression, -_size(row.comparison)


def _some(items: list[Text], most: int) -> Text:
    return listing([*items[:most], f"{len(items) - most:,} more" * (len(items) > most)])


def _table(diff: Diff, rows: list[_Row], most: int) -> Page:
    shown, ones = rows[:most], [row.comparison for row in rows[:most]]
    titles = (join([row.title, plural(row.alike, "other configuration") * bool(row.alike)], " and ") for row in shown)
    return page(
        table(
            column("Range" if diff.kind == "traces" else "Variant", titles),
            column("Verdict", (row.verdict for row in shown)),
            column("Base", (one.base_ns for one in ones), "duration"),
            column("Head", (one.head_ns for one in ones), "duration"),
            column("Change", (one.change and one.change.estimate for one in ones), "change"),
            column("Interval", (one.change and (one.change.low, one.change.high) for one in ones), "change"),
        ),
        len(rows) > most and say("And {:,} more, which `--format json` lists.", len(rows) - most),
    )


def _headline(diff: Diff, rows: list[_Row]) -> Text | str:
    regressions = sum(row.comparison.regression for row in rows)
    counts = {"regression": regressions, "failed workload": len(diff.failed)}
    if not diff.passed:
        return listing([plural(count, noun) for noun, count in counts.items() if count])
    if not rows:
        return "No recording changed" if diff.unchanged and not diff.unpaired else "Nothing to compare"
    changes = (row.comparison.change for row in rows if row.comparison.verdict == Verdict.INCONCLUSIVE)
    if longer := sum(direction_of(change, diff.min_change) > 0 for change in changes if change):
        return f"No sure regression, but {plural(longer, 'time')} rose beyond noise"
    return "No regression" if any(row.comparison.change for row in rows) else "No verdict on times"


def _tally(diff: Diff, rows: list[_Row]) -> Text:
    verdicts = Counter(row.comparison.verdict if row.comparison.change else "" for row in rows)
    names = {Verdict.SAME: "the same", "": "with no verdict on time"}
    order = (Verdict.SLOWER, Verdict.FASTER, Verdict.SAME, Verdict.INCONCLUSIVE, "")
    counted = listing(f"{verdicts[each]:,} {names.get(each, each)}" for each in order if verdicts[each])
    base, head = (code(shorten_start(side)) for side in (diff.base, diff.head))
    gpu = f", on {shorten(diff.gpus[0])}" if len(diff.gpus) == 1 else ""
    return say("{} against {}{}{}.", head, base, gpu, counted and say(": {}", counted))


def _notes(notes: list[Note], most: int) -> tuple[Text, ...]:
    workloads: dict[Note, list[str]] = {}
    for note in (_farthest(note, notes) if note.kind == "ceiling" else note for note in notes):
        workloads.setdefault(replace(note, workload=""), []).extend(filter(None, [note.workload]))
    ordered = sorted(workloads, key=lambda note: note.kind != "gpu")
    return tuple(words.note(note, _some([*map(name, workloads[note])], 5)) for note in ordered[:most])


def _farthest(ceiling: Note, notes: list[Note]) -> Note:
    """Each workload measures the ceilings anew, but one sentence does for all that moved the same way."""

    def ratio(note: Note) -> float:
        return float(note.head) / float(note.base)

    alike = [note for note in notes if (note.kind, note.name) == (ceiling.kind, ceiling.name)]
    return replace((max if ratio(ceiling) > 1 else min)(alike, key=ratio), workload=ceiling.workload)


def _unpaired(diff: Diff, most: int) -> Iterator[Text]:
    def entry(one: Unpaired) -> Text:
        return join([_title(one.workload, one.name), one.reason and f"({shorten(one.reason, 200)})"])

    for status, label in _STATUSES.items():
        if entries := [entry(one) for one in diff.unpaired if one.status == status]:
            yield say("{}: {}.", label, _some(entries, most))
    if diff.unchanged:
        yield say("The same recording on both sides: {}.", _some([*map(name, diff.unchanged)], most))


def _method(diff: Diff, rows: list[_Row]) -> Iterator[str]:
    kinds = {(row.comparison.by_step, row.comparison.profiled) for row in rows}
    yield from (said for kind, said in _METHODS.items() if kind in kinds)
    if any(profiled for _, profiled in kinds):
        yield "With one trace a side, a slower host alone is inconclusive."
    yield f"The intervals allow for drift between runs, at {CONFIDENCE:.0%} for all of them together."
    yield f"A change below {diff.min_change * 100:g}% does not count."


def comment(diff: Diff, most: int = 256) -> Page:
    """`most` is the number of folded rows, and the other lists are cut in proportion."""
    rows, few = _rows(diff.comparisons), max(1, most // 8)
    shown = sorted((row for row in rows if _stands_out(row.comparison, diff.min_change)), key=_rank)
    rest = [row for row in rows if not _stands_out(row.comparison, diff.min_change)]
    notes = _notes(diff.notes, few)
    failed = [(_title(one.workload, one.name), one.reason) for one in diff.failed[:few]]
    explained = [(row.title, bullets(words.sentences(row.comparison, _MOST_REASONS))) for row in shown[:few]]
    return page(
        heading(2, _headline(diff, rows)),
        _tally(diff, rows),
        bullets(say("**{} failed:** {}", title, shorten(reason, 300)) for title, reason in failed),
        notes and Alert("note", notes),
        _table(diff, shown, few),
        ([say("**{}**", title), reasons] for title, reasons in explained if reasons),
        _unpaired(diff, few),
        folded(f"{len(rest):,}{' more,' if shown else ''} with no sure change", _table(diff, rest, most)),
        bool(rows) and Paragraph(sentences(*_method(diff, rows)), small=True),
    )
