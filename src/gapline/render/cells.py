"""A table's numbers as people read them, in any format."""

from collections.abc import Callable
from statistics import median

from gapline.base.prose import Text, plain
from gapline.base.units import byte_size, duration, number, percent, signed, time_unit
from gapline.report.blocks import Cell, Table

_FORMATS: dict[str, Callable[[float], str]] = {
    "count": "{:,.0f}".format,
    "number": number,
    "duration": duration,
    "bytes": byte_size,
    "share": percent,
    "change": signed,
    "speed": lambda ratio: number(ratio) if ratio >= 0.1 else f"1/{number(1 / ratio)}",
    "error": lambda error: f"{error:.0e}" if error else "0",
}


def in_words(table: Table) -> list[tuple[Text, ...]]:
    """The headings, then each row."""
    unit, size = _time_unit(table)
    formats = _FORMATS | {"time": lambda ns: number(ns / size)}

    def words(cell: Cell, kind: str) -> Text:
        if isinstance(cell, Text | str | None):
            return plain("–" if cell is None else cell)
        return plain(" to ".join(map(formats[kind], cell if isinstance(cell, tuple) else [cell])))

    columns = [
        [plain(each.heading + f" ({unit})" * (each.kind == "time")), *(words(cell, each.kind) for cell in each.cells)]
        for each in table.columns
    ]
    return list(zip(*columns, strict=True))


def _time_unit(table: Table) -> tuple[str, float]:
    """That of a typical time, unless the longest would then have over seven digits."""
    cells = [cell for each in table.columns if each.kind == "time" for cell in each.cells]
    times = [abs(cell) for cell in cells if isinstance(cell, int | float)] or [0]
    return time_unit(max(median(times), max(times) / 1e4, 1e3))
