"""The history as a SQLite database and as a CSV file."""

import sqlite3
from contextlib import closing
from pathlib import Path

from sqlite_utils import Database

from gapline.base import files
from gapline.base.csv_text import csv_text
from gapline.base.errors import GaplineError
from gapline.history.commits import History, Row

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"gapl")

COMMITS = {"number": int, "hash": str, "date": str, "subject": str}
RESULTS = {
    **dict.fromkeys(("hash", "workload", "variant", "role", "config", "gpu"), str),
    **dict.fromkeys(("median_ns", "low_ns", "high_ns", "verified"), int),
    **dict.fromkeys(("recorded", "driver", "problem"), str),
    "usual": int,
}


def joined(history: History) -> list[Row]:
    commits = {commit["hash"]: commit for commit in history.commits}
    return [commits[result["hash"]] | result for result in history.results]


def as_csv(history: History) -> str:
    return csv_text(list(COMMITS | RESULTS), joined(history))


def write_database(history: History, path: Path) -> None:
    """Replaces the two tables and keeps whatever the user has added. The file changes in one step."""
    with closing(sqlite3.connect(":memory:")) as memory:
        if path.exists():
            _copy_ours(path, memory)
        database = Database(memory)
        memory.executescript(f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}")
        for name in ("results", "commits"):
            database.table(name).drop(ignore=True)
        database.table("commits").create(COMMITS, pk="hash").insert_all(history.commits)
        results = database.table("results").create(RESULTS, foreign_keys=[("hash", "commits", "hash")])
        results.insert_all(history.results).create_index(["workload", "gpu", "variant"])
        memory.commit()
        files.write(path, memory.serialize())


def _copy_ours(path: Path, memory: sqlite3.Connection) -> None:
    try:
        with closing(sqlite3.connect(path)) as stored:
            owner, version = (
                stored.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
            )
            if owner != APPLICATION_ID:
                raise GaplineError(f"{path} is not a history that gapline made. Move it, or give --out another folder.")
            if version > FORMAT:
                raise GaplineError(f"{path} has format {version}, and this gapline writes {FORMAT}. Upgrade gapline.")
            stored.backup(memory)
    except sqlite3.Error as error:
        raise GaplineError(f"{path} is damaged: {error}. Delete it, and it is built again from git.") from None
