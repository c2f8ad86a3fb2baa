"""What `%%gapline` shows, from what it recorded of a training cell through torch.profiler on a GPU."""

from xml.etree import ElementTree

import pytest
from support.exports import TRACES

import gapline
from gapline.app.notebook import CellReport

BODY = "    batch = images.to(device)\n    loss = train(batch)\n    losses.append(loss.item())\n"
CELLS = {
    "whole": ("cell-3.py", "# %%gapline\nfor step in range(20):\n" + BODY),
    "steps": ("cell-4.py", "# %%gapline\nbegan = time.time()\nwhile time.time() - began < 9:\n" + BODY),
}


@pytest.mark.parametrize("recorded", CELLS)
def test_a_finding_stands_at_its_line_of_the_cell_above_the_page(tmp_path, recorded):
    (name, cell), trace = CELLS[recorded], gapline.read(TRACES / f"cells/{recorded}.json.xz")
    (tmp_path / name).write_text(cell)
    shown = CellReport.of(trace, tmp_path, tmp_path / "out", name, "")
    html = ElementTree.fromstring(shown._repr_html_())
    noted = next("".join(row.itertext()) for row in html.iter("tr") if "noted" in row.get("class", ""))
    assert "images.to(device)1. Copies through pageable memory: saves about" in noted
    assert "images.to(device)\n       # ^ 1. Copies" in repr(shown)
    frame = html.find("iframe")
    assert frame.get("sandbox") == "allow-scripts"
    assert ("No profiler, timed" in frame.get("srcdoc")) == (recorded == "steps")
