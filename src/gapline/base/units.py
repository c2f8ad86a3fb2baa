"""Numbers as reports print them: three significant digits."""

import math

from gapline.base.errors import GaplineError

_TIME_UNITS = (("s", 1e9), ("ms", 1e6), ("µs", 1e3), ("ns", 1.0))
_BYTE_UNITS = (("GB", 1e9), ("MB", 1e6), ("kB", 1e3))


def number(value: float) -> str:
    if not math.isfinite(value):
        return "–"
    if value == 0:
        return "0"
    rounded = float(f"{value:.3g}")
    decimals = max(0, 2 - math.floor(math.log10(abs(rounded))))
    return f"{rounded:,.{decimals}f}"


def time_unit(ns: float) -> tuple[str, float]:
    """The unit that suits a time, and its size in nanoseconds."""
    return next((unit for unit in _TIME_UNITS if abs(ns) >= unit[1] * 0.9995), _TIME_UNITS[-1])


def duration(ns: float) -> str:
    name, size = time_unit(ns)
    return f"{number(ns / size)} {name}"


def byte_size(count: float) -> str:
    for name, size in _BYTE_UNITS:
        if abs(count) >= size * 0.9995:
            return f"{number(count / size)} {name}"
    return f"{count:.0f} B"


def percent(share: float) -> str:
    if not math.isfinite(share):
        return "–"
    return f"{share:,.0%}" if abs(share) >= 0.0995 else f"{round(share, 3) + 0.0:.1%}"


def signed(share: float) -> str:
    size = percent(abs(share))
    return size if size == "0.0%" else f"{'+' if share > 0 else '−'}{size}"


def plural(count: int, noun: str, several: str = "") -> str:
    return f"{count:,} {noun if count == 1 else several or noun + 's'}"


def share_from(text: str, option: str) -> float:
    """As a user types it: 3% or 0.03."""
    try:
        value = float(text.strip().removesuffix("%"))
    except ValueError:
        value = -1
    if "%" in text and 0 <= value < float("inf"):
        return value / 100
    if not 0 <= value < 1:  # a bare 5 is far more likely to mean 5% than 500%
        raise GaplineError(f"{option} is {text!r}. Give a percentage such as 5%, or a share below 1 such as 0.05.")
    return value
