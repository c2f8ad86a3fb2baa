"""Measures fixes in place of predicting them: the library behind gapline try."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from gapline.analysis.findings import Finding
from gapline.app import run_folder
from gapline.app.diagnosing import Diagnosed, RunsToAdd, diagnosed
from gapline.app.recorded import ProgramFailed
from gapline.app.report import write_report
from gapline.base import files
from gapline.base.errors import GaplineError
from gapline.base.progress import tell
from gapline.base.prose import listing
from gapline.base.verdict import SMALLEST_CHANGE
from gapline.capture.interleaving import Timings, time_programs
from gapline.capture.program import title
from gapline.capture.turns import Version
from gapline.edits.model import Edit, Grade, Refusal
from gapline.edits.sources import Sources
from gapline.experiments.laboratory import Laboratory
from gapline.experiments.offers import lead_of
from gapline.render.json import record_json
from gapline.render.terminal import summary
from gapline.render.trial import trial_summary
from gapline.report.trial import FORMAT, Attempt, Saving, Trial, Untried

RESULT = "try.json"
_SHELL_WORDS = {"&&", "||", ";", "|", "<", ">", "cd"}
_CHANGES = {
    Grade.IDENTICAL: "",
    Grade.ROUNDING: "in the last digits",
    Grade.OTHER_RANDOM_NUMBERS: "other random numbers are drawn",
    Grade.LOWER_PRECISION: "a product is right to about three digits",
}


class _Applied(NamedTuple):
    edits: list[Edit]  # those that changed something
    sources: Sources


def trial(command: Sequence[str], against: str | None, out: Path, adding: RunsToAdd, runs: int, alone: bool) -> int:
    """Prints what was measured, writes it into `out`, and gives the exit code."""
    commands = [command] if against is None else [_words(against), command]
    with adding.of("try", *commands) as programs, run_folder.claimed(out, tell) as work:
        tell("the program will run several times, each in a scratch place of its own. It writes to none of your files.")
        try:
            if against is not None:
                result = _against(programs, runs, alone)
            else:
                first = diagnosed(programs[0], Sources(programs[0].root), adding.steps, work)
                report = write_report(first.diagnosis, work, first.whole, name=title(command))
                tell(summary(report).partition("\n")[0])
                result = try_settings(programs[0], first, runs, alone)
                run_folder.publish(work, out, "try", tell)
        except ProgramFailed as failure:
            tell(str(failure) if against else f"the program {failure}.")
            return 1
        files.write(out / RESULT, record_json(result))
    print(trial_summary(result))
    return 0


def _words(line: str) -> list[str]:
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise GaplineError(f"--against cannot be split into words: {error}.") from None
    if not words:
        raise GaplineError("--against needs a command, in quotes.")
    return words if _SHELL_WORDS.isdisjoint(words) else ["sh", "-c", line]


def _attempt(names: Sequence[str], base: Timings, changed: Timings) -> Attempt:
    if changed.failure:
        return Attempt(tuple(names), "failed", None, changed.failure, (), tuple(base.step_ns))
    saving = Saving.between(base.step_ns, changed.step_ns)
    return Attempt(tuple(names), saving.verdict, saving, "", tuple(changed.step_ns), tuple(base.step_ns))


def _against(programs: Sequence[Version], runs: int, alone: bool) -> Trial:
    base, changed = timings = time_programs(programs, runs, tell, side_by_side=not alone)
    for program, timing in zip(programs, timings, strict=True):
        if timing.failure:
            raise ProgramFailed(f"{shlex.join(program.command)} {timing.failure}.")
    old, new = (title(program.command) for program in programs)  # the rest of a command may hold a secret
    return Trial(
        FORMAT, (base.line, changed.line), runs, (_attempt([f"`{new}` against the old `{old}`"], base, changed),)
    )


def try_settings(program: Version, first: Diagnosed, runs: int, alone: bool) -> Trial:
    unchanged, laboratory = first.evidence.sources, Laboratory(program, first.evidence, first.load_s, tell)
    offered = (_applied(unchanged, [edit]) for edit in first.edits if edit.setting)
    singly = [version for version in offered if version.edits]
    settings = [version.edits[0] for version in singly]
    findings = {
        edit: [each for each in first.diagnosis.found if lead_of(each, unchanged) in edit.answers] for edit in settings
    }
    answered = [finding for own in findings.values() for finding in own]
    untried = tuple(_untried(finding) for finding in first.diagnosis.found if finding not in answered)
    if not settings:
        return Trial(FORMAT, (), 0, (), untried=untried)
    tell(f"trying {listing(edit.setting for edit in settings)}.")

    def measure(versions: list[_Applied]) -> list[Attempt]:
        sources = [unchanged, *(version.sources for version in versions)]
        base, *changed = laboratory.time(sources, runs, side_by_side=not alone)
        if base.failure:
            raise ProgramFailed(base.failure)
        return [
            _explained(_attempt([edit.setting for edit in edits], base, timing), edits, findings)
            for (edits, _), timing in zip(versions, changed, strict=True)
        ]

    def together(edits: list[Edit]) -> list[_Applied]:
        return [_applied(unchanged, edits)] if len(edits) > 1 else []

    attempts = measure([*singly, *together(settings)])
    # One that gains nothing alone stays in, as another bottleneck may have hidden its gain.
    harmless = [
        edit for edit, tried in zip(settings, attempts, strict=False) if tried.verdict not in ("failed", "slower")
    ]
    if len(harmless) < len(settings):
        attempts[len(settings) :] = measure(together(harmless)) if len(harmless) > 1 else []
    return Trial(FORMAT, (first.evidence.loop.removeprefix("@"),), runs, tuple(attempts), _best(attempts), untried)


def _applied(sources: Sources, edits: list[Edit]) -> _Applied:
    """One after the other. An earlier one may stand in a later one's way."""
    made = []
    for edit in edits:
        with suppress(Refusal):
            if (edited := edit.apply(sources)).changed != sources.changed:
                sources = edited
                made.append(edit)
    return _Applied(made, sources)


def _untried(finding: Finding) -> Untried:
    return Untried(finding.title, finding.location, finding.promised_ns, finding.upper_bound)


def _explained(attempt: Attempt, tried: list[Edit], answered: dict[Edit, list[Finding]]) -> Attempt:
    """The prediction is for just these fixes, where the report's figures allow for all the others."""
    findings, predicted = [finding for edit in tried for finding in answered[edit]], None
    if findings and all(finding.promised_ns is not None for finding in findings):
        pricing = findings[0].pricing
        predicted = pricing.saved_by([finding.fix for finding in findings if finding.pricing is pricing])
    return msgspec.structs.replace(
        attempt,
        locations=tuple(dict.fromkeys(finding.location for finding in findings if finding.location)),
        predicted_ns=predicted,
        upper_bound=any(finding.upper_bound for finding in findings),
        edit=" ".join(f"{edit.title}, at {edit.line}." for edit in tried),
        changes="; ".join(filter(None, dict.fromkeys(_CHANGES[edit.grade] for edit in tried))),
    )


def _best(attempts: list[Attempt]) -> int | None:
    shares = {at: one.saving.ns / one.saving.base_ns for at, one in enumerate(attempts) if one.saving}
    gains = [at for at in shares if attempts[at].verdict == "faster"]
    # Each further edit must earn more than noise does.
    return max(gains, key=lambda at: shares[at] - SMALLEST_CHANGE * len(attempts[at].names), default=None)
