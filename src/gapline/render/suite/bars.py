"""The chart that opens a workload's page: one bar a variant."""

import pandas as pd

from gapline.base.text import shorten, terminal
from gapline.base.units import duration
from gapline.render import svg
from gapline.render.palette import ROLE_COLOURS

_TOP, _ROW, _LABEL_ROOM, _LEGEND_ENTRY = 26, 24, 90, 110


def bars(best: pd.DataFrame) -> str:
    """Bars from zero, so that lengths compare. One that would dwarf the rest is cut off, and says so."""
    names, times = [shorten(terminal(name), 32) for name in best["variant"]], best["median_ns"]
    left = max(map(len, names)) * svg.LETTER_WIDTH + 16
    limit = min(times.max(), 1.1 * times[times <= 10 * times.median()].max())
    scale = (svg.WIDTH - left - _LABEL_ROOM) / limit
    shapes = [svg.text(left, 14, "Time for one call" + (" (▸▸ runs off the scale)" if times.max() > limit else ""))]
    for row, (name, role, ns) in enumerate(zip(names, best["role"], times, strict=True)):
        top, length, cut = _TOP + row * _ROW, min(ns, limit) * scale, ns > limit
        shapes += [
            svg.text(left - 8, top + 13, name, svg.RIGHT),
            svg.box(left, top, max(length, 1), 17, f'fill="{ROLE_COLOURS[role]}" opacity="{0.4 if cut else 1}"'),
            svg.text(left + length + 6, top + 13, f"{'▸▸ ' if cut else ''}{duration(ns)}"),
        ]
    bottom = _TOP + len(best) * _ROW + 6
    for place, role in enumerate(dict.fromkeys(best["role"])):
        x = left + place * _LEGEND_ENTRY
        shapes += [svg.box(x, bottom, 12, 12, f'fill="{ROLE_COLOURS[role]}"'), svg.text(x + 17, bottom + 10, role)]
    return svg.document(bottom + 20, shapes)
