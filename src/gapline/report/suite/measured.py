"""Everything that the parts of one workload's page are computed from."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from gapline.analysis import occupancy, per_call, timings
from gapline.analysis.diagnosis import Diagnosis, diagnose
from gapline.base.units import plural
from gapline.report import names
from gapline.report.blocks import known
from gapline.report.findings import findings_in_one_call
from gapline.report.model import Finding
from gapline.report.suite.summary import Best, Recorded, Result
from gapline.trace.model import Trace
from gapline.trace.source_lines import SourceLines


@dataclass(frozen=True)
class Subject:
    """A workload or a command as it stands in the working tree."""

    name: str
    description: str
    root: Path
    hashes: Mapping[str, str]


@dataclass
class Measured:
    subject: Subject
    manifest: dict[str, Any]
    trace: Trace

    @cached_property
    def variants(self) -> dict[str, dict[str, Any]]:
        return {variant["name"]: variant for variant in self.manifest["variants"]}

    @cached_property
    def cases(self) -> pd.DataFrame:
        return timings.case_table(self.manifest)

    @cached_property
    def ladder(self) -> pd.DataFrame:
        return timings.ladder(self.cases)

    @cached_property
    def ceilings(self) -> dict[str, float]:
        return timings.ceilings(self.manifest)

    @cached_property
    def totals(self) -> pd.DataFrame:
        return per_call.totals(self.trace)

    @cached_property
    def launches(self) -> pd.DataFrame:
        return occupancy.of_launches(per_call.main_kernels(self.trace), self.trace.devices)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        return diagnose(self.trace, isolate=True, pinned_bytes_per_s=self.ceilings.get("pinned_bytes_per_s"))

    def findings(self, label: str) -> list[Finding]:
        """A case's findings for one call, the largest saving first."""
        return findings_in_one_call(self.diagnosis, self._line_text, label, self.totals["calls"].get(label, 1))

    @cached_property
    def _lines(self) -> SourceLines:
        return SourceLines(self.trace, self.subject.root)

    def _line_text(self, location: str) -> str:
        """Nothing, unless the file is known to be as it was recorded."""
        file = location.rpartition(":")[0]
        return self._lines.text(location) if file in self.subject.hashes and file not in self.changed_files else ""

    @cached_property
    def changed_files(self) -> list[str]:
        then, now = self.manifest["sources"], self.subject.hashes
        return sorted(name for name in {*then, *now} if then.get(name) != now.get(name))

    @property
    def machine(self) -> str:
        return names.machine(self.manifest["machine"]["gpu"])

    @property
    def provenance(self) -> str:
        machine = self.manifest["machine"]
        driver = f" (driver {machine['driver']}, CUDA {machine['cuda']})" if machine["gpu"] else ""
        return f"{self.machine}{driver} on {self.manifest['date']}"

    @property
    def processes(self) -> str:
        return plural(
            max(len(case["samples_ns"]) for case in self.manifest["cases"]), "fresh process", "fresh processes"
        )

    def figure_name(self, stem: str) -> str:
        return "figures/{}/{}".format(self.subject.name, re.sub(r"[^\w-]", "_", stem))

    def recorded(self, best: Best | None, *, checked: bool) -> Recorded:
        """`checked` says that each case that ran had its result checked."""
        results = []
        for case in self.cases.to_dict("records"):
            median, low, high = (known(case[each]) and round(case[each]) for each in ("median_ns", "low_ns", "high_ns"))
            verified = checked and case["status"] == "ok"
            results.append(Result(case["variant"], case["role"], case["config"], median, low, high, verified))
        gpu, precision, stale = self.manifest["machine"]["gpu"], self.manifest["precision"], bool(self.changed_files)
        return Recorded(self.subject.name, gpu, self.provenance, stale, precision, self.ceilings, tuple(results), best)
