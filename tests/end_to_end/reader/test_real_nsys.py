import csv
import getpass
import io
import lzma
import os
import re
import socket
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing

import pytest
from support.exports import assert_same_tables, recorded, unpacked

import gapline
from nsys_tidy.export import export
from nsys_tidy.locate import locate
from nsys_tidy.scrub import scrub
from trace_tables.errors import TraceError

pytestmark = pytest.mark.nsys

SECRET = "hunter2-0f3a9c"
PROGRAM = """
import ctypes, os, nvtx
ctypes.CDLL(None).prctl(15, os.environ["TOKEN"].encode())  # names the thread
print(os.environ["TOKEN"])
span = nvtx.start_range("span")
with nvtx.annotate("outer"), nvtx.annotate("inner é", domain="mine"):
    nvtx.mark("here")
nvtx.end_range(span)
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real") / f"données de {SECRET}"
    folder.mkdir()
    (folder / "program.py").write_text(PROGRAM, encoding="utf-8")
    profile = [locate(), "profile", "-t", "cuda,nvtx,osrt", "-s", "none", "--cpuctxsw=none", "-o", "run"]
    program = [sys.executable, "program.py", f"--key={SECRET}"]
    subprocess.run(profile + program, cwd=folder, env=os.environ | {"TOKEN": SECRET}, check=True, capture_output=True)
    return folder / "run.nsys-rep"


def stats(path, name):
    command = [locate(), "stats", "-q", "-f", "csv", "-r", name, path]
    rows = list(csv.DictReader(io.StringIO(subprocess.run(command, check=True, capture_output=True, text=True).stdout)))
    assert rows
    return rows


def theirs(rows, key, count):
    totals = Counter()
    for row in rows:
        totals[key(row), "count"] += int(row[count])
        totals[key(row), "sum"] += int(row["Total Time (ns)"])
    return dict(totals)


def ours(table, by):
    return table.groupby(by, observed=True).duration_ns.agg(["count", "sum"]).stack().to_dict()


@pytest.mark.parametrize("name", ["planted", "train", "multi"])
def test_totals_equal_those_of_nsys_stats(tmp_path, name):
    path, trace = unpacked(name, tmp_path), recorded(name)
    assert ours(trace.kernels, "full_name") == theirs(
        stats(path, "cuda_gpu_kern_sum"), lambda r: r["Name"], "Instances"
    )
    calls = theirs(stats(path, "cuda_api_sum"), lambda row: re.sub(r"(_v\d+)+$", "", row["Name"]), "Num Calls")
    assert ours(trace.calls, "name") == calls
    memory = stats(path, "cuda_gpu_mem_time_sum")
    copies = [row for row in memory if "memcpy" in row["Operation"]]
    direction = lambda row: "to".join(re.findall("([HD])(?:ost|evice)", row["Operation"]))  # noqa: E731
    assert ours(trace.memcpys, "direction") == theirs(copies, direction, "Count")
    assert trace.memsets.duration_ns.sum() == sum(int(row["Total Time (ns)"]) for row in memory if row not in copies)


def test_a_report_is_exported_on_the_way_and_nothing_is_left_beside_it(report):
    stale = unpacked("multi", report.parent).rename(report.with_suffix(".sqlite"))
    before = {path: path.stat().st_mtime_ns for path in (report.parent, *report.parent.iterdir())}
    trace = gapline.read(report)
    assert trace.ranges[["domain", "range"]].to_numpy().tolist() == [
        ["", "span"],
        ["", "span > outer"],
        ["mine", "span > outer > inner é"],
    ]
    assert (trace.marks.name.tolist(), trace.health.check[0]) == (["here"], "no_gpu_data")
    assert before == {path: path.stat().st_mtime_ns for path in (report.parent, *report.parent.iterdir())}
    stale.unlink()


@pytest.mark.parametrize("name", ["old.qdrep", "-t no suffix", "%h.sqlite"])
def test_a_report_under_any_name(report, tmp_path, name):
    (tmp_path / name).write_bytes(report.read_bytes())
    assert len(gapline.read(tmp_path / name).ranges) == 3


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[: len(data) // 2], "is truncated"),
        (lambda data: data[:40] + bytes(len(data) - 48) + data[-8:], "damaged, or from a newer nsys"),
    ],
)
def test_a_failed_export_leaves_what_was_there(report, tmp_path, spoil, cause):
    bad, target = tmp_path / "bad.nsys-rep", tmp_path / "out.sqlite"
    bad.write_bytes(spoil(report.read_bytes()))
    target.write_text("earlier")
    with pytest.raises(TraceError, match=cause):
        export(bad, target)
    assert (sorted(tmp_path.iterdir()), target.read_text()) == ([bad, target], "earlier")


@pytest.mark.parametrize(
    "words",  # as nsys 2023.1 and 2025.3 answer to a report from 2026.1
    ["Exportation error: Version not supported: 37166530", "Can not parse: it is missing required fields: Type"],
)
def test_a_report_newer_than_nsys(report, tmp_path, monkeypatch, words):
    older = tmp_path / "nsys"
    older.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && echo "NVIDIA Nsight Systems version 2023.1.1.0" && exit\n'
        f'echo partial > "$5"; echo "{words}" >&2; exit 1\n'
    )
    older.chmod(0o755)
    monkeypatch.setenv("GAPLINE_NSYS", str(older))
    with pytest.raises(gapline.GaplineError, match=r"newer nsys than the installed 2023\.1\.1.*Install"):
        gapline.read(report)


def test_an_export_never_replaces_its_report(report):
    with pytest.raises(TraceError, match="the input itself"):
        export(report, report)


def test_scrubbing_removes_a_planted_secret_and_changes_no_table(report, tmp_path):
    raw, packed, clean = (tmp_path / name for name in ("raw.sqlite", "clean.sqlite.xz", "clean.sqlite"))
    export(report, raw)
    scrub(raw, packed)
    clean.write_bytes(lzma.decompress(packed.read_bytes()))
    for private in (SECRET, "TOKEN", "PATH=", sys.prefix, "program.py", ".so"):
        assert private.encode() in raw.read_bytes()
        assert private.encode() not in clean.read_bytes()
    with closing(sqlite3.connect(clean)) as database:
        assert database.execute("PRAGMA freelist_count").fetchone() == (0,)
        words = set(re.findall(r"[\w.-]+|/", "\n".join(database.iterdump())))
    assert not words & {socket.gethostname(), getpass.getuser(), "python", "PROCESSES", "/"}
    assert_same_tables(gapline.read(packed), gapline.read(raw))
