import csv
import dataclasses
import random
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import cmarkgfm
import pandas as pd
import pytest
from cmarkgfm.cmark import Options
from support.command import run_gapline
from support.exports import TRACES, Export, recorded, unpacked
from support.machine import run

import gapline
from gapline.capture.lines.marker import ALL_SLOWED
from gapline.render.timeline import timeline
from gapline.render.trace_report import write_report
from gapline.trace.source_lines import SourceLines
from nsys_tidy import schema

SVG = "{http://www.w3.org/2000/svg}"
HOSTILE = "=1+1 | <b>bold</b> `x` [link](y) </svg> @octocat\nnext"


def waiting(machine, name="loop", location="a.py:2", **fault):
    with machine.range(name):
        for _ in range(30):
            machine.host(40)
            machine.launch(50, name=name, **fault)
            machine.line(location)
            machine.sync()


def report_on(machine, folder, **settings):
    write_report(machine.export.read(folder), folder / "out", **settings)
    return (folder / "out/report.md").read_text()


def test_a_report_warns_when_marks_slowed_all_python(tmp_path):
    machine = run(waiting)
    assert "slowed all Python" not in report_on(machine, tmp_path)
    machine.note(ALL_SLOWED)
    assert "slowed all Python" in report_on(machine, tmp_path).partition("## Findings")[0]


def test_the_command_writes_the_verdict_first_then_findings_and_figures(tmp_path, capsys):
    outcome = run_gapline(capsys, "report", TRACES / "train.sqlite.xz", "--out", tmp_path)
    assert outcome.code == 0
    assert "1. Copies through pageable memory in epoch_as_written > step > load" in outcome.out
    page = (tmp_path / "report.md").read_text()
    assert page.splitlines()[2].startswith("**The GPU was idle for 15% of 270 ms, and 2 fixes together would save")
    assert re.findall("^## (.*)", page, re.M)[:3] == ["Findings", "Where the time went", "Kernels and copies"]
    assert "pin_memory" in page and "`.item()`" in page and "50.7 GB/s" in page
    assert "Recorded on NVIDIA H200, and exported by nsys 2025.3" in page
    assert sorted(re.findall(r"\]\((.*svg)\)", page)) == sorted(path.name for path in tmp_path.glob("*.svg"))
    header, *rows = csv.reader((tmp_path / "findings.csv").read_text().splitlines())
    assert header[:5] == ["pattern", "range", "location", "count", "saving_ns"]
    assert [(row[0], row[3]) for row in rows] == [("pageable_copy", "40"), ("readback_in_loop", "20")]
    assert int(rows[0][4]) == pytest.approx(97e6, rel=0.02)


def test_a_trace_with_no_gpu_data_says_so_and_clears_old_figures(tmp_path):
    write_report(recorded("train"), tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    write_report(recorded("killed"), tmp_path)
    page = (tmp_path / "report.md").read_text()
    assert page.splitlines()[2].startswith("**This trace has no GPU data")
    assert "| `before` | 1 | 224 |" in page
    assert sorted(path.name for path in tmp_path.iterdir()) == ["findings.csv", "notes.txt", "report.md"]


def test_with_no_gpu_data_the_ranges_are_printed_as_the_report_names_them(tmp_path, capsys):
    export = Export()
    for step in range(5):
        export.nvtx(f"step {step}", 2000 * step, 2000 * step + 1000)
    printed = run_gapline(capsys, "report", export.write(tmp_path / "host.sqlite"), "--out", tmp_path).out
    assert printed.splitlines()[1:-1] == ["  step #: 5.00 µs in 5 instances"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.sqlite", "--out", "out"], "missing.sqlite"),
        ([TRACES / "faulted.sqlite.xz", "--out", "out"], "no kernels"),
        ([TRACES / "multi.sqlite.xz", "--out", "file"], "is a file"),
        ([TRACES / "multi.sqlite.xz", "--out", "file/out"], "Cannot write"),
        ([TRACES / "multi.sqlite.xz", "--out", "out", "--source", "nowhere"], "not a folder"),
        ([TRACES / "multi.sqlite.xz", "--out", "x" * 300], "Cannot write"),
        ([TRACES / "multi.sqlite.xz", "--out", "out", "--source", "x" * 300], "not a folder"),
        ([TRACES / "multi.sqlite.xz", "--out", "out", "--min-share", "5"], "0.05 for 5%"),
    ],
)
def test_bad_input_is_one_message(tmp_path, capsys, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    outcome = run_gapline(capsys, "report", *arguments)
    assert (outcome.code, outcome.err.count("\n"), cause in outcome.err) == (2, 1, True)
    assert not Path("out").exists()


def test_a_finding_quotes_its_line(tmp_path):
    (tmp_path / "a.py").write_text("for x in xs:\n    wait(x)  # why\n")
    assert "- `a.py:2`: `wait(x)  # why`" in report_on(run(waiting), tmp_path, source=tmp_path)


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


def test_where_replay_fails_the_report_says_so_and_gives_no_saving(tmp_path):
    page = report_on(run(lambda machine: waiting(machine, late_us=3000)), tmp_path)
    assert "replay does not reproduce" in page.splitlines()[2]
    assert "saves" not in page and "another process shares the GPU" in page
    assert next(csv.DictReader((tmp_path / "out/findings.csv").read_text().splitlines()))["saving_ns"] == ""


def test_isolating_names_the_work_that_lies_outside_all_ranges(tmp_path, capsys):
    def program(machine):
        for _ in range(30):
            machine.host(40)
            with machine.range("cub::DeviceReduce::Sum"):
                machine.launch(50)
            machine.copy(4, up=False, pinned=False)

    def reported(trace, *options):
        printed = run_gapline(capsys, "report", trace, "--out", tmp_path, *options).out
        return printed, (tmp_path / "report.md").read_text()

    trace = run(program).export.write(tmp_path / "cupy.sqlite")
    for text in reported(trace):
        assert "A readback in a loop" in text and "not diagnosed" not in text
    printed, page = reported(trace, "--isolate")
    warning = "Work outside all NVTX ranges was not diagnosed: 30 of 60 GPU operations. Run without --isolate"
    assert f"warning: {warning}" in printed and f"> {warning}" in page
    assert page.splitlines()[2].endswith("with no finding inside its NVTX ranges.**")
    assert "not diagnosed" not in "".join(reported(run(waiting).export.write(trace), "--isolate"))


def test_names_stay_text(tmp_path):
    page = report_on(run(waiting, HOSTILE, f"{HOSTILE}:1"), tmp_path, name=HOSTILE)
    shown = cmarkgfm.github_flavored_markdown_to_html(page, Options.CMARK_OPT_UNSAFE)
    assert "bold" in shown
    assert not re.search("bold|octocat|link", re.sub("<code>[^<]*</code>", "", shown))
    with (tmp_path / "out/findings.csv").open(newline="") as table:
        assert next(csv.DictReader(table))["range"] == f"'{HOSTILE}"
    texts = [text.text for text in ElementTree.parse(tmp_path / "out/timeline.svg").iter(f"{SVG}text")]
    assert any("<b>bold</b>" in text for text in texts)


def test_the_report_stays_short_however_many_names(tmp_path):
    def program(machine):
        for letters in range(300):
            waiting(machine, "".join(chr(97 + int(digit)) for digit in str(letters)))

    page = report_on(run(program), tmp_path)
    assert len(re.sub("<details>.*?</details>", "", page, flags=re.S).splitlines()) < 130
    assert max(path.stat().st_size for path in (tmp_path / "out").iterdir()) < 50_000


def test_timelines_share_a_scale_and_draw_the_idle_time():
    trace = recorded("planted")
    ranges = trace.ranges.set_index("name")
    windows = [(name, *ranges.loc[name, ["start_ns", "end_ns"]]) for name in ("malloc_each", "malloc_once")]
    figure = ElementTree.fromstring(timeline(trace, windows))
    widths = sorted({float(lane.get("width")) for lane in figure.iter(f"{SVG}rect")})
    assert widths[0] / widths[1] == pytest.approx(10.83 / 29.47, rel=0.01)
    assert "29.5 ms, GPU idle 66%" in [text.text for text in figure.iter(f"{SVG}text")]
    idle = next(path for path in figure.iter(f"{SVG}path") if path.get("fill") == "#dd4b4b")
    assert sum(map(float, re.findall(r"h([\d.]+)", idle.get("d")))) / widths[1] == pytest.approx(0.657, abs=0.01)


@pytest.fixture(scope="module")
def small_export(tmp_path_factory):
    kept = "start < (SELECT min(start) + 40000000 FROM CUPTI_ACTIVITY_KIND_KERNEL)"
    sql = "".join(
        f"DELETE FROM {source.table} WHERE NOT {kept};" for source in (schema.CALLS, schema.MEMCPYS, schema.KERNELS)
    )
    return unpacked("train", tmp_path_factory.mktemp("small"), f"{sql} VACUUM").read_bytes()


@pytest.mark.parametrize("seed", range(25))
def test_a_corrupt_trace_is_refused_or_reported(tmp_path, small_export, seed):
    rng, path = random.Random(seed), tmp_path / "corrupt.sqlite"
    path.write_bytes(small_export)
    values = [None, None, 0, -1, 1, 7, 2**31, 2**40, 2**61, -(2**61), "x"]
    with closing(sqlite3.connect(path)) as database:
        columns = [
            (source.table, column)
            for source in schema.EVENTS
            for (column,) in database.execute("SELECT name FROM pragma_table_info(?)", [source.table])
            if column in source.columns
        ]
        for table, column in rng.sample(columns, 4):
            copy = f"CREATE TABLE t AS SELECT * FROM {table}; DROP TABLE {table}; ALTER TABLE t RENAME TO {table}"
            database.executescript(f"PRAGMA synchronous = OFF; {copy}")  # a copy has no constraints
            change = f"UPDATE {table} SET [{column}] = ? WHERE rowid % {rng.choice([1, 2, 7])} = 0"
            database.execute(change, [rng.choice(values)])
        database.commit()
    try:
        savings = write_report(gapline.read(path), tmp_path / "out").findings["saving_ns"]
    except gapline.GaplineError:
        assert not (tmp_path / "out").exists()
        return
    assert (savings.dropna() >= 0).all()
    assert not re.search(r"\bnan\b", (tmp_path / "out/report.md").read_text())


def test_a_warning_that_many_processes_share_hides_no_other(tmp_path):
    lost = [("launches_without_kernels", "warning", f"Process {pid} lost launches.") for pid in range(16)]
    others = [("dropped_events", "warning", "Events were dropped."), ("newer_driver", "note", "The driver is newer.")]
    health = pd.DataFrame([*lost, *others], columns=["check", "severity", "message"])
    write_report(dataclasses.replace(recorded("multi"), health=health), tmp_path)
    page = (tmp_path / "report.md").read_text()
    assert "> Process 1 lost launches. (And 14 more like it.)" in page
    assert "> Events were dropped." in page and "- The driver is newer." in page


def test_the_verdict_names_a_one_off_cost_that_dwarfs_the_findings(tmp_path):
    def program(machine):
        machine.launch(50)
        machine.line("a.py:1")
        machine.host(20_000)
        waiting(machine)

    said = report_on(run(program), tmp_path).splitlines()[2]
    assert "one fix would save" in said
    assert re.search(r"Most idle time would remain. .* is host code, at 21.. ms. Of that, 19.9 ms is at `a.py:1`", said)
    write_report(recorded("train"), tmp_path)
    assert "would remain" not in (tmp_path / "report.md").read_text()


def test_the_verdict_points_to_no_place_that_the_trace_lacks(tmp_path):
    def program(machine):
        machine.launch(50)
        machine.host(20_000)
        machine.launch(50)

    assert report_on(run(program), tmp_path).splitlines()[2].endswith("so the trace cannot say where.")
