import gzip
import lzma
import random
import sqlite3
from contextlib import closing

import pytest
from support.command import run_gapline
from support.exports import KERNEL, MEMCPY, RUNTIME, TRACES, Export, assert_same_tables, recorded, unpacked

import gapline
from nsys_tidy import schema
from trace_tables import limits

PACKED = (TRACES / "multi.sqlite.xz").read_bytes()
PLAIN = lzma.decompress(PACKED)
REPORT = b"NVIDIA Tegra Profiler Report 36398880.\n"


@pytest.fixture
def refusal(capsys, tmp_path):
    def message(trace):
        code, out, err = run_gapline(capsys, "tables", trace, "--out", tmp_path / "new" / "tables")
        assert (code, out, len(err.splitlines())) == (2, "", 1)
        assert not (tmp_path / "new").exists()
        return err.replace(str(tmp_path), "")

    return message


def with_pages(data, pages):
    return data[:28] + pages.to_bytes(4) + data[32:]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"SQLite f", "is truncated"),
        (PLAIN[:60], "is truncated"),
        (PLAIN[:-1], "is truncated"),
        (PACKED[:-40], "is truncated"),
        (lzma.compress(PLAIN[:8192]), "is truncated"),
        (PACKED[:999] + bytes(9) + PACKED[1008:], "is damaged"),
        (b"hello", "not an Nsight Systems trace"),
        (lzma.compress(bytes(9999)), "holds no SQLite export"),
        (gzip.compress(b"x", mtime=0), "gzip"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"U3w[END]NVIDIA Nsight Systems Stream 2026.1.0.0!\n", "QdstrmImporter"),
        (lzma.compress(with_pages(PLAIN[:4096], 1 << 30)), "limit of 16 GiB"),
        (lzma.compress(PLAIN + bytes(4 << 20), preset=0), "larger size than its header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_whole_trace(refusal, tmp_path, content, cause):
    (tmp_path / "trace.sqlite").write_bytes(content)
    assert cause in refusal(tmp_path / "trace.sqlite")


def test_a_path_that_is_no_file(refusal, tmp_path):
    assert "does not exist" in refusal(tmp_path / "absent\x1b[31m.sqlite")
    assert "\x1b" not in refusal(tmp_path / "absent\x1b[31m.sqlite")
    assert "is a folder" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("CREATE TABLE people (name)", "not a whole Nsight Systems export"),
        ("CREATE TABLE StringTable (value)", "nvprof"),
        ("CREATE TABLE StringIds (id, value)", "an export that failed"),
        (
            "CREATE VIEW StringIds AS WITH c(id) AS (SELECT 1 UNION ALL SELECT id FROM c) SELECT id, 1 value FROM c",
            "not a whole Nsight Systems export",
        ),
    ],
)
def test_a_database_that_is_no_export(refusal, tmp_path, sql, cause):
    with closing(sqlite3.connect(tmp_path / "other.sqlite")) as database:
        database.execute(sql)
    assert cause in refusal(tmp_path / "other.sqlite")


@pytest.mark.parametrize(("table", "column"), [(KERNEL, "end"), (RUNTIME, "nameId"), ("StringIds", "value")])
def test_a_needed_column_is_missing(refusal, tmp_path, table, column):
    path = unpacked("multi", tmp_path, f"ALTER TABLE {table} RENAME COLUMN [{column}] TO other")
    assert f"lacks the column {column} in {table}" in refusal(path)


def test_launches_with_no_kernels(refusal, tmp_path):
    for path in (TRACES / "faulted.sqlite.xz", unpacked("multi", tmp_path, f"DROP TABLE {KERNEL}")):
        message = refusal(path)
        assert all(cause in message for cause in ("WSL2", "driver newer than nsys", "kernel fault"))
        assert ("points to a fault" in message) == (path.suffix == ".xz")


def test_a_report_with_no_nsys(refusal, tmp_path, monkeypatch):
    (tmp_path / "a.nsys-rep").write_bytes(REPORT)
    monkeypatch.setenv("GAPLINE_NSYS", str(tmp_path / "absent"))
    assert "GAPLINE_NSYS names /absent" in refusal(tmp_path / "a.nsys-rep")
    monkeypatch.delenv("GAPLINE_NSYS")
    monkeypatch.setattr("nsys_tidy.export.locate", lambda: None)
    assert "nsys was not found. Run gapline doctor" in refusal(tmp_path / "a.nsys-rep")


def test_the_depth_of_ranges_is_limited(refusal, tmp_path):
    export = Export()
    for level in range(limits.RANGE_DEPTH):
        export.nvtx("r", level, 10_000 - level)
    assert export.read(tmp_path).ranges.depth.max() == limits.RANGE_DEPTH - 1
    export.nvtx("r", 4000, 4001)
    assert "limit is 2,000" in refusal(export.write(tmp_path / "deep.sqlite"))


def test_the_text_of_paths_is_limited(refusal, monkeypatch):
    monkeypatch.setattr(limits, "PATH_CHARACTERS", 100)
    assert "limit of 100 characters" in refusal(TRACES / "train.sqlite.xz")


def test_the_kind_is_told_by_content_whatever_the_path(tmp_path):
    folder = tmp_path / "mes données ?x=1#%41"
    folder.mkdir()
    for name, content in (("plain.nsys-rep", PLAIN), ("packed.sqlite", PACKED)):
        (folder / name).write_bytes(content)
        assert_same_tables(gapline.read(folder / name), recorded("multi"))
    assert len(list(folder.iterdir())) == 2


def test_rows_with_impossible_times_are_left_out_and_counted(tmp_path):
    trace = gapline.read(unpacked("multi", tmp_path, f"UPDATE {KERNEL} SET [end] = start - 1 WHERE rowid <= 3"))
    assert len(trace.kernels) == 97
    assert trace.health["count"][trace.health.check == "invalid_rows"].tolist() == [3]


@pytest.mark.parametrize("value", ["'soon'", "1.5", "x'00'"])
def test_a_value_of_the_wrong_type_is_never_taken_for_a_number(refusal, tmp_path, value):
    assert "no integer" in refusal(unpacked("multi", tmp_path, f"UPDATE {MEMCPY} SET bytes = {value} WHERE rowid = 2"))


def assert_refused_or_consistent(path):
    try:
        trace = gapline.read(path)
    except gapline.GaplineError as error:
        assert str(path) in str(error)
    else:
        assert trace.gaps.duration_ns.sum() == trace.devices.idle_ns.sum()
        assert (trace.gaps.duration_ns > 0).all() and (trace.kernels.duration_ns >= 0).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(30))
def test_corrupt_bytes(tmp_path, seed):
    rng, data = random.Random(seed), bytearray(PLAIN)
    used = [place for place in rng.sample(range(len(data)), 3000) if data[place]]
    for place in used[: rng.choice([1, 5, 40])]:
        data[place] = rng.randrange(256)
    (tmp_path / "corrupt").write_bytes(data)
    assert_refused_or_consistent(tmp_path / "corrupt")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(40))
def test_corrupt_values(tmp_path, seed):
    rng, path = random.Random(seed), unpacked("multi", tmp_path)
    values = [None] * 4 + [0, -1, 1, 2**31, 2**32 - 1, 2**61, -(2**61), 2**63 - 1, -(2**63), "x", 1.5, b"\xff"]
    sources = [source for source in vars(schema).values() if isinstance(source, schema.Source)]
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA synchronous = OFF")
        columns = [
            (source.table, column)
            for source in (*sources, *schema.OVERHEADS, *schema.EXPORTERS)
            for (column,) in database.execute("SELECT name FROM pragma_table_info(?)", [source.table])
            if column in source.columns
        ]
        for table, column in rng.sample(columns, 6):
            database.executescript(  # a copy has no constraints
                f"CREATE TABLE t AS SELECT * FROM {table}; DROP TABLE {table}; ALTER TABLE t RENAME TO {table}"
            )
            every = rng.choice([1, 2, 7])
            database.execute(f"UPDATE {table} SET [{column}] = ? WHERE rowid % {every} = 0", [rng.choice(values)])
        database.commit()
    assert_refused_or_consistent(path)
