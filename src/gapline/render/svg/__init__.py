"""Charts as SVG."""

from gapline.render.svg.bars import bars
from gapline.render.svg.heat_map import heat_map
from gapline.render.svg.timeline import timeline
from gapline.report.charts import Bars, Chart, HeatMap, LaneChart


def svg(chart: Chart) -> str:
    match chart:
        case LaneChart():
            return timeline(chart)
        case HeatMap():
            return heat_map(chart)
        case Bars():
            return bars(chart)
    from gapline.render.svg.plots import plot  # matplotlib loads slowly, and few pages need it

    return plot(chart)
