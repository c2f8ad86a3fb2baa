import re

from gapline.render.svg import plots, svg
from gapline.report.charts import Curve, Scaling


def test_a_plot_is_the_same_where_its_layout_rounds_otherwise(monkeypatch):
    chart = Scaling("n", (Curve("naive", "plain", (1e3, 1e6), (2e3, 5e5)),))
    here = svg(chart)
    monkeypatch.setattr(plots, "_WIDTH_INCHES", plots._WIDTH_INCHES + 1e-12)
    assert svg(chart) == here
    assert set(re.findall(r"url\(#(\w+)\)", here)) == set(re.findall(r'<clipPath id="(\w+)"', here)) != set()
