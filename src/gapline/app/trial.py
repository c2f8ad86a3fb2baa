"""Measures fixes in place of predicting them: the library behind gapline try."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import msgspec

from gapline.analysis.diagnosis import Diagnosis, diagnose
from gapline.analysis.findings import Finding
from gapline.app.run import run, source_root, tell
from gapline.base import files
from gapline.base.errors import GaplineError
from gapline.base.prose import listing
from gapline.capture.interleaving import Program, Timings, time_programs
from gapline.capture.probe.ranks import rank
from gapline.capture.program import require_runnable
from gapline.capture.window import Window
from gapline.patterns import patterns
from gapline.patterns.shared.pattern import Switch
from gapline.render.trial import trial_summary
from gapline.report.trial import FORMAT, Attempt, Saving, Trial, Untried
from gapline.store.recording import TRACE
from gapline.tables import read
from gapline.trace import notes

RESULT = "try.json"
_NOTICE = (
    "the program will run several times, with copies of it side by side if they fit, and each is ended after a few "
    "seconds of steps. What it writes as it starts, it writes each time. gapline edits none of your files."
)
_SHELL_WORDS = {"&&", "||", ";", "|", "<", ">", "cd"}


class _Failed(Exception):
    """The program itself, with no switch."""


def trial(
    command: Sequence[str], against: str | None, out: Path, window: Window, source: Path | None, runs: int, alone: bool
) -> int:
    """Prints what was measured, writes it into `out`, and gives the exit code."""
    if (own := rank()) and own.size > 1:
        raise GaplineError("gapline try starts the whole job several times. Put it before the launcher, on one node.")
    commands = [command] if against is None else [_words(against), command]
    for each in commands:
        require_runnable(each)
    programs = [Program(each, source or source_root(each), window.step_line) for each in commands]
    files.write(out / RESULT, "")  # before the runs, so that a bad folder costs none
    (out / RESULT).unlink()
    tell(_NOTICE)
    try:
        if against is not None:
            result = _against(programs, runs, alone)
        elif status := run(command, out, window, [], programs[0].root, marks=True):
            return status
        else:
            result = try_switches(programs[0], diagnose(read(out / TRACE), source=programs[0].root), runs, alone)
    except _Failed as failure:
        tell(str(failure))
        return 1
    print(trial_summary(result))
    files.write(out / RESULT, msgspec.json.encode(result, enc_hook=lambda number: number.item()).decode() + "\n")
    return 0


def _words(line: str) -> list[str]:
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise GaplineError(f"--against cannot be split into words: {error}.") from None
    if not words:
        raise GaplineError("--against needs a command, in quotes.")
    return words if _SHELL_WORDS.isdisjoint(words) else ["sh", "-c", line]


def _timed(programs: Sequence[Program], runs: int, alone: bool) -> list[Timings]:
    timings = time_programs(programs, runs, tell, side_by_side=not alone)
    for program, timing in zip(programs, timings, strict=True):
        if timing.failure and not program.switches:
            raise _Failed(f"{shlex.join(program.command)} {timing.failure}.")
    return timings


def _attempt(names: Sequence[str], base: Timings, changed: Timings) -> Attempt:
    if changed.failure:
        return Attempt(tuple(names), "failed", None, changed.failure, (), tuple(base.step_ns))
    saving = Saving.between(base.step_ns, changed.step_ns)
    return Attempt(tuple(names), saving.verdict, saving, "", tuple(changed.step_ns), tuple(base.step_ns))


def _against(programs: Sequence[Program], runs: int, alone: bool) -> Trial:
    base, changed = _timed(programs, runs, alone)
    old, new = (shlex.join(program.command) for program in programs)
    return Trial(FORMAT, (base.line, changed.line), runs, (_attempt([f"`{new}` against `{old}`"], base, changed),))


def switches_of(diagnosis: Diagnosis) -> dict[Switch, list[Finding]]:
    """Those for the main loop, each with the findings whose fix it is."""
    found: dict[Switch, list[Finding]] = {}
    for finding in diagnosis.found:
        if switch := finding.fix.pattern.switch(finding.match, finding.step):
            found.setdefault(switch, []).append(finding)
    others = (each for main in diagnosis.kinds[:1] for one in patterns().values() for each in one.worth_trying(main))
    return found | {switch: [] for switch in others if switch not in found}


def try_switches(program: Program, diagnosis: Diagnosis, runs: int, alone: bool) -> Trial:
    switches = switches_of(diagnosis)
    fixed = [finding for findings in switches.values() for finding in findings]
    untried = tuple(_untried(finding) for finding in diagnosis.found if finding not in fixed)
    if not switches:
        return Trial(FORMAT, (), 0, (), untried=untried)
    tell(f"trying {listing(switch.name for switch in switches)}.")
    for switch in filter(lambda switch: switch.changes, switches):
        tell(f"{switch.name} changes numerical results: {switch.changes}.")
    line = program.step_line or notes.step_line(diagnosis.trace.marks, diagnosis.kinds[0].pid)

    def measure(sets: list[list[Switch]]) -> list[Attempt]:
        codes = [[(switch.module, switch.code) for switch in each] for each in ([], *sets)]
        base, *changed = _timed([Program(program.command, program.root, line, each) for each in codes], runs, alone)
        return [
            _explained(_attempt([one.name for one in each], base, timing), each, switches)
            for each, timing in zip(sets, changed, strict=True)
        ]

    attempts = measure([[switch] for switch in switches] + [list(switches)] * (len(switches) > 1))
    # One that gains nothing alone stays in, as another bottleneck may have hidden its gain.
    harmless = [
        one for one, tried in zip(switches, attempts, strict=False) if tried.verdict not in ("failed", "slower")
    ]
    if len(harmless) < len(switches):
        attempts[len(switches) :] = measure([harmless]) if len(harmless) > 1 else []
    return Trial(FORMAT, (line.removeprefix("@"),), runs, tuple(attempts), _best(attempts), untried)


def _untried(finding: Finding) -> Untried:
    pattern = finding.fix.pattern
    return Untried(
        pattern.title, finding.location, finding.step_saving_ns if finding.trusted else None, pattern.upper_bound
    )


def _explained(attempt: Attempt, tried: list[Switch], switches: dict[Switch, list[Finding]]) -> Attempt:
    """The prediction is for just these fixes, where the report's figures allow for all the others."""
    findings = [finding for switch in tried for finding in switches[switch]]
    predicted = None
    if findings and not (first := findings[0]).step.time.distrust:
        predicted = first.pricing.saved_by([finding.fix for finding in findings if finding.step is first.step])
    return msgspec.structs.replace(
        attempt,
        locations=tuple(dict.fromkeys(finding.location for finding in findings if finding.location)),
        predicted_ns=predicted,
        upper_bound=any(finding.fix.pattern.upper_bound for finding in findings),
        edit=" ".join(switch.edit for switch in tried),
        changes="; ".join(switch.changes for switch in tried if switch.changes),
    )


def _best(attempts: list[Attempt]) -> int | None:
    shares = {at: one.saving.ns / one.saving.base_ns for at, one in enumerate(attempts) if one.saving}
    gains = [at for at in shares if attempts[at].verdict == "faster"]
    # Each further edit must earn a hundredth of the step.
    return max(gains, key=lambda at: shares[at] - 0.01 * len(attempts[at].names), default=None)
