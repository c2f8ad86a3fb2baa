"""What shows in a notebook: the result of `gapline.diagnose`, and the report on a cell."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from pathlib import Path
from typing import ParamSpec

from gapline.analysis import diagnosis
from gapline.app.report import write_report
from gapline.render.html import html_fragment
from gapline.render.terminal import plain_text, summary
from gapline.report.blocks import Page, page
from gapline.report.layout import findings_at_their_lines, findings_in_brief
from gapline.report.model import Report
from gapline.report.trace_report import trace_report
from gapline.trace.model import Trace

P = ParamSpec("P")


@dataclass(frozen=True, eq=False, repr=False)
class ShownDiagnosis(diagnosis.Diagnosis):
    @cached_property
    def _report(self) -> Report:
        return trace_report(self, "", lambda _: "")

    def __repr__(self) -> str:
        return summary(self._report)

    def _repr_html_(self) -> str:
        return html_fragment(findings_in_brief(self._report))


def _shown(plain: Callable[P, diagnosis.Diagnosis]) -> Callable[P, ShownDiagnosis]:
    return wraps(plain)(lambda *arguments, **settings: ShownDiagnosis(**vars(plain(*arguments, **settings))))


diagnose = _shown(diagnosis.diagnose)


@dataclass(frozen=True, repr=False)
class CellReport:
    findings: Page
    html_page: str

    @classmethod
    def of(cls, trace: Trace, source: Path, out: Path, name: str, remark: str) -> "CellReport":
        report = write_report(diagnosis.diagnose(trace, source=source), out, name=name)
        texts = {
            path.relative_to(source).as_posix(): path.read_text("utf-8", "replace") for path in source.rglob("*.py")
        }
        return cls(page(remark, findings_at_their_lines(report, texts)), (out / "report.html").read_text("utf-8"))

    def __repr__(self) -> str:
        return plain_text(self.findings)

    def _repr_html_(self) -> str:
        return html_fragment(self.findings, self.html_page)
