"""Everything that the parts of one workload's page are computed from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from gapline.analysis import occupancy, timings
from gapline.analysis.cases import TracedCases
from gapline.analysis.diagnosis import Diagnosis, diagnose
from gapline.analysis.kernels import KernelVerdict, verdicts_in
from gapline.base.locations import file_of
from gapline.base.units import plural
from gapline.report.blocks import known
from gapline.report.findings import as_record
from gapline.report.model import FindingRecord
from gapline.report.names import machine
from gapline.report.suite.summary import Best, RecordedSummary
from gapline.report.timeline.model import Timeline
from gapline.report.timeline.recorded import timeline_of
from gapline.steps.profile import StepProfile
from gapline.store.counters import Launch
from gapline.store.kernels import Kernel
from gapline.trace.model import Trace
from gapline.trace.source_lines import SourceLines


@dataclass(frozen=True)
class Subject:
    """A workload or a command as it stands in the working tree."""

    name: str
    description: str
    root: Path
    changed_files: Sequence[str] = ()  # since it was recorded


class MeasuredWorkload:
    def __init__(
        self,
        subject: Subject,
        manifest: dict[str, Any],
        trace: Trace,
        counted: Sequence[Launch] = (),
        kernels: Sequence[Kernel] = (),
    ) -> None:
        self.kernels = kernels
        self.counted = {launch.case: launch for launch in counted}
        self.subject, self.manifest, self.trace = subject, manifest, trace
        self.variants = {variant["name"]: variant for variant in manifest["variants"]}
        self.cases, self.ceilings = timings.case_table(manifest), timings.ceilings(manifest)
        self.ladder = timings.ladder(self.cases)
        self.changed_files, host = subject.changed_files, manifest["machine"]
        self.gpu, self.machine = host["gpu"], machine(host["gpu"])
        driver = f" (driver {host['driver']}, CUDA {host['cuda']})" if self.gpu else ""
        self.set_up = f"{self.machine}{driver}"
        self.provenance = f"{self.set_up} on {manifest['date']}"
        kept = sum("shown" in case for case in manifest["cases"])
        self.kept = f"An earlier run's figures stand for {plural(kept, 'time')} that did not really move." * bool(kept)
        processes = max(len(case["samples_ns"]) for case in manifest["cases"])
        self.processes = plural(processes, "fresh process", "fresh processes")
        self._lines = SourceLines(trace, subject.root, within=subject.root.resolve().parent)

    @cached_property
    def traced(self) -> TracedCases:
        return TracedCases(self.trace)

    @cached_property
    def launches(self) -> pd.DataFrame:
        return occupancy.of_launches(self.traced.main_kernels(), self.trace.devices)

    @cached_property
    def timeline(self) -> Timeline:
        return timeline_of(self.diagnosis)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """Of each variant's best configuration."""
        timed = self.ladder[self.ladder["status"] == "ok"]
        step_ns = dict(zip(timed["label"], timed["median_ns"], strict=True))
        names = {"bytes_per_s": "bytes_per_s", "flops_per_s": self.manifest["precision"]}
        rates = {rate: self.ceilings[name] for name, rate in names.items() if name in self.ceilings}
        pinned = self.ceilings.get("pinned_bytes_per_s")
        return diagnose(
            self.trace,
            isolate=True,
            pinned_bytes_per_s=pinned,
            step_ns=step_ns,
            ceilings=rates,
            only=set(step_ns),
            kernels=self.kernels,
        )

    def step(self, label: str) -> StepProfile | None:
        """The calls of a variant's best case, if they give the GPU work."""
        return next((step for step in self.diagnosis.kinds if step.name == label), None)

    def verdict(self, label: str) -> KernelVerdict | None:
        """On a case's longest kernel, if that is the workload's own."""
        step = self.step(label)
        return next((each for each in verdicts_in(step) if each.own), None) if step and step.own_kernels else None

    def findings(self, label: str) -> list[FindingRecord]:
        """A case's findings, the largest saving first. Each run of its range is one call."""
        return [as_record(each, self.line_text) for each in self.diagnosis.found if each.outermost == label]

    def line_text(self, location: str) -> str:
        """Nothing, unless the file is known to be as it was recorded."""
        file = file_of(location)
        is_as_recorded = file in self.manifest["sources"] and file not in self.changed_files
        return self._lines.indented(location) if is_as_recorded else ""

    def figure_name(self, stem: str) -> str:
        return "figures/{}/{}".format(self.subject.name, re.sub(r"[^\w-]", "_", stem))

    def recorded(self, best: Best | None, *, checked: bool) -> RecordedSummary:
        """`checked` says that each case that ran had its result checked."""
        results = tuple(
            {"workload": self.subject.name, "gpu": self.gpu, "verified": checked and case["status"] == "ok"}
            | {name: case[name] for name in ("variant", "role", "config")}
            | {name: known(case[name]) and round(case[name]) for name in ("median_ns", "low_ns", "high_ns")}
            for case in self.cases.to_dict("records")
        )
        precision, stale = self.manifest["precision"], bool(self.changed_files)
        return RecordedSummary(self.subject.name, self.gpu, self.set_up, stale, precision, self.ceilings, results, best)
