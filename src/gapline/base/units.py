"""Numbers as reports print them: three significant digits."""

import math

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
