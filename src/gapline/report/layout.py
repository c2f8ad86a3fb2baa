"""A report and its findings as the blocks of a page."""

from collections.abc import Mapping, Sequence

from gapline.base.locations import split_location
from gapline.base.prose import Text, code, join, say, sentences
from gapline.report.blocks import Column, Page, Table, bullets, column, excerpt, folded, heading, page, table, warning
from gapline.report.model import FindingRecord, Report
from gapline.report.names import name, place, range_name

MOST_ROWS = 200  # of a table in a page. The CSV files have all
MOST_EXPLAINED, UNFOLDED = 20, 5  # findings. Readers act on the first few, and the table lists the rest


def report_page(report: Report) -> Page:
    return page(
        heading(1, join(["GPU report", code(report.name)], ": ")),
        with_the_patch(report),
        report.headline,
        map(warning, report.warnings),
        bool(report.findings) and heading(2, "Findings"),
        findings_section(report.findings, MOST_EXPLAINED),
        report.suggestions,
        report.sections,
    )


def with_the_patch(report: Report) -> Page:
    """What goes before the headline, which is then about the unchanged program."""
    return report.patch and page(report.patch, heading(2, "The unchanged program"))


def findings_in_brief(report: Report) -> Page:
    fixes = column("Fix", (each.fix for each in report.findings[:MOST_ROWS]))
    return page(
        report.headline, map(warning, report.warnings), bool(report.findings) and overview(report.findings, fixes)
    )


def findings_at_their_lines(report: Report, sources: Mapping[str, str]) -> Page:
    """Each of the first findings as a note in its file. `sources` has the files' texts."""
    notes: dict[str, dict[int, list[Text]]] = {file: {} for file in sources}
    elsewhere = []
    for number, finding in enumerate(report.findings[:UNFOLDED], 1):
        saves = (outcome := finding.outcome(report.whole_of(finding))) and f": {outcome}"
        note = say("**{}. {}{}.** {}", number, finding.title, saves, finding.fix)
        places = [split_location(line.location) for line in finding.lines]
        lines = [(file, line) for file, line in places if file in sources]
        for index, (file, line) in enumerate(lines):
            notes[file].setdefault(line, []).append(say("Also a part of finding {}.", number) if index else note)
        if not lines:
            elsewhere.append(note)
    return page(
        report.headline,
        map(warning, report.warnings),
        (excerpt(file, sources[file], own) for file, own in sorted(notes.items())),
        bullets(elsewhere),
    )


def fixes_said_once(fixes: Sequence[Text]) -> list[Text]:
    """For findings that are numbered from 1. One that shares an earlier one's fix points to that."""
    firsts = map(fixes.index, fixes)
    return [fixes[at] if at == first else say("As for finding {}.", first + 1) for at, first in enumerate(firsts)]


def findings_section(findings: Sequence[FindingRecord], most: int) -> Page:
    """A table of the findings, and the largest ones in full."""
    fixes, explained = fixes_said_once([sentences(each.fix, each.assumes) for each in findings[:most]]), []
    for number, (finding, fix) in enumerate(zip(findings, fixes, strict=False), 1):
        title = join([f"{number}. {finding.title}", place(finding.location, finding.range)], ", ")
        explained.append(page(heading(3, title), _explanation(finding, fix)))
    if len(explained) > UNFOLDED + 1:
        explained[UNFOLDED:] = [page(folded(f"Findings {UNFOLDED + 1} to {len(explained)}", explained[UNFOLDED:]))]
    return page(len(findings) > 1 and overview(findings), explained)


def titled_explanation(finding: FindingRecord) -> Page:
    return page(say("**{}**", finding.title), _explanation(finding, sentences(finding.fix, finding.assumes)))


def _explanation(finding: FindingRecord, fix: Text) -> Page:
    return page(
        bullets(join([name(line.location), name(line.text, 120)], ": ") for line in finding.lines),
        bool(finding.inside) and say("Inside {}.", join((name(each, 120) for each in finding.inside), " → ")),
        sentences(finding.what, finding.saving),
        say("**Fix.** {}" if finding.step_cost_ns is None else "{}", fix),
        finding.figure,
    )


def _saving(finding: FindingRecord) -> int | str:
    if finding.promised_ns is None:
        return "no figure" if finding.cost_ns is None else "not promised"
    return finding.promised_ns


def overview(findings: Sequence[FindingRecord], *more: Column) -> Table | None:
    top = findings[:MOST_ROWS]
    return table(
        column("", range(1, len(top) + 1), "count"),
        column("Finding", (each.title for each in top)),
        column("Range", (range_name(each.range) for each in top)),
        column("Line", (name(each.location) for each in top)),
        column("Saving", map(_saving, top), "time"),
        column("Cost", (each.cost_ns for each in top), "time"),
        column("Likely", (each.promised_ns and (each.step_low_ns, each.step_high_ns) for each in top), "time"),
        column("Of", (each.step_ns if len({one.step_ns for one in top}) > 1 else None for each in top), "time"),
        column(
            "Share",
            (ns and ns / max(each.step_ns, 1) for each in top for ns in [each.step_saving_ns or each.step_cost_ns]),
            "share",
        ),
        *more,
        top_of=len(findings),
    )
