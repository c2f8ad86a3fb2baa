"""Compares what two programs print, where times and the last digits may differ."""

import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal

_NUMBER = re.compile(r"[-+]?(?:\d[\d,]*\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?")
_DATES_AND_ADDRESSES = re.compile(r"\d{4}[-/]\d\d[-/]\d\d|\d+:\d\d(?::\d\d)?(?:[.,]\d+)?|0x[0-9a-f]+|\S*/\S*gapline\S*")
_ROUNDING, _MARGIN, _MEANINGLESS = 3.5e-4, 8, 0.25  # as for the results themselves

Line = tuple[str, list[str]]


def first_difference(texts: Sequence[bytes], noise: float) -> int | None:
    """The number of the line. `texts` are three of the unchanged program, and the candidate's."""
    reference, second, third, theirs = map(_lines, texts)
    if len(second) != len(reference):
        return None
    others = [run for run in (second, third) if len(run) == len(reference)]
    drifts: dict[tuple[str, int], float] = defaultdict(float)  # of each number of each kind of line
    for at, (words, numbers) in enumerate(reference):
        for run in others:
            for place, (one, other) in enumerate(zip(numbers, run[at][1], strict=False)):
                drifts[words, place] = max(drifts[words, place], _apart(one, other))
    for at, (words, numbers) in enumerate(reference):
        if any(run[at][0] != words for run in others):
            continue
        if at >= len(theirs) or theirs[at][0] != words:
            return at + 1
        for place, (one, other) in enumerate(zip(numbers, theirs[at][1], strict=True)):
            if _differ(one, other, drifts[words, place], noise):
                return at + 1
    return len(reference) + 1 if len(theirs) > len(reference) and len(others) == 2 else None


def _differ(one: str, other: str, drift: float, noise: float) -> bool:
    """A count that never drifts must be equal."""
    is_whole = one.lstrip("+-").isdecimal()
    tolerance = 0 if is_whole and not drift else max(_ROUNDING, noise, _MARGIN * drift)
    if tolerance >= _MEANINGLESS or _apart(one, other) <= tolerance:
        return False
    return is_whole or not _in_last_digit(one, other)


def _lines(text: bytes) -> list[Line]:
    lines = _DATES_AND_ADDRESSES.sub("", text.decode(errors="replace")).split("\n")
    return [
        ("".join(_NUMBER.sub("#", line).split()), [each.replace(",", "") for each in _NUMBER.findall(line)])
        for line in lines
    ]


def _apart(one: str, other: str) -> float:
    first, second = Decimal(one), Decimal(other)
    return float(abs(first - second) / max(abs(first), abs(second))) if first != second else 0


def _in_last_digit(one: str, other: str) -> bool:
    return abs(Decimal(one) - Decimal(other)) <= Decimal(1).scaleb(int(Decimal(one).as_tuple().exponent))
