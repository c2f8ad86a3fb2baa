"""Measures fixes in place of predicting them: the library behind gapline try."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import msgspec

from gapline.app.run import source_root
from gapline.base import files
from gapline.base.errors import GaplineError
from gapline.base.progress import tell
from gapline.capture.interleaving import Timings, time_programs
from gapline.capture.launch import require_runnable
from gapline.capture.probe.ranks import rank
from gapline.capture.program import title
from gapline.capture.turns import Version
from gapline.capture.window import Window
from gapline.render.trial import trial_summary
from gapline.report.trial import FORMAT, Attempt, Saving, Trial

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
    programs = [Version(each, source or source_root(each), window.step_line) for each in commands]
    files.write(probe := out / ".writable", "")  # before the runs, so that a bad folder costs none
    probe.unlink()
    try:
        result = _against(programs, runs, alone)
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


def _timed(programs: Sequence[Version], runs: int, alone: bool) -> list[Timings]:
    timings = time_programs(programs, runs, tell, side_by_side=not alone)
    for program, timing in zip(programs, timings, strict=True):
        if timing.failure:
            raise _Failed(f"{shlex.join(program.command)} {timing.failure}.")
    return timings


def _attempt(names: Sequence[str], base: Timings, changed: Timings) -> Attempt:
    if changed.failure:
        return Attempt(tuple(names), "failed", None, changed.failure, (), tuple(base.step_ns))
    saving = Saving.between(base.step_ns, changed.step_ns)
    return Attempt(tuple(names), saving.verdict, saving, "", tuple(changed.step_ns), tuple(base.step_ns))


def _against(programs: Sequence[Version], runs: int, alone: bool) -> Trial:
    base, changed = _timed(programs, runs, alone)
    old, new = (title(program.command) for program in programs)
    return Trial(FORMAT, (base.line, changed.line), runs, (_attempt([f"`{new}` against `{old}`"], base, changed),))
