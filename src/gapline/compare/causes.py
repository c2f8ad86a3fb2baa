"""Gathers comparisons by what caused them to change, so that one edit is one entry however many ranges show it."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gapline.base.verdict import Verdict
from gapline.compare.code_changes import CodeChanges
from gapline.compare.noise import direction_of
from gapline.compare.result import EFFECTS, Cause, Comparison, Diff, Passage, Reason
from gapline.store.recording import COMMAND


class _Contribution(NamedTuple):
    """What one cause does to one comparison."""

    number: int
    comparison: Comparison
    reasons: list[Reason]

    @property
    def cost_ns(self) -> float:
        one = self.comparison
        # A finding's cost holds that of the copies that it makes.
        cost = sum(each.cost_ns for each in filter(_names_a_cause, self.reasons)) or sum(
            each.cost_ns for each in self.reasons
        )
        return min(max(cost, -one.base_ns), one.head_ns) or (one.head_ns - one.base_ns) * bool(one.change)


@dataclass
class _Gathered:
    effect: str
    passage: Passage | None
    parts: list[_Contribution] = field(default_factory=list)

    def cause(self) -> Cause:
        """It is told by the longest comparison that shows it, and of a sweep by the best."""

        def rank(part: _Contribution) -> tuple[bool, bool, bool, float]:
            one = part.comparison
            return not any(map(_names_a_cause, part.reasons)), not part.reasons, not one.best, -one.base_ns

        main, *others = sorted(self.parts, key=rank)
        numbers = [part.number for part in (main, *others)]
        return Cause(self.effect, main.cost_ns, self.passage, main.reasons, list(dict.fromkeys(numbers)))


def with_causes(diff: Diff, code_of: Callable[[str], CodeChanges]) -> Diff:
    """`code_of` gives each workload's sources."""

    def with_source(reason: Reason, workload: str) -> Reason:
        line = _is_at_head(reason) and reason.kind == "finding" and code_of(workload).line(reason.location)
        return replace(reason, details=reason.details | {"source": line.now[0].strip()}) if line else reason

    quoted = [
        replace(one, reasons=[with_source(each, one.workload) for each in one.reasons]) for one in diff.comparisons
    ]
    diff = replace(diff, comparisons=quoted)
    return replace(diff, causes=_causes(diff, code_of))


def _is_at_head(reason: Reason) -> bool:
    """A finding that is gone, or better, has the base's line."""
    return reason.kind != "finding" or bool(reason.head and reason.cost_ns >= 0)


def _causes(diff: Diff, code_of: Callable[[str], CodeChanges]) -> list[Cause]:
    """Regressions first, and the costliest first."""
    groups: dict[Hashable, _Gathered] = {}
    changed = [(number, one) for number, one in enumerate(diff.comparisons) if _has_changed(one, diff.min_change)]
    programs = {"", *(one.workload for one in diff.comparisons if one.name == COMMAND)}
    for number, one in sorted(changed, key=lambda each: not any(map(_names_a_cause, each[1].reasons))):
        effect, code = _effect(one), code_of(one.workload)
        if shares := list(_by_cause(one, code)):
            for key, passage, reasons in shares:
                groups.setdefault((effect, key), _Gathered(effect, passage)).parts.append(
                    _Contribution(number, one, reasons)
                )
            continue
        # With no cause of its own, it has that of the program that it times, or of its variant's other configurations.
        related = (
            group
            for group in groups.values()
            for other in (part.comparison for part in group.parts)
            if (group.effect, other.workload) == (effect, one.workload)
            and (one.workload in programs or other.name == one.name)
        )
        passage = code.passage_for(next((reason.location for reason in one.reasons if reason.location), ""), one.name)
        key = passage or (one.workload, one.name)
        group = next(related, None) or groups.setdefault((effect, key), _Gathered(effect, passage))
        group.parts.append(_Contribution(number, one, one.reasons))

    def order(cause: Cause) -> tuple[int, float]:
        return EFFECTS.index(cause.effect), -abs(cause.cost_ns) / diff.comparisons[cause.comparisons[0]].base_ns

    return sorted((group.cause() for group in groups.values()), key=order)


def _has_changed(one: Comparison, min_change: float) -> bool:
    if one.regression or one.verdict in (Verdict.SLOWER, Verdict.FASTER):
        return True
    return one.best and bool(one.reasons or (one.change and direction_of(one.change, min_change)))


def _effect(one: Comparison) -> str:
    return "regression" if one.regression else "gain" if one.verdict == Verdict.FASTER else "passes"


def _names_a_cause(reason: Reason) -> bool:
    return reason.kind in ("finding", "kernel") or (reason.kind == "work" and bool(reason.cost_ns))


def _by_cause(one: Comparison, code: CodeChanges) -> Iterator[tuple[Hashable, Passage | None, list[Reason]]]:
    """Those of its reasons that bear the verdict out each name a cause. The rest are told with the first."""
    sign = {"regression": 1, "gain": -1}.get(_effect(one), 0)
    naming = [reason for reason in one.reasons if _names_a_cause(reason)]
    found: dict[Hashable, tuple[Passage | None, list[Reason]]] = {}
    on_the_gpu: Hashable = None
    for reason in [reason for reason in naming if reason.cost_ns * sign > 0] or naming[:1]:
        kernel = reason.name * (reason.kind == "kernel")
        is_reshaped = "block" in reason.details.get("launch", ())  # which is the launch's doing, and not the code's
        location = reason.inside if reason.inside and not is_reshaped else reason.location
        passage = code.passage_for(location * _is_at_head(reason), kernel)
        key: Hashable = passage or (one.workload, location or reason.name)
        if reason.kind != "finding" and not reason.inside and not (passage and passage.before is not None):
            # With no edit to tell them apart, all changes in the GPU's work are one. A kernel is one wherever it runs.
            on_the_gpu = key = on_the_gpu or ((one.workload, kernel) if kernel else key)
        found.setdefault(key, (passage, []))[1].append(reason)
    told = [reason for _, reasons in found.values() for reason in reasons]
    for reason in (reason for reason in one.reasons if found and reason not in told):
        groups = [reasons for _, reasons in found.values()]
        in_its_kernel = (reasons for reasons in groups if reason.location and reason.location == reasons[0].inside)
        next(in_its_kernel, groups[0]).append(reason)
    return ((key, passage, reasons) for key, (passage, reasons) in found.items())
