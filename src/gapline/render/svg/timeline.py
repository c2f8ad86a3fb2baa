"""Timelines: panels one under another, on one time scale."""

import math
from collections.abc import Iterator

from gapline.base.text import shorten, shorten_start
from gapline.base.units import duration, percent, time_unit
from gapline.render.svg import palette, shapes
from gapline.report.charts import Lane, LaneChart, Panel

_END = shapes.WIDTH - 14
_LANE, _PART, _LANE_GAP, _TITLE, _PANEL_GAP, _AXIS = 15, 9, 3, 22, 10, 16
_LETTER, _LONGEST_LABEL = 6.2, 32
_LABEL, _PART_LABEL = f'{shapes.RIGHT} font-size="11" font-weight="bold"', f'{shapes.RIGHT} font-size="10"'


def timeline(chart: LaneChart) -> str:
    longest = max(panel.duration_ns for panel in chart.panels)
    left = max(112, *(len(_label(lane)) * _LETTER + 10 for panel in chart.panels for lane in panel.lanes))
    scale, top, drawn = (_END - left) / longest, 0, []
    for panel in chart.panels:
        figures = f"{duration(panel.duration_ns)}, GPU idle {percent(panel.idle_share)}"
        drawn.append(shapes.text(0, top + 14, shorten(panel.title, 72), 'font-weight="bold"'))
        drawn.append(shapes.text(_END, top + 14, figures, shapes.RIGHT))
        top += _TITLE
        if panel.ranges:
            drawn += _ranges(panel, left, scale, top)
            top += _LANE + _LANE_GAP
        for lane in panel.lanes:
            height, style = (_PART, _PART_LABEL) if lane.is_part else (_LANE, _LABEL)
            drawn.append(shapes.text(left - 8, top + height / 2 + 4, _label(lane), style))
            drawn.append(shapes.box(left, top, panel.duration_ns * scale, height, 'opacity="0.12"'))
            drawn += [_bars(lane, left, scale, top + height, height)] if lane.bars else []
            top += height + _LANE_GAP
        top += _PANEL_GAP
    return shapes.document(top + _AXIS, [*drawn, *_axis(longest, left, top - _PANEL_GAP + 2)])


def _label(lane: Lane) -> str:
    return (shorten if lane.kind == "kernel" else shorten_start)(lane.label, _LONGEST_LABEL)


def _bars(lane: Lane, left: float, scale: float, base: int, height: int) -> str:
    # Work too short to see still gets a hairline. Idle time does not, or it would look larger than it is.
    thinnest = 0.0 if lane.kind == "idle" else 0.3
    path = "".join(
        f"M{left + start * scale:.2f} {base}v{-share * height:.1f}h{max((end - start) * scale, thinnest):.2f}V{base}"
        for start, end, share in lane.bars
    )
    return f'<path fill="{palette.LANE_COLOURS[lane.kind]}" d="{path}"/>'


def _ranges(panel: Panel, left: float, scale: float, top: int) -> Iterator[str]:
    yield shapes.text(left - 8, top + 11.5, "Ranges", _LABEL)
    for start, end, name in panel.ranges:
        x, width = left + start * scale, (end - start) * scale
        yield shapes.box(x, top, width - 1, _LANE, 'opacity="0.15"')
        if (room := int((width - 6) / _LETTER)) >= 4:
            yield shapes.text(x + 3, top + 11, shorten(name, room), 'font-size="10"')


def _axis(longest_ns: int, left: float, top: int) -> Iterator[str]:
    unit, size = time_unit(longest_ns)
    magnitude = 10 ** math.floor(math.log10(longest_ns / 8))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if longest_ns / (magnitude * factor) <= 8)
    times = [number * step for number in range(int(longest_ns // step) + 1)]
    ticks = {left + time / longest_ns * (_END - left): f"{time / size:g}" for time in times}
    marks = "".join(f"M{x:.1f} {top}v4" for x in ticks)
    yield f'<path stroke="{palette.INK}" fill="none" d="M{left:.1f} {top}H{_END}{marks}"/>'
    yield from (shapes.text(x, top + 17, label, f'{shapes.CENTRE} font-size="11"') for x, label in ticks.items())
    yield shapes.text(left - 16, top + 17, f"Time ({unit})", f'{shapes.RIGHT} font-size="11"')
