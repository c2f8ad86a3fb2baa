import dataclasses

import msgspec
import pandas as pd
import pytest
from msgspec.structs import replace
from support.exports import Export, recorded
from support.machine import run
from support.reports import cells, report_on, waiting

from gapline.analysis.breakdown import busy_ns, idle_by_cause
from gapline.base.prose import Text, code
from gapline.render.files import report_files
from gapline.render.terminal import summary
from gapline.report.blocks import Bullets, Figure, Folded, Heading, Table
from gapline.report.layout import report_page
from gapline.report.model import Quote, Report
from gapline.report.record import find
from gapline.report.trace_tables import time_table
from gapline.trace.notes import ALL_SLOWED
from gapline.trace.source_lines import SourceLines


@pytest.fixture(scope="module")
def training():
    return report_on(recorded("train"))


def test_findings_come_largest_first_with_their_figures(training):
    assert [(each.pattern, each.count) for each in training.findings] == [
        ("pageable_copy", 40),
        ("layout_conversion", 160),
        ("readback_in_loop", 20),
    ]
    assert training.findings[0].saving_ns == pytest.approx(97e6, rel=0.02)
    assert [figure.name for figure in find(Figure, training)] == ["finding-1", "finding-2", "finding-3", "timeline"]
    assert "Fixes 1 and 3 make it" in str(training.headline)
    assert cells(report_page(training), "Saving") == tuple(each.step_saving_ns for each in training.findings)


def test_busy_and_idle_time_add_up_to_the_trace():
    trace = recorded("train")
    whole = (time_table(busy_ns(trace), idle_by_cause(trace), steps=0),)
    assert sum(cells(whole, "Time")) == pytest.approx(270e6, rel=0.005)
    assert cells(whole, "Share")[0] == pytest.approx(0.85, abs=0.005)


def test_a_report_is_plain_data_from_which_the_same_files_follow(training):
    again = msgspec.json.decode(msgspec.json.encode(training), type=Report)
    assert again == training
    assert report_files(again) == report_files(training)


def test_the_terminal_has_each_fix_under_its_finding(training):
    _, *printed = summary(training).split("\n\n")
    for finding, lines in zip(training.findings, printed, strict=True):
        assert finding.title in lines
        assert " ".join(lines.replace("`", "").split()).endswith(f"Fix: {finding.fix}")


def test_the_terminal_gives_a_fix_once_and_counts_what_it_leaves_out(training):
    def at(location):
        return replace(training.findings[0], location=location, lines=(Quote(location, "f()"),))

    findings = tuple(map(at, ["a.py:1", *(f"b.py:{line}" for line in range(1, 8))]))
    printed = summary(replace(training, findings=findings))
    assert (printed.count("a.py:1"), printed.count("b.py:"), printed.count("pin_memory=True")) == (1, 4, 1)
    assert "3 smaller findings" in printed.splitlines()[-1]


def test_a_finding_quotes_its_line(tmp_path):
    (tmp_path / "a.py").write_text("for x in xs:\n    wait(x)  # why\n")
    (finding,) = report_on(run(waiting).export.read(tmp_path), tmp_path).findings
    assert finding.lines == (Quote("a.py:2", "wait(x)  # why"),)


@pytest.mark.parametrize(
    ("location", "text"),
    [("a.py:2", "one()\n\n"), ("a.py:2", "one()\n"), ("../outside.py:1", ""), ("notes.txt:1", ""), ("a.py:x", "a()")],
)
def test_no_text_from_a_file_that_changed_or_is_not_the_programs(tmp_path, location, text):
    (tmp_path / "project").mkdir()
    for name, content in {"project/a.py": text, "outside.py": "private()", "project/notes.txt": "private"}.items():
        (tmp_path / name).write_text(content)
    trace = run(waiting, "loop", location).export.read(tmp_path)
    assert SourceLines(trace, tmp_path / "project").text(location) == ""


def test_where_the_simulation_fails_no_saving_is_given(tmp_path):
    report = report_on(run(lambda machine: waiting(machine, late_us=3000)).export.read(tmp_path))
    (finding,) = report.findings
    assert (finding.saving_ns, finding.assumes) == (None, Text())
    assert "another process shares the GPU" in str(finding.saving)
    assert not any("saves" in text for text in (summary(report), report_files(report)["report.md"]))


def test_a_report_warns_when_marks_slowed_all_python(tmp_path):
    machine = run(waiting)
    assert report_on(machine.export.read(tmp_path)).warnings == ()
    machine.note(ALL_SLOWED)
    assert len(report_on(machine.export.read(tmp_path)).warnings) == 1


def test_a_warning_that_many_processes_share_hides_no_other():
    lost = [("launches_without_kernels", "warning", f"Process {pid} lost launches.") for pid in range(16)]
    others = [("dropped_events", "warning", "Events were dropped."), ("newer_driver", "note", "The driver is newer.")]
    health = pd.DataFrame([*lost, *others], columns=["check", "severity", "message"])
    report = report_on(dataclasses.replace(recorded("multi"), health=health))
    assert [*map(str, report.warnings[1:])] == ["Process 1 lost launches. (And 14 more like it.)", others[0][2]]
    assert str([*find(Bullets, report.sections)][-1].items[-1]) == others[1][2]


def test_with_no_gpu_data_the_ranges_are_totalled(tmp_path):
    export = Export()
    for step in range(5):
        export.nvtx(f"step {step}", 2000 * step, 2000 * step + 1000)
    report = report_on(export.read(tmp_path))
    assert [cells(report.sections, each) for each in ("Range", "Runs", "Time")] == [(code("step #"),), (5,), (5000,)]
    assert summary(report).splitlines()[1:] == ["  step #: 5.00 µs in 5 instances"]


def test_the_page_stays_short_however_many_findings(training):
    page = report_page(replace(training, findings=training.findings * 150))
    assert len(cells(page, "Finding")) == 200
    assert sum(isinstance(block, Heading) and block.level == 3 for block in page) == 5
    assert len([*find(Heading, next(find(Folded, page)))]) == 15


def after_host_work(machine, location, then):
    machine.launch(50)
    if location:
        machine.line(location)
    machine.host(20_000)
    then(machine)


def test_a_one_off_cost_is_shown_apart_from_the_steps(tmp_path):
    report = report_on(run(after_host_work, "a.py:1", waiting).export.read(tmp_path))
    table = next(each for each in find(Table, report.sections) if each.columns[0].heading == "The run")
    parts = dict(zip(cells((table,), "The run"), cells((table,), "Time"), strict=True))
    assert parts["Set-up"] == pytest.approx(20e6, rel=0.01)
    assert report.findings[0].step_ns < 101_000


def test_the_headline_points_to_no_place_that_the_trace_lacks(tmp_path):
    trace = run(after_host_work, "", lambda machine: machine.launch(50)).export.read(tmp_path)
    assert str(report_on(trace).headline).endswith("so the trace cannot say where.")


def test_a_saving_in_another_loop_than_the_headlines_names_its_own_step():
    report = report_on(recorded("train-whole"))
    assert {"a step", "of a 4.17 ms step of epoch_fixed"} <= set(map(report.whole_of, report.findings))
    assert cells(report_page(report), "Of") == tuple(each.step_ns for each in report.findings)


def test_readbacks_of_several_sizes_are_not_given_a_mean_that_none_has():
    assert "reads 4 B to 8 B back" in report_files(report_on(recorded("field/resnet_logging")))["report.md"]
