"""What `gapline try` measured, for the terminal."""

from collections.abc import Iterator

from gapline.base.prose import listing
from gapline.base.statistics import CONFIDENCE
from gapline.base.text import terminal
from gapline.base.units import duration, number, percent, time_unit
from gapline.render.terminal import wrapped
from gapline.report.trial import Attempt, Saving, Trial, Untried


def trial_summary(trial: Trial) -> str:
    return "\n".join(map(terminal, _lines(trial)))


def _lines(trial: Trial) -> Iterator[str]:
    if trial.attempts:
        loops = listing(dict.fromkeys(trial.loops))
        yield f"One step of the loop at {loops}, over {trial.runs} runs of each, with intervals at {CONFIDENCE:.0%}."
    else:
        yield "No setting mends any finding. gapline fix tries other edits, and --against times your own."
    for attempt in trial.attempts:
        yield from ("", *_attempt(attempt))
    if trial.untried:
        yield from ("", "No setting mends these, so their savings are only predicted. gapline fix may have an edit:")
    for finding in trial.untried:
        yield f"  {finding.title}{finding.location and f' at {finding.location}'}: {_predicted(finding)}"
    if trial.best is not None and (best := trial.attempts[trial.best]).saving:
        yield from ("", *wrapped(f"{listing(best.names)}, for {_steps(best.saving)}.", "Best: "))
    elif any(attempt.edit for attempt in trial.attempts):
        yield from ("", "No setting made the step surely faster.")


def _attempt(attempt: Attempt) -> Iterator[str]:
    alone = len(attempt.names) == 1
    outcome = _outcome(attempt.saving) if attempt.saving else f"failed, as the program {attempt.failure}"
    yield from wrapped(f"{listing(attempt.names)}{'' if alone else ' together'}: {outcome}.")
    if attempt.predicted_ns is not None:
        where = f", at {listing(attempt.locations)}" if attempt.locations and alone else ""
        yield from wrapped(f"{_predicted(attempt)}{where}.", "  Predicted: ")
    if attempt.verdict == "inconclusive":
        yield "  More --runs would narrow the interval."
    if alone and attempt.verdict not in ("failed", "slower"):
        yield from wrapped(attempt.edit, "  Edit: ")
        yield from wrapped(attempt.changes and f"{attempt.changes}.", "  It changes results: ")


def _outcome(saving: Saving) -> str:
    unit, size = time_unit(max(-saving.low_ns, saving.high_ns))
    sign = -1 if saving.verdict == "slower" else 1
    ends = sorted(sign * ns / size for ns in (saving.low_ns, saving.high_ns))
    interval = f"{number(ends[0])} to {number(ends[1])} {unit}".replace("-", "−")
    if saving.verdict in ("same", "inconclusive"):
        return f"no sure change, {_steps(saving)}. The saving is {interval}"
    amount = f"{duration(abs(saving.ns))} ({interval}), or {percent(abs(saving.ns) / saving.base_ns)}"
    return f"{saving.verdict} by {amount}, {_steps(saving)}"


def _steps(saving: Saving) -> str:
    return f"{duration(saving.base_ns)} → {duration(saving.base_ns - saving.ns)} a step"


def _predicted(fix: Attempt | Untried) -> str:
    if fix.predicted_ns is None:
        return "no figure"
    return f"{'up to' if fix.upper_bound else 'about'} {duration(fix.predicted_ns)}"
