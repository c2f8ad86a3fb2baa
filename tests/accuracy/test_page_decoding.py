"""The direct decoding of pages gives what SQLite gives, or leaves the table to SQLite."""

import random
import sqlite3
from contextlib import closing

import pytest
from support.exports import KERNEL, assert_same_tables, recorded, unpacked

import gapline
from nsys_tidy import pages, queries

NULL = 12345
EDGES = [
    None,
    0,
    1,
    *(sign * 2**bits - less for bits in (7, 15, 23, 31, 47, 62) for sign in (1, -1) for less in (0, 1)),
]


@pytest.mark.parametrize("page_bytes", [512, 4096, 65536])
def test_every_size_of_integer_and_of_row_id(tmp_path, page_bytes):
    rng = random.Random(page_bytes)
    rows = [
        (rng.getrandbits(rng.randint(20, 64)) - 2**20 >> 1, rng.choice(EDGES), "x" * rng.randrange(58), "y" * 57, -n)
        for n in range(20_000)
    ]
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        database.executescript(f"PRAGMA page_size = {page_bytes}; CREATE TABLE t (a, text, more, float, b, none)")
        database.executemany("REPLACE INTO t (rowid, a, text, more, float, b) VALUES (?, ?, ?, ?, 0.5, ?)", rows)
        database.executescript("DELETE FROM t WHERE b % 3 = 0")
        expected = database.execute(f"SELECT coalesce(a, {NULL}), b, {NULL} FROM t").fetchall()
    stored = pages.StoredTable(tmp_path / "db", page_bytes, 2, ["a", "text", "more", "float", "b", "none"])
    batches = pages.batches(stored, dict.fromkeys(("a", "b", "none"), NULL))
    assert [row for batch in batches for row in zip(*batch.values(), strict=True)] == expected


@pytest.mark.parametrize("name", ["lines", "multi"])
def test_both_ways_give_the_same_tables(tmp_path, monkeypatch, name):
    path = unpacked(name, tmp_path)
    with monkeypatch.context() as patch:
        patch.delattr(queries, "batches")
        decoded = gapline.read(path)
    monkeypatch.setattr("nsys_tidy.bulk._stored", lambda *_: None)
    assert_same_tables(decoded, gapline.read(path))


@pytest.mark.parametrize(
    "sql",
    [
        f"ALTER TABLE {KERNEL} ADD COLUMN late DEFAULT 1",
        f"ALTER TABLE {KERNEL} ADD COLUMN computed AS (1)",
        "UPDATE NVTX_EVENTS SET jsonText = printf('%9000s', 'long') WHERE rowid = 9",
        "UPDATE NVTX_EVENTS SET jsonText = printf('%90s', 'long') WHERE rowid = 9",
        """ALTER TABLE PROFILER_OVERHEAD RENAME TO old;
           CREATE TABLE PROFILER_OVERHEAD (start INTEGER PRIMARY KEY, [end], globalTid, nameId);
           INSERT INTO PROFILER_OVERHEAD SELECT start, [end], globalTid, nameId FROM old""",
    ],
    ids=["short records", "computed column", "overflow page", "long text", "key column"],
)
def test_other_layouts_are_left_to_sqlite(tmp_path, sql):
    assert_same_tables(gapline.read(unpacked("multi", tmp_path, sql)), recorded("multi"))
