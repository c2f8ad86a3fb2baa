"""A comparison as a pull-request comment: the verdict, what changed and why, then the rest folded."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gapline.base.labels import case_label
from gapline.base.text import prose, shorten
from gapline.base.units import duration, plural
from gapline.compare.activity import WHOLE
from gapline.compare.noise import CONFIDENCE
from gapline.compare.result import FASTER, INCONCLUSIVE, SAME, SLOWER, Comparison, Diff, Note, Unpaired
from gapline.render import markdown
from gapline.render.diff import words
from gapline.render.markdown import listing

_LONGEST_COMMENT = 60_000  # GitHub takes 65,536 characters
_MOST_ROWS = 256
_MOST_REASONS = 4
_STATUSES = {"added": "Added", "removed": "Removed", "skipped": "Skipped", "cannot_launch": "Can no longer launch"}


@dataclass
class _Row:
    """A comparison, which also stands for the other configurations of its variant that fared the same."""

    comparison: Comparison
    alike: int = 0

    @property
    def title(self) -> str:
        one = self.comparison
        if one.name == WHOLE:
            return f"{_title(one.workload, one.config)} (whole trace)".strip()
        return _title(one.workload, case_label(one.name, one.config))

    @property
    def verdict(self) -> str:
        one = self.comparison
        if one.regression:
            return "**slower**" if one.change else "**regression**"
        return (
            "slower, but its best is faster" if one.verdict == SLOWER else one.verdict if one.change else "no verdict"
        )


def _title(workload: str, name: str) -> str:
    return " ".join(filter(None, map(words.name, (workload, name)))) or "(unnamed)" * bool(name)


def _rows(comparisons: list[Comparison]) -> list[_Row]:
    rows = [_Row(one) for one in comparisons if one.best]

    def fate(one: Comparison) -> tuple[str, str, str, bool]:
        return one.workload, one.name, one.verdict, one.regression

    by_fate = {fate(row.comparison): row for row in rows}
    for one in sorted(comparisons, key=lambda one: -_size(one)):
        if not one.best and (one.regression or one.verdict in (SLOWER, FASTER)):
            if fate(one) in by_fate:
                by_fate[fate(one)].alike += 1
            else:
                rows.append(by_fate.setdefault(fate(one), _Row(one)))
    return rows


def _size(one: Comparison) -> float:
    return max(one.head_ns / one.base_ns, one.base_ns / one.head_ns)


def _stands_out(one: Comparison, min_change: float) -> bool:
    moved = one.change is not None and one.change.direction(min_change) != 0
    return one.regression or one.verdict in (SLOWER, FASTER) or moved or bool(one.reasons)


def _rank(row: _Row) -> tuple[bool, int, float]:
    one = row.comparison
    return not one.regression, (SLOWER, INCONCLUSIVE, FASTER, SAME).index(one.verdict), -_size(one)


def _some(items: list[str], most: int) -> str:
    return listing(items if len(items) <= most else [*items[:most], f"{len(items) - most:,} more"])


def _table(diff: Diff, rows: list[_Row], most: int) -> str:
    def cells(row: _Row) -> list[str]:
        one = row.comparison
        estimate, low, high = map(words.signed, one.change) if one.change else ("", "", "")
        title = row.title + (f" and {plural(row.alike, 'other configuration')}" if row.alike else "")
        return [title, row.verdict, duration(one.base_ns), duration(one.head_ns), estimate, low and f"{low} to {high}"]

    headings = ["Range" if diff.kind == "traces" else "Variant", "Verdict", "Base", "Head", "Change", "Interval"]
    more = f"\n\nAnd {len(rows) - most:,} more, which `--format json` lists." if len(rows) > most else ""
    return markdown.table(headings, map(cells, rows[:most]), "llrrrr") + more


def _headline(diff: Diff, rows: list[_Row]) -> str:
    regressions = sum(row.comparison.regression for row in rows)
    counts = {"regression": regressions, "failed workload": len(diff.failed)}
    if not diff.passed:
        return listing([plural(count, noun) for noun, count in counts.items() if count])
    if not rows:
        return "No recording changed" if diff.unchanged and not diff.unpaired else "Nothing to compare"
    changes = (row.comparison.change for row in rows if row.comparison.verdict == INCONCLUSIVE)
    if longer := sum(change.direction(diff.min_change) > 0 for change in changes if change):
        return f"No sure regression, but {plural(longer, 'time')} rose beyond noise"
    return "No regression" if any(row.comparison.change for row in rows) else "No verdict on times"


def _tally(diff: Diff, rows: list[_Row]) -> str:
    verdicts = Counter(row.comparison.verdict if row.comparison.change else "" for row in rows)
    names = {
        SLOWER: SLOWER,
        FASTER: FASTER,
        SAME: "the same",
        INCONCLUSIVE: INCONCLUSIVE,
        "": "with no verdict on time",
    }
    counted = listing([f"{verdicts[verdict]:,} {name}" for verdict, name in names.items() if verdicts[verdict]])
    base, head = (words.name(side if len(side) <= 80 else f"…{side[-79:]}") for side in (diff.base, diff.head))
    gpu = f", on {prose(shorten(diff.gpus[0]))}" if len(diff.gpus) == 1 else ""
    return f"{head} against {base}{gpu}{f': {counted}' if counted else ''}."


def _notes(notes: list[Note], most: int) -> list[str]:
    workloads: dict[Note, list[str]] = {}
    for note in (_farthest(note, notes) if note.kind == "ceiling" else note for note in notes):
        workloads.setdefault(replace(note, workload=""), []).extend(filter(None, [note.workload]))
    ordered = sorted(workloads, key=lambda note: note.kind != "gpu")
    return [words.note(note, _some([words.name(name) for name in workloads[note]], 5)) for note in ordered[:most]]


def _farthest(ceiling: Note, notes: list[Note]) -> Note:
    """Each workload measures the ceilings anew, but one sentence does for all that moved the same way."""

    def ratio(note: Note) -> float:
        return float(note.head) / float(note.base)

    alike = [note for note in notes if (note.kind, note.name) == (ceiling.kind, ceiling.name)]
    return replace((max if ratio(ceiling) > 1 else min)(alike, key=ratio), workload=ceiling.workload)


def _unpaired(diff: Diff, most: int) -> Iterator[str]:
    def entry(one: Unpaired) -> str:
        return _title(one.workload, one.name) + (f" ({prose(shorten(one.reason, 200))})" if one.reason else "")

    for status, heading in _STATUSES.items():
        if entries := [entry(one) for one in diff.unpaired if one.status == status]:
            yield f"{heading}: {_some(entries, most)}."
    if diff.unchanged:
        yield f"The same recording on both sides: {_some(list(map(words.name, diff.unchanged)), most)}."


def _comment(diff: Diff, most: int) -> str:
    rows, few = _rows(diff.comparisons), max(1, most // 8)
    shown = sorted((row for row in rows if _stands_out(row.comparison, diff.min_change)), key=_rank)
    rest = [row for row in rows if not _stands_out(row.comparison, diff.min_change)]
    explained = [(row.title, said) for row in shown[:few] if (said := words.sentences(row.comparison, _MOST_REASONS))]
    return markdown.page(
        "diff.md.jinja",
        headline=_headline(diff, rows),
        tally=_tally(diff, rows),
        failed=[(_title(one.workload, one.name), prose(shorten(one.reason, 300))) for one in diff.failed[:few]],
        notes=_notes(diff.notes, few),
        shown=shown and _table(diff, shown, few),
        explained=explained,
        unpaired=list(_unpaired(diff, few)),
        rest=rest
        and markdown.folded(f"{len(rest):,}{' more,' if shown else ''} with no sure change", _table(diff, rest, most)),
        profiled=any(row.comparison.profiled for row in rows),
        unprofiled=not all(row.comparison.profiled for row in rows),
        confidence=f"{CONFIDENCE:.0%}",
        min_change=f"{diff.min_change * 100:g}%",
    )


def as_markdown(diff: Diff) -> str:
    most = _MOST_ROWS
    while len(text := _comment(diff, most)) > _LONGEST_COMMENT and most > 1:
        most //= 2
    return text
