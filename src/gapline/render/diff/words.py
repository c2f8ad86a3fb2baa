"""A comparison's reasons and notes as markdown sentences."""

from gapline.base.text import code, prose, shorten
from gapline.base.units import byte_size, duration, number, percent
from gapline.compare.reasons import COUNT_BEHIND
from gapline.compare.result import Comparison, Note, Reason
from gapline.render.advice import TITLES

_LAUNCH = {"block": "block", "grid": "grid", "registers": "registers", "shared_bytes": "bytes of shared memory"}
_CEILINGS = {
    "bytes_per_s": "The GPU's own copy bandwidth",
    "flops_per_s": "The GPU's own arithmetic",
    "pinned_bytes_per_s": "The bandwidth from the host",
}


def name(text: str) -> str:
    return code(shorten(text))


def signed(share: float) -> str:
    size = percent(abs(share))
    return size if size == "0.0%" else f"{'+' if share > 0 else '−'}{size}"


def _count(value: float) -> str:
    return f"{value:,.0f}" if value == round(value) or value >= 100 else number(value)


def _times(count: float) -> str:
    return "once" if count == 1 else f"{_count(count)} times"


def _at(reason: Reason) -> str:
    return f" at {code(shorten(reason.location, 200))}" if reason.location else ""


def _kernel(reason: Reason) -> str:
    change = reason.details["change"]
    moved = [f"{_LAUNCH[part]} {was} → {now}" for part, (was, now) in reason.details["launch"].items()]
    launch = f" Its launch changed: {', '.join(moved)}." if moved else ""
    verdict = "is slower" if reason.cost_ns > 0 else "is faster" if reason.cost_ns else "is within noise"
    return (
        f"The kernel {name(reason.name)}{_at(reason)} {verdict}: {duration(reason.base)} → {duration(reason.head)} "
        f"a launch, {signed(change['estimate'])} ({signed(change['low'])} to {signed(change['high'])}).{launch}"
    )


def _work(reason: Reason) -> str:
    kernels = [
        f"{name(kernel)} {_count(was)} → {_count(now)}" for kernel, (was, now) in reason.details["kernels"].items()
    ]
    before, after = (duration(ns) if ns else "nothing" for ns in (reason.base, reason.head))
    return (
        f"Other kernels run, or run a different number of times ({', '.join(kernels)}). They take {before} → {after}."
    )


def _state(reason: Reason, recounted: set[str]) -> str:
    if reason.base and reason.head:
        return "Worse" if reason.cost_ns > 0 else "Better"
    if reason.name in COUNT_BEHIND and COUNT_BEHIND[reason.name] not in recounted and not reason.cost_ns:
        return "Now costly" if reason.head else "No longer costly"  # both sides make the calls
    return "New" if reason.head else "Gone"


def _finding(reason: Reason, recounted: set[str]) -> str:
    details, title = reason.details, TITLES.get(reason.name, reason.name)
    before, after = details["saving_ns"]
    state = _state(reason, recounted)
    inner = f" in {name(details['range'])}" if " > " in details["range"] else ""
    source = f", {name(details['source'])}" if "source" in details else ""
    said = f"{state}: {title[0].lower()}{title[1:]} ({code(reason.name)}){inner}{_at(reason)}{source}."
    if reason.base and reason.head:
        costs = f", and costs {duration(before)} → {duration(after)}" if before and after else ""
        return f"{said} It occurs {_count(reason.base)} → {_times(reason.head)}{costs}."
    if not reason.head:
        return f"{said} It cost {duration(before)} under the profiler." if before else said
    return (
        f"{said} It occurs {_times(reason.head)}{f', and costs {duration(after)} under the profiler' if after else ''}."
    )


def _best(reason: Reason) -> str:
    loses = reason.details["old_best_loses"]
    fate = "has no result now" if loses is None else f"now takes {percent(loses)} longer than the new"
    base, head = (name(config) or "the only one" for config in (reason.base, reason.head))
    return f"The best configuration moved beyond its ties: {base} → {head}. The old best {fate}."


def _counts(reasons: list[Reason]) -> str:
    def one(reason: Reason) -> str:
        if reason.name == "bytes":
            return f"bytes to and from the host {byte_size(reason.base)} → {byte_size(reason.head)}"
        return f"{reason.name.replace('_', ' ')} {_count(reason.base)} → {_count(reason.head)}"

    return f"Counts: {', '.join(map(one, reasons))}."


def sentences(comparison: Comparison, most: int) -> list[str]:
    said, counts = [], [reason for reason in comparison.reasons if reason.kind == "count"]
    for reason in comparison.reasons:
        match reason.kind:
            case "kernel":
                said.append(_kernel(reason))
            case "work":
                said.append(_work(reason))
            case "finding":
                said.append(_finding(reason, {count.name for count in counts}))
            case "best":
                said.append(_best(reason))
            case "transfers":
                said.append(f"Copies to and from the host take {duration(reason.base)} → {duration(reason.head)}.")
    said = said if len(said) <= most else [*said[: most - 1], f"And {len(said) - most + 1} smaller changes."]
    if counts:
        return [*said, _counts(counts)]
    if all(reason.kind == "finding" and not reason.cost_ns for reason in comparison.reasons) and comparison.change:
        where = "The time depends on the host, and no" if comparison.bound_by == "host" else "No single"
        said.append(f"{where} kernel or count is seen to have changed.")
    return said


def note(entry: Note, workloads: str) -> str:
    base, head = (prose(shorten(text, 200)) or "none" for text in (entry.base, entry.head))
    where = f" for {workloads}" if workloads else ""
    match entry.kind:
        case "gpu":
            return (
                f"**The GPUs differ, so there is no verdict on times**{where}: {base} → {head}. "
                "Counts and findings are still compared."
            )
        case "cpu":
            return f"The CPUs differ{where}: {base} → {head}. A time that depends on the host decides nothing."
        case "problem":
            return f"The problem changed{where}: {name(entry.name)} {base} → {head}. Its times get no verdict."
        case "ceiling":
            moved = signed(float(entry.head) / float(entry.base) - 1)
            return f"{_CEILINGS[entry.name]} moved by up to {moved}{where}. The intervals allow for that."
        case "incomplete":
            lacks = [f"{side}: {code(lost)}" for side, lost in (("base", entry.base), ("head", entry.head)) if lost]
            return f"A trace lacks some of its GPU work{where} ({'; '.join(lacks)}), so amounts of work decide nothing."
        case "length":
            return (
                f"The head runs the same kernels about {head} times as often. That is read as another stretch of the "
                "same loop, and the base is scaled to match. Put an NVTX range around each step to be sure."
            )
        case "graphs":
            inside = name(entry.name) or "the trace"
            return f"Only one side traced the graphs in {inside} node by node, so their kernels are not compared."
        case "outcome":
            return f"The base's last attempt is marked {base}{where}, so its last good recording stands for it."
    return f"The version of {prose(shorten(entry.name))} changed{where}: {base} → {head}."
