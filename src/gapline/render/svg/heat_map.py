"""The heat map of a block sweep."""

import math
from collections.abc import Iterable

import numpy as np

from gapline.base.text import shorten
from gapline.render.svg import palette, shapes
from gapline.render.svg.shapes import CENTRE, LETTER_WIDTH, RIGHT, WIDTH, text
from gapline.report.charts import HeatMap

# From the best to twice its time. All are light, so that dark text reads on them, and they darken as well as redden.
_RAMP = np.array([(213, 242, 220), (245, 224, 154), (240, 168, 104), (224, 112, 104)])
_ON_TILE = "#1f2328"
_TOP, _ROW, _GAP = 26, 30, 3


def _in_order(values: Iterable[str]) -> list[str]:
    distinct = list(dict.fromkeys(values))
    return sorted(distinct, key=int) if all(value.isdecimal() for value in distinct) else distinct


def _colour(slowdown: float) -> str:
    stops = np.linspace(0, 1, len(_RAMP))
    return "#" + "".join(f"{round(np.interp(math.log2(slowdown), stops, channel)):02x}" for channel in _RAMP.T)


def heat_map(chart: HeatMap) -> str:
    columns, rows = _in_order(tile.column for tile in chart.tiles), _in_order(tile.row for tile in chart.tiles)
    row_names = [shorten(row, 24) for row in rows]
    left = (max(map(len, row_names)) * LETTER_WIDTH + 34) if chart.down else 1
    width, bottom = (WIDTH - left) / len(columns), _TOP + len(rows) * _ROW
    drawn = [text(left, 14, "Time as a multiple of the best (★). ● ties with it within noise.")]
    for tile in chart.tiles:
        x, y = left + columns.index(tile.column) * width, _TOP + rows.index(tile.row) * _ROW
        fill, label, style = f'fill="none" stroke="{palette.INK}"', "no launch", CENTRE
        if tile.slowdown is not None:
            fill = f'fill="{_colour(tile.slowdown)}"'
            label = f"{'★ ' if tile.best else '● ' if tile.ties else ''}{tile.slowdown:.2f}"
            style += f' fill="{_ON_TILE}"' + (' font-weight="bold"' if tile.ties else "")
        drawn += [shapes.box(x, y, width - _GAP, _ROW - _GAP, fill), text(x + (width - _GAP) / 2, y + 18, label, style)]
    for index, column in enumerate(columns):
        name = shorten(column, max(4, int(width / LETTER_WIDTH)))
        drawn.append(text(left + (index + 0.5) * width - _GAP / 2, bottom + 13, name, CENTRE))
    drawn.append(text((left + WIDTH) / 2, bottom + 31, chart.across, CENTRE))
    if chart.down:
        drawn += [text(left - 8, _TOP + index * _ROW + 18, name, RIGHT) for index, name in enumerate(row_names)]
        drawn.append(text(-(_TOP + bottom) / 2, 12, chart.down, f'{CENTRE} transform="rotate(-90)"'))
    return shapes.document(bottom + 38, drawn)
