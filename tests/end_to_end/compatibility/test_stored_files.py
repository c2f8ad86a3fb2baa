"""What version 0.1.0 stored still opens, and what is written now holds all that it wrote.

stored-0.1.0.tar.xz has that version's output: `project/` from `gapline init` and a replay; `parquet/`, `csv/` and
`sqlite/` from `gapline tables` on the trace `multi`; and `findings.csv` and `diff.json` from the commands below.
Its recordings and its history database are tested with the pages and the history.
"""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from support.command import run_gapline
from support.exports import TRACES, recorded
from support.projects import gapline as gapline_in
from support.projects import snakemake

import gapline

RUNS = TRACES.parent / "recordings"
EVENTS = ("kernels", "memcpys", "memsets", "graphs", "calls", "syncs", "ranges", "marks", "gaps", "devices", "streams")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).with_name("stored-0.1.0.tar.xz")) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder


def test_parquet_tables_load_whole(stored):
    loaded = gapline.tables.load(stored / "parquet")
    files = sorted((stored / "parquet").iterdir())
    assert len(files) == 14
    for path in files:
        then = pd.read_parquet(path)
        assert loaded[path.stem][list(then)].to_numpy().tolist() == then.to_numpy().tolist()
    assert {name: list(loaded[name]) for name in loaded} == {name: list(recorded("multi")[name]) for name in loaded}
    assert (
        gapline.diagnose(loaded).ranges.wall_ns.tolist() == gapline.diagnose(recorded("multi")).ranges.wall_ns.tolist()
    )


def read_table(folder, name, format):
    if format == "csv":
        return pd.read_csv(folder / f"{name}.csv", keep_default_na=False)
    with closing(sqlite3.connect(folder / "tables.sqlite")) as database:
        return pd.read_sql(f"SELECT rowid, * FROM {name}", database)


@pytest.mark.parametrize("format", ["csv", "sqlite"])
def test_tables_begin_with_the_same_columns_and_values(stored, capsys, tmp_path, format):
    assert run_gapline(capsys, "tables", TRACES / "multi.sqlite.xz", "--out", tmp_path, "--format", format).code == 0
    for name in EVENTS:
        then, now = (read_table(folder, name, format) for folder in (stored / format, tmp_path))
        pd.testing.assert_frame_equal(now.iloc[:, : then.shape[1]], then, obj=name)


def header(path):
    return path.read_text().splitlines()[0].split(",")


def test_findings_begin_with_the_same_columns(stored, capsys, tmp_path):
    assert run_gapline(capsys, "report", TRACES / "lines.sqlite.xz", "--out", tmp_path).code == 0
    then = header(stored / "findings.csv")
    assert header(tmp_path / "findings.csv")[: len(then)] == then


def fields(value, path=""):
    if isinstance(value, list):
        return {field for item in value for field in fields(item, path)}
    if isinstance(value, dict):
        return {path} | {field for key in value for field in fields(value[key], f"{path}.{key}")}
    return {path}


def test_the_diffs_json_has_the_same_fields_and_verdict(stored, capsys):
    done = run_gapline(
        capsys, "diff", RUNS / "run-6/sync_antipattern", RUNS / "planted/sync_antipattern", "--format=json"
    )
    then, now = json.loads((stored / "diff.json").read_text()), json.loads(done.out)
    assert fields(then) - fields(now) == set()
    assert (done.code, now["format"], now["passed"]) == (1, then["format"], then["passed"])


def test_a_project_replays_its_targets_to_the_same_results(stored):
    project = stored / "project"
    then = pd.read_csv(project / "reports/results.csv")
    (project / "reports/results.csv").unlink()
    for target in ("reports/vec_add", "reports/all"):
        done = snakemake(project, target)
        assert done.returncode == 0, done.stdout
    pd.testing.assert_frame_equal(pd.read_csv(project / "reports/results.csv").iloc[:, : then.shape[1]], then)
    checked = gapline_in(project, "check")
    assert checked.returncode == 0, checked.stdout + checked.stderr
