"""The edits that a diagnosis gives reason to try."""

import math
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gapline.analysis.diagnosis import Diagnosis
from gapline.analysis.findings import Finding
from gapline.base.progress import tell
from gapline.edits.evidence import Evidence, Lead, LineFacts, Observed
from gapline.edits.model import Edit, Refusal, Stage
from gapline.edits.sources import SourceLine, Sources
from gapline.libraries import cupy, libraries, numba, part_of
from gapline.patterns.shared import in_kernel
from gapline.patterns.shared.busy import SHORTEST_KERNEL_NS
from gapline.patterns.shared.pattern import Family
from gapline.simulate.calls import CallKind
from gapline.steps.profile import StepProfile
from gapline.trace import notes
from gapline.trace.arrays import NONE
from gapline.trace.kernel_classes import ELEMENTWISE


def lead_of(finding: Finding, sources: Sources, loop: str = "") -> Lead:
    """With its lines in the user's own Python files. For those in a file that an edit added, the loop's stands in."""
    lines = [SourceLine.parse(each) for each in (finding.location, *finding.other_locations) if each]
    if lines and loop and all(line.path in sources.changed and not sources.original(line.path) for line in lines):
        lines = [SourceLine.parse(loop)]
    own = tuple(line for line in lines if line.path.endswith(".py") and sources.original(line.path) is not None)
    frames = "\n".join(f"{frame.file}:{frame.function}" for frame in finding.stack)
    return Lead(finding.pattern, finding.form, finding.library, own, frames, finding.step_saving_ns)


def evidence_of(diagnosis: Diagnosis, version: Sources, observed: Observed, loop: str) -> Evidence:
    """For `version`, the sources that were diagnosed. Its lines become those of the unchanged program."""
    leads = [lead_of(finding, version, loop) for finding in diagnosis.found]
    step_ns = diagnosis.kinds[0].step_ns if diagnosis.kinds else 0
    sources, traced = version.since(version).unchanged(), _traced(diagnosis.kinds[0]) if diagnosis.kinds else {}
    return Evidence(sources, [lead for lead in leads if lead.lines], loop, step_ns, observed, traced)


def _traced(step: StepProfile) -> dict[str, LineFacts]:
    launches = step.calls.are(CallKind.KERNEL, CallKind.MEMSET, CallKind.DEVICE_COPY)
    doing = {"host": step.calls.are(CallKind.UPLOAD, CallKind.DOWNLOAD), "waits": step.calls.are(CallKind.WAIT)}
    refused = step.calls.kernel_named(cupy.CANNOT_CAPTURE) & ~step.calls.kernel_named(numba.LIBRARY.kernels)
    doing["product"] = refused & step.calls.kernel_named(cupy.DENSE_PRODUCT)
    doing["cublas"] = refused & ~doing["product"]
    kernels, found = step.kernels, {}
    passes = step.calls.flags(kernels.call[kernels.are(ELEMENTWISE) & (kernels.ns >= SHORTEST_KERNEL_NS)])
    for line in set(step.origins.line.tolist()) - {NONE}:
        own = step.origins.line == line
        does = frozenset(name for name, calls in doing.items() if (calls & own).any())
        found[step.places.lines[line]] = LineFacts(
            launches=math.ceil(step.per_step(launches & own) - 0.01),
            does=does,
            gpu_ns=step.per_step(launches & own, step.graph.duration),
            passes=round(step.per_step(passes & own)),
        )
    return found


def offers(diagnosis: Diagnosis, version: Sources, evidence: Evidence) -> list[Edit]:
    """In the order in which to try them. Each applies to any later version, and names a line of the unchanged one."""
    found = list(from_libraries(evidence))
    found += [
        replace(edit, answers=(lead_of(finding, version, evidence.loop),))  # a kernel's mistakes share its lines
        for finding in diagnosis.found
        for edit in in_kernel.edits(finding.fix.pattern, finding.match)
    ]

    def on_later_versions(apply: Callable[[Sources], Sources]) -> Callable[[Sources], Sources]:
        return lambda sources: sources.with_changes_of(apply(sources.since(version)))

    moved = (replace(edit, line=version.originally(edit.line), apply=on_later_versions(edit.apply)) for edit in found)
    return sorted({(edit.title, edit.line): edit for edit in moved}.values(), key=lambda edit: edit.stage)


def carried_out(edit: Edit, diagnosis: Diagnosis, version: Sources, loop: str) -> list[Finding]:
    """The findings whose advice one of the `offers` follows."""

    def follows(finding: Finding) -> bool:
        lead = lead_of(finding, version, loop)
        if edit.answers:
            return lead in edit.answers
        is_there = edit.line in map(version.originally, lead.lines)
        if lead.pattern != "launch_bound":
            unblocks = edit.stage in (Stage.COPIES, Stage.WAITS)
            return is_there and not edit.replays and unblocks == (finding.fix.pattern.family is Family.BLOCKING)
        if lead.form == "generate":
            return edit.stage is Stage.COMPILING
        if lead.form == "fusable" or lead.library == "jax":
            return edit.stage is Stage.LAUNCHES and not edit.replays
        return edit.replays

    return list(filter(follows, diagnosis.found))


def from_libraries(evidence: Evidence) -> Iterator[Edit]:
    in_use = {lead.library for lead in evidence.leads} | set(evidence.observed.versions)
    for name in sorted(in_use & libraries().keys()):
        for editor in getattr(part_of(name, "edits"), "EDITORS", ()):
            try:
                yield from editor(evidence)
            except Refusal:  # its file cannot be read, or has changed since
                continue
            except Exception:
                tell(f"{traceback.format_exc()}That is a fault of gapline's. The other edits are still offered.")


def untested(diagnosis: Diagnosis, root: Path) -> list[tuple[Edit, str]]:
    """From a trace alone, each with its diff."""
    sources, found = Sources(root), []
    pid = int(diagnosis.kinds[0].calls.column("pid")[0]) if diagnosis.kinds and len(diagnosis.kinds[0].calls) else 0
    evidence = evidence_of(diagnosis, sources, Observed(), notes.step_line(diagnosis.trace.marks, pid))
    for edit in offers(diagnosis, sources, evidence):
        with suppress(Refusal):
            changed = edit.apply(sources)
            own = {path: content for path, content in changed.changed.items() if sources.exists(path)}
            found.append((edit, replace(changed, changed=own).patch().decode(errors="replace")))
    return found
