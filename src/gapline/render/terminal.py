"""A report in a few lines for the terminal."""

import shutil
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

from gapline.base.prose import Text
from gapline.base.text import shorten, terminal
from gapline.base.units import plural
from gapline.report.model import Finding, Report

_MOST_FINDINGS, _WIDEST = 5, 120


def summary(report: Report) -> str:
    said = [*(f"warning: {_words(each)}" for each in report.warnings), _words(report.headline)]
    said += [f"  {line}" for line in report.in_brief]
    groups, first_with = _by_line(report.findings), dict[Text, int]()
    for (number, finding), *repeats in groups[:_MOST_FINDINGS]:
        first = first_with.setdefault(finding.fix, number)
        fix = _words(finding.fix) if first == number else f"as for {first}."
        said += ["", *_finding(number, finding, len(repeats), fix)]
    if more := sum(map(len, groups[_MOST_FINDINGS:])):
        said += ["", f"The report has {plural(more, 'smaller finding')}."]
    return "\n".join(map(terminal, said))


def _finding(number: int, finding: Finding, repeats: int, fix: str) -> Iterator[str]:
    where = f" in {shorten(finding.range)}" if finding.range else ""
    saving = f"saves {finding.amount}" if finding.amount else "no figure"
    also = f"; {plural(repeats, 'more finding')} on the same line" if repeats else ""
    yield f"{number}. {finding.title}{where} ({plural(finding.count, 'time')}): {saving}{also}"
    if finding.location:
        yield f"   {finding.location}  {shorten(finding.lines[0].text, 100)}".rstrip()
    width = min(max(shutil.get_terminal_size((_WIDEST, 0)).columns, 40), _WIDEST)
    yield from textwrap.wrap(
        fix, width, break_long_words=False, break_on_hyphens=False, initial_indent="   Fix: ", subsequent_indent=" " * 8
    )


def _by_line(findings: Sequence[Finding]) -> list[list[tuple[int, Finding]]]:
    """Findings with their numbers. One line may be a finding in several ranges, as in a warm-up, but needs one fix."""
    same = defaultdict(list)
    for number, finding in enumerate(findings, 1):
        same[(finding.pattern, finding.location) if finding.location else number].append((number, finding))
    return list(same.values())


def _words(text: Text) -> str:
    return "".join(f"`{span.text}`" if span.code else span.text for span in text.spans)
