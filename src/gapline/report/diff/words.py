"""A comparison's reasons and notes as sentences."""

from itertools import pairwise
from typing import Any

from gapline.base.labels import case_label
from gapline.base.prose import Text, code, join, plain, say
from gapline.base.text import shorten
from gapline.base.units import byte_size, duration, number, percent, signed
from gapline.base.verdict import Change
from gapline.compare.noise import direction_of
from gapline.compare.result import Comparison, Note, Reason, Unpaired
from gapline.patterns import patterns
from gapline.report.names import in_a_sentence, name

_LAUNCH = {
    "block": "block",
    "grid": "grid",
    "registers": "registers",
    "shared_bytes": "bytes of shared memory",
    "occupancy": "occupancy",
}
_AMOUNTS = {
    "spills": "Loads and stores of what does not fit in registers",
    "float64": "Instructions in float64",
    "updates": "Atomic updates",
    "conflicts": "Bank conflicts",
    "sectors": "Sectors of global memory",
    "instructions": "Instructions",
}
_MOST_AMOUNTS = 2
_CEILINGS = {
    "bytes_per_s": "The GPU's own copy bandwidth",
    "flops_per_s": "The GPU's own arithmetic",
    "pinned_bytes_per_s": "The bandwidth from the host",
}
_NOTES = {
    "gpu": "**The GPUs differ, so there is no verdict on times**{where}: {base} → {head}. Counts and findings are "
    "still compared.",
    "cpu": "The CPUs differ{where}: {base} → {head}. A time that depends on the host decides nothing.",
    "profiler": "The profilers differ: {base} → {head}. Each slows the host by another amount, and names kernels in "
    "its own way. Record both sides with the same one.",
    "problem": "The problem changed{where}: {name} {base} → {head}. Its times get no verdict.",
    "ceiling": "{ceiling} moved by up to {moved}{where}. The intervals allow for that.",
    "incomplete": "A trace lacks some of its GPU work{where} ({lacks}), so amounts of work decide nothing.",
    "length": "The head runs the same kernels about {head} times as often. That is read as another interval of the "
    "same loop, and the base is scaled to match. To be sure, record both with `--steps` and `--step-line`.",
    "loop": "**Only the {side} has steady steps**{where}, so the whole traces are compared. If the other ended early, "
    "that means nothing.",
    "setting": "A setting changed{where}: {name} {base} → {head}.",
    "graphs": "Only one side traced the graphs in {name} node by node, so their kernels are not compared.",
    "renamed": "The workload {base} was renamed to {head}, and is compared with its old recording.",
    "stale": "The base's recording was stale already{where}, so it is of older code than the base.",
    "outcome": "The base's last attempt is marked {base}{where}, so its last good recording stands for it.",
}


def _count(value: float) -> str:
    return f"{value:,.0f}" if value == round(value) or value >= 100 else number(value)


def _times(count: float) -> str:
    return "once" if count == 1 else f"{_count(count)} times"


def _at(reason: Reason) -> Text:
    return say(" at {}", name(reason.location, 200)) if reason.location else Text()


def _kernel(reason: Reason) -> Text:
    estimate, low, high = (signed(reason.details["change"][each]) for each in ("estimate", "low", "high"))
    moved = [f"{_LAUNCH[part]} {was} → {now}" for part, (was, now) in reason.details["launch"].items()]
    launch = f" Its launch changed: {', '.join(moved)}." if moved else ""
    direction = direction_of(Change(**reason.details["change"]), 0)
    verdict = ("is within noise", "is slower", "is faster")[direction]
    verdict += ", which does not decide the whole" * bool(direction and not reason.cost_ns)
    times = f"{duration(reason.base)} → {duration(reason.head)} a launch, {estimate} ({low} to {high})"
    said = say("The kernel {}{} {}: {}.{}", name(reason.name), _at(reason), verdict, times, launch)
    changes = reason.details.get("code", ())[:_MOST_AMOUNTS]
    repeats = [False, *(now["location"] == was["location"] for was, now in pairwise(changes))]
    return join([said, *map(_in_code, changes, repeats)])


def _in_code(change: dict[str, Any], on_the_same_line: bool) -> Text:
    amounts = " → ".join(_millions(change[side]) for side in ("base", "head"))
    line = join([say(", most at {}", name(change["location"])), name(change["source"], 120)], ": ")
    is_placed = change["location"] and not on_the_same_line
    return say("{}: {} a launch{}.", _AMOUNTS[change["amount"]], amounts, line if is_placed else "")


def _millions(count: float) -> str:
    return f"{number(count / 1e6)} million" if count >= 1e6 else _count(count)


def _work(reason: Reason) -> Text:
    counts = reason.details["kernels"].items()
    kernels = join((say("{} {} → {}", name(kernel), _count(was), _count(now)) for kernel, (was, now) in counts), ", ")
    times = (duration(ns) if ns else "nothing" for ns in (reason.base, reason.head))
    if not counts:
        return say("Kernels of the same names run as often, with other type arguments. They take {} → {}.", *times)
    return say("Other kernels run, or run a different number of times ({}). They take {} → {}.", kernels, *times)


def _state(reason: Reason, recounted: set[str]) -> str:
    if reason.base and reason.head:
        return "Worse" if reason.cost_ns > 0 else "Better"
    if (behind := patterns()[reason.name].gate_count) and behind not in recounted and not reason.cost_ns:
        return "Now costly" if reason.head else "No longer costly"  # both sides make the calls
    return "New" if reason.head else "Gone"


def _finding(reason: Reason, recounted: set[str], by_step: bool, with_cost: bool) -> Text:
    details, title = reason.details, in_a_sentence(patterns()[reason.name].title)
    before, after = details["saving_ns"] if with_cost else (None, None)
    inner = say(" in {}", name(details["range"])) if " > " in details["range"] else ""
    said = say("{}: {} (`{}`){}{}.", _state(reason, recounted), title, reason.name, inner, _at(reason))
    each = " a step" * by_step
    if reason.base and reason.head:
        costs = f", and costs {duration(before)} → {duration(after)}" if before and after else ""
        return say("{} It occurs {} → {}{}{}.", said, _count(reason.base), _times(reason.head), each, costs)
    if not reason.head:
        return say("{} It cost {}{}.", said, duration(before), each) if before else said
    return say(
        "{} It occurs {}{}{}.", said, _times(reason.head), each, f", and costs {duration(after)}" if after else ""
    )


def _best(reason: Reason) -> Text:
    loses = reason.details["old_best_loses"]
    fate = "has no result now" if loses is None else f"now takes {percent(loses)} longer than the new"
    base, head = (name(config) or "the only one" for config in (reason.base, reason.head))
    return say("The best configuration moved beyond its ties: {} → {}. The old best {}.", base, head, fate)


def _counts(reasons: list[Reason], by_step: bool) -> Text:
    def one(reason: Reason) -> Text | str:
        if reason.name == "bytes":
            return f"bytes to and from the host {byte_size(reason.base)} → {byte_size(reason.head)}"
        return say("{} {} → {}{}", reason.name.replace("_", " "), _count(reason.base), _count(reason.head), _at(reason))

    return say("Counts{}: {}.", " a step" * by_step, join(map(one, reasons), ", "))


def sentences(comparison: Comparison, reasons: list[Reason], most: int, priced: Reason | None) -> list[Text | str]:
    """The cost of the reason that is `priced` has been given already."""
    said: list[Text | str] = []
    counts = [reason for reason in reasons if reason.kind == "count"]
    recounted = {reason.name for reason in comparison.reasons if reason.kind == "count"}
    for reason in reasons:
        match reason.kind:
            case "kernel":
                said.append(_kernel(reason))
            case "kernels":
                said.append(f"All kernels together take {duration(reason.base)} → {duration(reason.head)}.")
            case "work":
                said.append(_work(reason))
            case "finding":
                said.append(_finding(reason, recounted, comparison.by_step, reason is not priced))
            case "best":
                said.append(_best(reason))
            case "transfers":
                said.append(f"Copies to and from the host take {duration(reason.base)} → {duration(reason.head)}.")
    said = said if len(said) <= most else [*said[: most - 1], f"And {len(said) - most + 1} smaller changes."]
    return [*said, _counts(counts, comparison.by_step)] if counts else said


def title(workload: str, part: str) -> Text:
    return join([name(workload), name(part)]) or plain("(unnamed)" * bool(part))


def subject(one: Comparison, *, bare: bool = False) -> Text:
    """What was compared. If `bare`, only its name, which may be none."""
    named = title(one.workload, case_label(one.name, one.config) if one.name else one.config)
    return named if bare else join([named, "(one step)" if one.by_step else "(whole trace)" * (not one.name)])


def noise_hides(one: Comparison) -> bool:
    """Whether the time moved against a verdict that the calls and kernels gave, as on another host."""
    sign = 1 if one.regression else -1 if one.verdict == "faster" else 0
    return one.change is not None and sign * one.change.estimate < 0


def failure(one: Unpaired) -> Text:
    what, reason = title(one.workload, one.name), shorten(one.reason, 300)
    if one.status == "failed":
        return say("**{} failed:** {}", what, reason)
    command = code(f"snakemake --cores 1 reports/{shorten(one.workload)}")
    return say("**The recording of {} is stale:** {}. On a GPU, profile it again with {}.", what, reason, command)


def note(entry: Note, workloads: Text) -> Text:
    base, head = (shorten(text, 200) or "none" for text in (entry.base, entry.head))
    details: dict[str, object] = {"side": "base" if entry.base else "head"}
    if entry.kind == "ceiling":
        details = {"ceiling": _CEILINGS[entry.name], "moved": signed(float(entry.head) / float(entry.base) - 1)}
    elif entry.kind == "incomplete":
        sides = {"base": entry.base, "head": entry.head}
        details = {"lacks": join((say("{}: {}", side, code(lost)) for side, lost in sides.items() if lost), "; ")}
    said = _NOTES.get(entry.kind, "The version of {name} changed{where}: {base} → {head}.")
    where = workloads and say(" for {}", workloads)
    return say(said, where=where, base=base, head=head, name=name(entry.name) or "the trace", **details)
