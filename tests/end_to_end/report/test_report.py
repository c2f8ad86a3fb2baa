import csv
import random
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support.command import run_gapline
from support.exports import TRACES, recorded, unpacked
from support.machine import run
from support.reports import waiting

import gapline
from gapline.app.report import write_report
from nsys_tidy import schema


def test_the_command_writes_the_verdict_first_then_findings_and_figures(tmp_path, capsys):
    outcome = run_gapline(capsys, "report", TRACES / "train.sqlite.xz", "--out", tmp_path)
    assert outcome.code == 0
    assert "1. Copies through pageable memory in epoch_as_written > step > load" in outcome.out
    page = (tmp_path / "report.md").read_text()
    assert page.splitlines()[2].startswith("**A step of `epoch_as_written` takes 9.")
    assert re.findall("^## (.*)", page, re.M)[:3] == ["Findings", "Where the time went", "Kernels and copies"]
    assert "pin_memory" in page and "`.item()`" in page and "50.7 GB/s" in page
    assert "Recorded on NVIDIA H200, and exported by nsys 2025.3" in page
    assert sorted(re.findall(r"\]\((.*svg)\)", page)) == sorted(path.name for path in tmp_path.glob("*.svg"))
    header, *rows = csv.reader((tmp_path / "findings.csv").read_text().splitlines())
    assert header[:5] == ["pattern", "range", "location", "count", "saving_ns"]
    counts = [("pageable_copy", "40"), ("layout_conversion", "160"), ("readback_in_loop", "20")]
    assert [(row[0], row[3]) for row in rows] == counts
    assert int(rows[0][4]) == pytest.approx(97e6, rel=0.02)


def test_a_trace_with_no_gpu_data_says_so_and_clears_old_figures(tmp_path):
    write_report(gapline.diagnose(recorded("train")), tmp_path, perfetto=True)
    (tmp_path / "notes.txt").write_text("mine")
    write_report(gapline.diagnose(recorded("killed")), tmp_path)
    page = (tmp_path / "report.md").read_text()
    assert page.splitlines()[2].startswith("**This trace has no GPU data")
    assert "| `before` | 1 | 224 |" in page
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "findings.csv",
        "notes.txt",
        "report.html",
        "report.json",
        "report.md",
    ]


@pytest.mark.parametrize(
    ("given", "beside_it", "folder"),
    [("run/trace.sqlite.xz", [], "gapline-report"), ("run", [], "run"), ("run", ["recording.json"], "gapline-report")],
)
def test_with_no_folder_named_only_that_of_a_run_gets_its_own_report(
    tmp_path, capsys, monkeypatch, given, beside_it, folder
):
    monkeypatch.chdir(tmp_path)
    Path("run").mkdir()
    shutil.copy(TRACES / "multi.sqlite.xz", "run/trace.sqlite.xz")
    for name in beside_it:
        Path("run", name).touch()
    assert run_gapline(capsys, "report", given).code == 0
    assert [*Path().glob("*/report.md")] == [Path(folder, "report.md")]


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
    assert page.splitlines()[2].endswith("There is no finding inside the NVTX ranges.")
    assert "not diagnosed" not in "".join(reported(run(waiting).export.write(trace), "--isolate"))


def test_the_report_stays_short_however_many_names(tmp_path):
    def program(machine):
        for letters in range(300):
            waiting(machine, "".join(chr(97 + int(digit)) for digit in str(letters)))

    write_report(gapline.diagnose(run(program).export.read(tmp_path)), tmp_path / "out")
    page = (tmp_path / "out/report.md").read_text()
    assert len(re.sub("<details>.*?</details>", "", page, flags=re.S).splitlines()) < 130
    assert max(path.stat().st_size for path in (tmp_path / "out").iterdir() if path.suffix in (".md", ".svg")) < 50_000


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
        findings = write_report(gapline.diagnose(gapline.read(path)), tmp_path / "out").findings
    except gapline.GaplineError:
        assert not (tmp_path / "out").exists()
        return
    assert all((finding.saving_ns or 0) >= 0 for finding in findings)
    assert not re.search(r"\bnan\b", (tmp_path / "out/report.md").read_text())
