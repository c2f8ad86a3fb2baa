"""The heat map of a block sweep."""

import math

import numpy as np
import pandas as pd

from gapline.base.text import shorten, terminal
from gapline.render import palette, svg

# From the best to twice its time. All are light, so that dark text reads on them, and they darken as well as redden.
_RAMP = np.array([(213, 242, 220), (245, 224, 154), (240, 168, 104), (224, 112, 104)])
_ON_CELL = "#1f2328"
_TOP, _ROW, _GAP = 26, 30, 3


def _places(tunings: list[dict[str, str]]) -> tuple[list[tuple[str, str]], tuple[str, str]]:
    """Each configuration's column and row, and what the two directions mean."""
    axes = list(tunings[0])
    if axes == ["block"] and all("x" in tuning["block"] for tuning in tunings):
        split = (tuning["block"].partition("x") for tuning in tunings)
        return [(across, down) for across, _, down in split], ("block width", "block height")
    places = [(tuning[axes[0]], " ".join(tuning[axis] for axis in axes[1:])) for tuning in tunings]
    return places, (axes[0], ", ".join(axes[1:]))


def _in_order(values: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(values))
    return sorted(distinct, key=int) if all(value.isdecimal() for value in distinct) else distinct


def _colour(slowdown: float) -> str:
    stops = np.linspace(0, 1, len(_RAMP))
    return "#" + "".join(f"{round(np.interp(math.log2(slowdown), stops, channel)):02x}" for channel in _RAMP.T)


def heat_map(ranked: pd.DataFrame) -> str:
    places, (across, down) = _places(list(ranked["tuning"]))
    columns, rows = (_in_order(list(values)) for values in zip(*places, strict=True))
    row_names = [shorten(terminal(row), 24) for row in rows]
    left = (max(map(len, row_names)) * svg.LETTER_WIDTH + 34) if down else 1
    width, bottom = (svg.WIDTH - left) / len(columns), _TOP + len(rows) * _ROW
    shapes = [svg.text(left, 14, "Time as a multiple of the best (★). ● ties with it within noise.")]
    for (column, row), shape in zip(places, ranked.to_dict("records"), strict=True):
        x, y = left + columns.index(column) * width, _TOP + rows.index(row) * _ROW
        fill, label, style = f'fill="none" stroke="{palette.INK}"', "no launch", svg.CENTRE
        if not math.isnan(slowdown := shape["slowdown"]):
            fill = f'fill="{_colour(slowdown)}"'
            label = f"{'★ ' if shape['best'] else '● ' if shape['ties'] else ''}{slowdown:.2f}"
            style += f' fill="{_ON_CELL}"' + (' font-weight="bold"' if shape["ties"] else "")
        shapes += [
            svg.box(x, y, width - _GAP, _ROW - _GAP, fill),
            svg.text(x + (width - _GAP) / 2, y + 18, label, style),
        ]
    for index, column in enumerate(columns):
        name = shorten(terminal(column), max(4, int(width / svg.LETTER_WIDTH)))
        shapes.append(svg.text(left + (index + 0.5) * width - _GAP / 2, bottom + 13, name, svg.CENTRE))
    shapes.append(svg.text((left + svg.WIDTH) / 2, bottom + 31, terminal(across), svg.CENTRE))
    if down:
        shapes += [
            svg.text(left - 8, _TOP + index * _ROW + 18, name, svg.RIGHT) for index, name in enumerate(row_names)
        ]
        shapes.append(svg.text(-(_TOP + bottom) / 2, 12, terminal(down), f'{svg.CENTRE} transform="rotate(-90)"'))
    return svg.document(bottom + 38, shapes)
