"""report.json, the timeline for Perfetto, and what a notebook shows."""

import gzip
import json
from collections import defaultdict
from importlib.resources import files
from xml.etree import ElementTree

import jsonschema
import pytest
from support.exports import TRACES, recorded
from support.machine import run
from support.reports import report_on, waiting

import gapline
from gapline.render.json import report_json
from gapline.render.perfetto import chrome_trace
from gapline.report.timeline.recorded import timeline_of

SCHEMA = json.loads(files("gapline.render").joinpath("report.schema.json").read_text())
STORED = json.loads((TRACES / "report-v1.json").read_text())


def test_report_json_keeps_every_field_of_its_first_version():
    trace = recorded("train")
    data = json.loads(report_json(report_on(trace)))
    for each in (STORED, data):
        jsonschema.validate(each, SCHEMA)
    for part in (lambda each: each, lambda each: each["step"], lambda each: each["findings"][0]):
        assert part(STORED).keys() <= part(data).keys()
    expected = gapline.diagnose(trace).findings[["pattern", "step_saving_ns", "fix"]].to_dict("records")
    assert [{key: each[key] for key in expected[0]} for each in data["findings"]] == expected
    assert sum(data["gpu_ns"].values()) == pytest.approx(270e6, rel=0.005)


def test_report_json_holds_a_trace_with_no_gpu_data_and_any_name():
    data = json.loads(report_json(report_on(recorded("killed"), name='"\n\udcff')).encode())
    jsonschema.validate(data, SCHEMA)
    assert (data["name"], data["step"], data["findings"]) == ('"\n\udcff', None, [])


def test_the_perfetto_file_has_every_event_nested_on_its_thread_and_a_flow_to_each():
    trace = recorded("masked-steps")
    packed = chrome_trace(timeline_of(gapline.diagnose(trace)))
    phases, threads = defaultdict(list), defaultdict(list)
    for event in json.loads(gzip.decompress(packed))["traceEvents"]:
        phases[event["ph"]].append(event)
    for each in phases["X"]:
        start = round(each["ts"] * 1e3)
        threads[each["tid"]].append((start, -start - round(each["dur"] * 1e3)))

    def count(*categories):
        return sum(each["cat"].startswith(categories) for each in phases["X"])

    work = len(trace.kernels) + len(trace.memcpys) + len(trace.memsets)
    assert [count("kernel", "copy"), count("launch", "call", "blocked"), count("idle")] == [
        work,
        len(trace.calls),
        len(trace.gaps),
    ]
    assert count("finding") and count("operator") >= len(trace.operators)
    for slices in threads.values():
        ends = []
        for start, minus_end in sorted(slices):
            ends = [end for end in ends if end > start]
            assert all(-minus_end <= end for end in ends)
            ends.append(-minus_end)
    assert threads.keys() == {each["tid"] for each in phases["M"] if each["name"] == "thread_name"}
    at = {(each["tid"], each["ts"]): each for each in phases["X"]}
    flows = [(at[a["tid"], a["ts"]], at[b["tid"], b["ts"]]) for a, b in zip(phases["s"], phases["f"], strict=True)]
    assert len({each["id"] for each in phases["s"]}) == work
    launches = {round(kernel["ts"] * 1e3): round(call["ts"] * 1e3) for call, kernel in flows}
    assert list(trace.kernels["start_ns"].map(launches)) == list(trace.calls["start_ns"][trace.kernels["call"]])


def test_a_notebook_shows_the_findings_as_a_table_of_text(tmp_path):
    diagnosis = gapline.diagnose(run(waiting, "<b>&", "<i>.py:2").export.read(tmp_path))
    heading, row = [
        ["".join(cell.itertext()) for cell in each]
        for each in ElementTree.fromstring(diagnosis._repr_html_()).iter("tr")
    ]
    shown = dict(zip(heading, row, strict=True))
    assert (shown["Range"], shown["Line"], shown["Fix"]) == ("<b>&", "<i>.py:2", diagnosis.findings["fix"][0])
    assert "<i>.py:2" in repr(diagnosis)
