"""What version 0.1.0 offered is still there. surface-0.1.0.json is what surface.py printed under that version."""

import json
import runpy
from pathlib import Path

import pytest
from support.exports import recorded

import gapline

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "surface-0.1.0.json").read_text())
PARTS = runpy.run_path(HERE / "surface.py")["PARTS"]


def leaves(tree, path=()):
    if not isinstance(tree, dict):
        return {path: tree}
    return {path: "present"} | {at: leaf for key in tree for at, leaf in leaves(tree[key], (*path, key)).items()}


@pytest.mark.parametrize("part", RELEASED)
def test_nothing_is_gone_or_changed_and_nothing_new_is_required(part):
    then, now = leaves(RELEASED[part]), leaves(PARTS[part]())
    relaxed = {path for path in then if then[path] == "required" and path in now}
    assert {path: "required" if path in relaxed else now.get(path, "gone") for path in then} == then
    added = [path for path in now if path not in then and path[:-1] in then]
    assert [path for path in added if "required" in str(now[path])] == []


def test_a_trace_is_made_from_the_released_tables_alone():
    source, names = recorded("lines"), list(RELEASED["functions"]["Trace"])
    tables = {name: source[name][list(RELEASED["columns"][name])] for name in names}
    expected = gapline.diagnose(source).findings
    for trace in (gapline.Trace(*tables.values()), gapline.Trace(**tables)):
        assert gapline.diagnose(trace).findings.saving_ns.tolist() == expected.saving_ns.tolist()
