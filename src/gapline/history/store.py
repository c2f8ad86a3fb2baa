"""The history as a SQLite database and as a CSV file."""

import sqlite3
from collections import defaultdict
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
# What tells one row from another, and so keeps a user's own values with it.
_KEYS = {"commits": ("hash",), "results": ("hash", "workload", "variant", "config", "gpu")}


def joined(history: History) -> list[Row]:
    commits = {commit["hash"]: commit for commit in history.commits}
    return [commits[result["hash"]] | result for result in history.results]


def as_csv(history: History) -> str:
    return csv_text(list(COMMITS | RESULTS), joined(history))


def write_database(history: History, path: Path) -> None:
    """Brings the two tables up to date in one transaction. What the user has added stays, down to a column's values."""
    if not path.exists():
        files.write(path, _empty_database())
    try:
        with closing(sqlite3.connect(path)) as database, database:
            _require_ours(database, path)
            _create_tables(Database(database))
            database.execute("BEGIN IMMEDIATE")
            for name, columns, rows in (("commits", COMMITS, history.commits), ("results", RESULTS, history.results)):
                _update(database, path, name, list(columns), rows)
    except (sqlite3.OperationalError, sqlite3.IntegrityError) as error:
        raise GaplineError(f"{path} cannot be updated: {error}. Mend that, or give --out another folder.") from None
    except sqlite3.Error as error:
        raise GaplineError(f"{path} is damaged: {error}. Move it away, and it is built again from git.") from None


def _empty_database() -> bytes:
    with closing(sqlite3.connect(":memory:")) as memory:
        memory.executescript(f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}")
        return memory.serialize()


def _create_tables(database: Database) -> None:
    if not database.table("commits").exists():
        database.table("commits").create(COMMITS, pk="hash")
    if not database.table("results").exists():
        results = database.table("results").create(RESULTS, foreign_keys=[("hash", "commits", "hash")])
        results.create_index(["workload", "gpu", "variant"])


def _require_ours(database: sqlite3.Connection, path: Path) -> None:
    owner, version = database.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
    if owner != APPLICATION_ID:
        raise GaplineError(f"{path} is not a history that gapline made. Move it, or give --out another folder.")
    if version > FORMAT:
        raise GaplineError(f"{path} has format {version}, and this gapline writes {FORMAT}. Upgrade gapline.")


def _update(database: sqlite3.Connection, path: Path, table: str, columns: list[str], rows: list[Row]) -> None:
    stored = defaultdict(list)
    for rowid, *key in database.execute(f"SELECT rowid, {', '.join(_KEYS[table])} FROM {table} ORDER BY rowid DESC"):
        stored[tuple(key)].append(rowid)
    kept, new = [], []
    for row in rows:
        if rowids := stored[tuple(row[name] for name in _KEYS[table])]:
            kept.append(row | {"rowid": rowids.pop()})
        else:
            new.append(row)
    gone = {rowid for rowids in stored.values() for rowid in rowids}
    _require_no_loss(database, path, table, columns, gone)
    names, values = ", ".join(columns), ", ".join(f":{name}" for name in columns)
    database.executemany(f"DELETE FROM {table} WHERE rowid = ?", [(rowid,) for rowid in gone])
    changed = f"rowid = :rowid AND ({names}) IS NOT ({values})"
    database.executemany(f"UPDATE {table} SET ({names}) = ({values}) WHERE {changed}", kept)
    database.executemany(f"INSERT INTO {table} ({names}) VALUES ({values})", new)


def _require_no_loss(database: sqlite3.Connection, path: Path, table: str, ours: list[str], gone: set[int]) -> None:
    for name, default in database.execute("SELECT name, dflt_value FROM pragma_table_info(?)", [table]).fetchall():
        quoted = '"{}"'.format(name.replace('"', '""'))
        filled = f"SELECT rowid FROM {table} WHERE {quoted} IS NOT NULL AND {quoted} IS NOT ({default or 'NULL'})"
        if name not in ours and any(rowid in gone for (rowid,) in database.execute(filled)):
            raise GaplineError(
                f"Your column {table}.{name} in {path} has values for commits that are not in this history. "
                "Clear them, or give --out another folder."
            )
