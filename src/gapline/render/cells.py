"""A table's numbers as people read them, in any format."""

from collections.abc import Callable
from statistics import median

from msgspec.structs import replace

from gapline.base.prose import Text, plain, say
from gapline.base.units import byte_size, duration, number, percent, signed, time_unit
from gapline.report.blocks import Cell, Table, sum_of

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

_ROUNDING = 0.0005  # of a whole: a smaller rest is below its three digits


def added_up(table: Table, most_rows: int | None = None) -> tuple[Table, int]:
    """The first rows, and under columns that add up, the rest and the total. Also gives the number of those first."""
    shown = [each.cells[:most_rows] for each in table.columns]
    count, wholes = len(shown[0]), [each.whole for each in table.columns]
    rests = [None if whole is None else whole - sum_of(cells) for whole, cells in zip(wholes, shown, strict=True)]
    has_rest = any(whole and rest and rest > _ROUNDING * whole for whole, rest in zip(wholes, rests, strict=True))
    closing: list[tuple[Text | str, list[float | None]]] = []
    if has_rest:
        closing.append(("The rest", [rest and max(rest, 0) for rest in rests]))
    if any(wholes) and (count > 1 or has_rest):
        closing.append((say("**Total**"), wholes))
    label_column = next((index for index, whole in enumerate(wholes) if whole is None), None)
    for label, values in closing:
        for index, value in enumerate(values):
            shown[index] += (label if index == label_column else "" if value is None else value,)
    columns = tuple(replace(each, cells=cells) for each, cells in zip(table.columns, shown, strict=True))
    return replace(table, columns=columns), count


def in_words(table: Table, unit_of: Table | None = None) -> list[tuple[Text, ...]]:
    """The headings, then each row. A part of a table has the unit of time of the whole."""
    unit, size = unit_of_time(unit_of or table)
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


def unit_of_time(table: Table) -> tuple[str, float]:
    """That of a typical time, unless the longest would then have over seven digits."""
    cells = [cell for each in table.columns if each.kind == "time" for cell in each.cells]
    times = [abs(cell) for cell in cells if isinstance(cell, int | float)] or [0]
    return time_unit(max(median(times), max(times) / 1e4, 1e3))
