"""What `gapline fix` kept and dropped. docs/reference/fix.md describes it as JSON."""

from collections.abc import Sequence

from gapline.base.prose import Text, code, say, sentences
from gapline.base.statistics import CONFIDENCE
from gapline.base.units import duration, number, plural
from gapline.edits.model import Edit, Grade
from gapline.report.blocks import Page, bullets, heading, page, unified_diff
from gapline.report.names import with_code
from gapline.report.record import Record
from gapline.report.trial import Saving

FORMAT = 1
_RESULTS = {
    Grade.IDENTICAL: "The results are identical",
    Grade.ROUNDING: "The results differ only by rounding",
    Grade.OTHER_RANDOM_NUMBERS: "The patch draws other random numbers. With those pinned, the results agree",
    Grade.LOWER_PRECISION: "The results agree to the lower precision",
}
_ROUGH = (
    " It is a rough figure, as the same steps took twice as long at some times as at others. If something else was "
    "using the machine, run this again without it."
)
_UNNOTICED_NS = 50e6  # nobody notices a start that is longer by less


class Promise(Record, frozen=True):
    """Of a finding that an edit carries out, from the diagnosis that offered the edit."""

    pattern: str
    location: str
    step_ns: float
    saving_ns: float | None  # none where the finding gave only a cost


class Kept(Record, frozen=True):
    title: str
    location: str
    saving: Saving  # with the edits before it in place
    grade: Grade  # of the results with those too
    compared: int  # arrays and numbers
    warm_up_ns: int
    payback_steps: int
    note: str
    promises: tuple[Promise, ...] = ()


class Dropped(Record, frozen=True):
    title: str
    location: str
    reason: str
    promises: tuple[Promise, ...] = ()


class Fixing(Record, frozen=True):
    format: int
    loop: str
    base_step_ns: float
    step_ns: float
    steady: bool
    kept: tuple[Kept, ...]
    dropped: tuple[Dropped, ...]
    stopped: str  # why the search ended early, or nothing


def fix_section(fixing: Fixing, patch: str) -> Page:
    dropped = (
        say("{}, at {}: {}.", with_code(each.title), code(each.location), with_code(each.reason))
        for each in fixing.dropped
    )
    return page(
        heading(2, "The patch"),
        _conclusion(fixing),
        bullets(map(_kept, fixing.kept)),
        unified_diff(patch),
        bool(fixing.dropped) and "Tried and dropped:",
        bullets(dropped),
        bool(fixing.stopped) and say("The search stopped early: {}.", fixing.stopped),
    )


def _conclusion(fixing: Fixing) -> Text:
    if not fixing.kept:
        if fixing.stopped:
            return say("**There is no patch.**")
        tried = "No edit was both right and surely faster" if fixing.dropped else "gapline has no edit for this program"
        return say("**{}.** Each finding keeps its advice.", tried)
    return say(
        "**With the patch a step takes {}, and not {}: {} times the speed.** That is measured with no profiler, in "
        "the loop at {}." + _ROUGH * (not fixing.steady),
        duration(fixing.step_ns),
        duration(fixing.base_step_ns),
        number(fixing.base_step_ns / fixing.step_ns),
        code(fixing.loop),
    )


def _kept(kept: Kept) -> Text:
    saving = kept.saving
    gain = say(
        "{}, at {}: {} → {} ({} to {} saved, at {:.0%} confidence).",
        with_code(kept.title),
        code(kept.location),
        *map(duration, (saving.base_ns, saving.base_ns - saving.ns, saving.low_ns, saving.high_ns)),
        CONFIDENCE,
    )
    steps = plural(max(kept.payback_steps, 1), "step")
    start = f"It adds {duration(kept.warm_up_ns)} to the start, which is paid back after {steps}."
    return sentences(
        gain,
        f"{_RESULTS[kept.grade]}, in the {plural(kept.compared, 'value')} compared.",
        start * (kept.warm_up_ns > _UNNOTICED_NS),
        kept.note,
    )


def suggestions_section(edits: Sequence[tuple[Edit, str]]) -> Page:
    if not edits:
        return ()
    return page(
        heading(2, "Untested suggestions"),
        say("**These edits have not been run, timed or checked.** `gapline fix` does that, on a GPU."),
        [
            [say("{}, at {}. {}", with_code(edit.title), code(str(edit.line)), edit.note), unified_diff(diff)]
            for edit, diff in edits
        ],
    )
