"""A report in a few lines for the terminal."""

import shutil
import textwrap
from collections.abc import Iterator

from gapline.base.prose import Text
from gapline.base.text import shorten, terminal
from gapline.base.units import plural
from gapline.report.model import Finding, Report

_MOST_FINDINGS, _MOST_LINES, _WIDEST = 5, 3, 120


def summary(report: Report) -> str:
    said = [*(f"warning: {_words(each)}" for each in report.warnings), _words(report.headline)]
    said += [f"  {line}" for line in report.in_brief]
    first_with: dict[Text, int] = {}
    for number, finding in enumerate(report.findings[:_MOST_FINDINGS], 1):
        first = first_with.setdefault(finding.fix, number)
        fix = _words(finding.fix) if first == number else f"as for {first}."
        said += ["", *_finding(number, finding, report.whole_of(finding), fix)]
    if more := len(report.findings[_MOST_FINDINGS:]):
        said += ["", f"The report has {plural(more, 'smaller finding')}."]
    return "\n".join(map(terminal, said))


def _finding(number: int, finding: Finding, whole: str, fix: str) -> Iterator[str]:
    where = f" in {shorten(finding.range)}" if finding.range else ""
    saving = f"saves {finding.amount}{whole and f' {whole}'} ({finding.likely})" if finding.amount else "no figure"
    yield f"{number}. {finding.title}{where}: {saving}"
    for line in finding.lines[:_MOST_LINES]:
        yield f"   {line.location}  {shorten(line.text, 100)}".rstrip()
    if finding.inside:
        yield f"   inside {shorten(', '.join(dict.fromkeys((finding.inside[0], finding.inside[-1]))), _WIDEST - 10)}"
    yield from wrapped(fix, "   Fix: ")


def wrapped(text: str, label: str = "") -> list[str]:
    width = min(max(shutil.get_terminal_size((_WIDEST, 0)).columns, 40), _WIDEST)
    indent = " " * len(label)
    return textwrap.wrap(
        text, width, break_long_words=False, break_on_hyphens=False, initial_indent=label, subsequent_indent=indent
    )


def _words(text: Text) -> str:
    return "".join(f"`{span.text}`" if span.code else span.text for span in text.spans)
