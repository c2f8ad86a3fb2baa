"""What changed in the compiled code of one of the user's kernels, and at which of its lines."""

import math
from collections import Counter, defaultdict
from typing import Any

from gapline.store.kernels import Kernel

_SAME_AMOUNT = 0.1  # the amounts are estimates from the PTX, which move this much with the compiler's mood
_TRIFLE = 0.02  # of all instructions. Fewer of one kind cannot explain a change in time
_KINDS_OF_INSTRUCTION = ("float64", "spills")


def code_changes(base: Kernel, head: Kernel, direction: int) -> list[dict[str, Any]]:
    """The amounts of a launch that moved the way its time did, each with the head's line that accounts for most."""
    if not (base.lines and head.lines):
        return []
    before, after, earlier = _amounts(base), _amounts(head), _earlier_lines(base, head)
    texts, least = {line.location: line.text for line in head.lines}, _TRIFLE * after["instructions"].total()
    found = []
    for name in ("spills", "float64", "updates", "conflicts", "sectors", "instructions"):  # the most telling first
        was, now = before[name].total(), after[name].total()
        is_a_trifle = name in _KINDS_OF_INSTRUCTION and abs(now - was) < least
        if (now - was) * direction > 0 and not math.isclose(was, now, rel_tol=_SAME_AMOUNT) and not is_a_trifle:
            moves = {at: (after[name][at] - before[name][earlier.get(at)]) * direction for at in texts if at}
            line = max(moves, key=moves.__getitem__, default="")
            line = line if line and moves[line] > 0 else ""
            found.append(
                {"amount": name, "base": was, "head": now, "location": line, "source": texts.get(line, "").strip()}
            )
    return found


def _amounts(kernel: Kernel) -> dict[str, Counter[Any]]:
    """Each by line."""
    amounts: dict[str, Counter[Any]] = defaultdict(Counter)
    for line in kernel.lines:
        for name in ("instructions", *_KINDS_OF_INSTRUCTION):
            amounts[name][line.location] += round(getattr(line, name))
    for access in kernel.accesses:
        if access.space == "local":
            amounts["spills"][access.location] += round(access.requests)
        elif access.op == "atomic":
            amounts["updates"][access.location] += round(access.updates)
        elif access.space == "shared":
            amounts["conflicts"][access.location] += round(max(access.passes - access.requests, 0))
        else:
            amounts["sectors"][access.location] += round(access.sectors)
    return amounts


def _earlier_lines(base: Kernel, head: Kernel) -> dict[str, str]:
    """Where each of the head's lines was: by its text, as numbers move, and if it was edited, by its order."""
    was, now = ({line.location: line.text.strip() for line in side.lines if line.location} for side in (base, head))
    by_text = {text: at for at, text in was.items()}
    found = {at: by_text[text] for at, text in now.items() if text in by_text}
    gone, new = [at for at in was if at not in found.values()], [at for at in now if at not in found]
    return found | (dict(zip(new, gone, strict=True)) if len(new) == len(gone) else {})
