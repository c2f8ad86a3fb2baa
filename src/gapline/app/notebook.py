"""`gapline.diagnose`, whose result shows as a short report in a notebook."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import ParamSpec

from gapline.analysis import diagnosis
from gapline.render.html import html_fragment
from gapline.render.terminal import summary
from gapline.report.layout import findings_in_brief
from gapline.report.model import Report
from gapline.report.trace_report import trace_report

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
