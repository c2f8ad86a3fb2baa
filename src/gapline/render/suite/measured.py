"""Everything that the parts of one workload's page are computed from."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from gapline.analysis import occupancy, per_call, timings
from gapline.analysis.diagnosis import Diagnosis, diagnose
from gapline.pipeline.project import Command, Source
from gapline.trace.model import Trace
from gapline.trace.source_lines import SourceLines


@dataclass
class Measured:
    source: Source | Command
    manifest: dict[str, Any]
    trace: Trace
    figures: dict[str, str] = field(default_factory=dict)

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

    @cached_property
    def _lines(self) -> SourceLines:
        return SourceLines(self.trace, self.source.root)

    def line_text(self, location: str) -> str:
        """Nothing, unless the file is known to be as it was recorded."""
        file = location.rpartition(":")[0]
        return self._lines.text(location) if file in self.source.hashes and file not in self.changed_files else ""

    @cached_property
    def changed_files(self) -> list[str]:
        then, now = self.manifest["sources"], self.source.hashes
        return sorted(name for name in then | now if then.get(name) != now.get(name))

    @property
    def gpu(self) -> str:
        return self.manifest["machine"]["gpu"]

    def add_figure(self, name: str, svg: str) -> str:
        """Keeps a figure, and gives its path from reports/."""
        path = "figures/{}/{}.svg".format(self.source.name, re.sub(r"[^\w-]", "_", name))
        self.figures[path] = svg
        return path
