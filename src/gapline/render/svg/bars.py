"""The chart that opens a workload's page: one bar a variant."""

from statistics import median

from gapline.base.text import shorten
from gapline.base.units import duration
from gapline.render.svg import shapes
from gapline.render.svg.palette import ROLE_COLOURS
from gapline.report.charts import Bars

_TOP, _ROW, _LABEL_ROOM, _LEGEND_ENTRY, _LONGEST_NAME = 26, 24, 90, 110, 32


def bars(chart: Bars) -> str:
    """Bars from zero, so that lengths compare. One that would dwarf the rest is cut off, and says so."""
    names, roles, times = zip(*chart.variants, strict=True)
    left = min(max(map(len, names)), _LONGEST_NAME) * shapes.LETTER_WIDTH + 16
    limit = min(max(times), 1.1 * max(ns for ns in times if ns <= 10 * median(times)))
    scale = (shapes.WIDTH - left - _LABEL_ROOM) / limit
    drawn = [shapes.text(left, 14, "Time for one call" + (" (▸▸ runs off the scale)" if max(times) > limit else ""))]
    for row, (name, role, ns) in enumerate(chart.variants):
        top, length, cut = _TOP + row * _ROW, min(ns, limit) * scale, ns > limit
        drawn += [
            shapes.text(left - 8, top + 13, shorten(name, _LONGEST_NAME), shapes.RIGHT),
            shapes.box(left, top, max(length, 1), 17, f'fill="{ROLE_COLOURS[role]}" opacity="{0.4 if cut else 1}"'),
            shapes.text(left + length + 6, top + 13, f"{'▸▸ ' if cut else ''}{duration(ns)}"),
        ]
    bottom = _TOP + len(names) * _ROW + 6
    for place, role in enumerate(dict.fromkeys(roles)):
        x = left + place * _LEGEND_ENTRY
        drawn += [shapes.box(x, bottom, 12, 12, f'fill="{ROLE_COLOURS[role]}"'), shapes.text(x + 17, bottom + 10, role)]
    return shapes.document(bottom + 20, drawn)
