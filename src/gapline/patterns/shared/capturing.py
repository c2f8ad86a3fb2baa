"""Where in the user's code a CUDA graph would go, and what is in its way, in words."""

from collections import defaultdict

import numpy as np

from gapline.base.prose import Text, code, listing_of_some, say, sentences
from gapline.patterns.shared import copies
from gapline.steps.match import Match
from gapline.steps.profile import StepProfile
from gapline.steps.sequence import FEWEST_ITERATIONS
from gapline.trace import notes
from gapline.trace.arrays import NONE, Array, pick
from gapline.trace.turns import counter_passed_on, swaps

_OF_A_PIECE = 0.9  # of its launches. The rest prepare its arguments
_MOST_NAMED = 3  # lines, in a sentence


def about_the_waits(step: StepProfile, match: Match) -> Text:
    """Those between the launches of a step."""
    calls, launches = step.calls, step.calls.flags(match.calls)
    before, after = (pick(step.instance, each, NONE) for each in (calls.last_with(launches), calls.next_with(launches)))
    waits = step.graph.blocks & (before == step.instance) & (after == step.instance)
    index_lists = copies.of_index_lists(step)
    waits &= ~(index_lists | pick(index_lists, calls.previous, False))
    if not (waits.any() or index_lists.any()):
        return Text()

    def at(flags: Array) -> Text:
        lines = step.lines_of(np.flatnonzero(flags))
        return say(" at {}", listing_of_some(list(map(code, lines)), _MOST_NAMED)) if lines else Text()

    said = sentences(
        "A capture can hold no wait.",
        say("First move the readbacks and uploads{} out of it.", at(waits)) if waits.any() else "",
        say("An index is uploaded{}. {}", at(index_lists), say(copies.USE_A_SLICE)) if index_lists.any() else "",
    )
    return say("{} ", said)


def about_occasional_work(step: StepProfile) -> Text:
    """A line that every step has too may only have been borrowed, and is not named."""
    occasional, every = step.occasional & step.calls.enqueues_work, step.beat[0]
    if not occasional.any():
        return Text()
    common = step.lines_of(np.flatnonzero(step.calls.enqueues_work & ~occasional))
    lines = [code(line) for line in step.lines_of(np.flatnonzero(occasional)) if line not in common]
    return say(
        "Leave {}{} outside it.",
        f"what comes every {every:,} steps" if every else "what only some steps do",
        say(", at {},", listing_of_some(lines, _MOST_NAMED)) if lines else "",
    )


def about_what_changes(step: StepProfile, match: Match) -> Text:
    """From one turn of the step's loop to the next, which a graph would not follow."""
    source, loop = step.places.source, notes.step_line(step.trace.marks, step.pid)
    if not (source and loop):
        return about_occasional_work(step)
    launching = {line for lines, _ in step.origins.stacks_of(match.calls) for line in lines}
    counter = counter_passed_on(source, loop, launching)
    return sentences(
        about_occasional_work(step),
        counter
        and say("A graph keeps the first value of {}. If kernels use that, count it on the GPU.", code(counter)),
        "The loop swaps two arrays, so put two turns in each graph." * swaps(source, loop),
    )


def about_the_piece(step: StepProfile, match: Match) -> Text:
    """For a step with readbacks: the innermost line that leads to the launches between them."""
    held = defaultdict[tuple[str, ...], float](float)
    for lines, share in step.origins.stacks_of(match.calls):
        for depth in range(len(lines)):
            held[tuple(lines[: depth + 1])] += share
    caller = max((lines for lines, share in held.items() if share >= _OF_A_PIECE), key=len, default=())
    return say(
        "No graph can hold the whole step, as the host reads results back in it. It can hold the launches "
        "between two readbacks{}. ",
        say(", which come from {}", code(caller[-1])) if caller else "",
    )


def inner_loop(step: StepProfile, launches: Array) -> str:
    """The innermost of the user's that makes most of the launches, unless it is the step's own."""
    stacks = step.origins.stacks_of(launches)
    around = {line: step.places.loop_around(line) for line in {line for lines, _ in stacks for line in lines}}
    held = defaultdict[str, float](float)
    for lines, share in stacks:
        held[next((around[line] for line in reversed(lines) if around[line]), "")] += share
    loop, share = max(held.items(), key=lambda each: each[1])
    repeats = step.per_step(launches) >= FEWEST_ITERATIONS * len(np.unique(step.calls.identity[launches]))
    return loop if share > 0.5 and repeats and loop != notes.step_line(step.trace.marks, step.pid) else ""
