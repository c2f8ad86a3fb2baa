"""Makes a small export that is safe to publish, and that reads to the same tables.

Listed columns are copied into a new database, so nothing survives in a freed page or in a table that nsys adds later.
"""

import lzma
import os
import shutil
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from nsys_tidy import facts, schema
from nsys_tidy.database import Database, quoted
from nsys_tidy.files import staged
from nsys_tidy.schema import Source
from nsys_tidy.source import open_trace
from trace_tables.absolute_paths import without_paths

FORMAT_VERSION = 1

_DESCRIPTIONS = (
    schema.SESSION,
    schema.SESSION_START,
    schema.GPUS,
    schema.OLD_GPUS,
    schema.ORDINALS,
    schema.STREAMS,
    schema.CONTEXTS,
    schema.NULL_STREAMS,
)
# Other NVTX rows name threads, streams and categories.
_NVTX_ROWS = f"eventType IN {(*schema.NVTX_MARKS, *schema.NVTX_RANGES, schema.NVTX_DOMAIN)}"


def scrub(sqlite_in: str | os.PathLike[str], out_path: str | os.PathLike[str], *, quickly: bool = False) -> None:
    """Writes a .sqlite.xz with no variable, host name, user name, path or process list that nsys gathered.

    `quickly` takes a fifth of the time, for a file that is a fifth larger.
    """
    with open_trace(sqlite_in) as database, staged(Path(out_path), Path(sqlite_in)) as draft:
        plain = draft.with_name("plain")
        with closing(sqlite3.connect(plain)) as clean:
            clean.executescript(f"PRAGMA journal_mode = OFF; PRAGMA user_version = {FORMAT_VERSION}")
            _copy(database, clean)
            clean.commit()
        # The highest presets take minutes on a large trace, and save little.
        preset = 0 if quickly else 6 if plain.stat().st_size < 8 << 20 else 1
        with plain.open("rb") as source, lzma.open(draft, "wb", preset=preset) as packed:
            shutil.copyfileobj(source, packed)


def _copy(database: Database, clean: sqlite3.Connection) -> None:
    strings: dict[int, str] = {}
    for source in schema.EVENTS:
        if not database.count(source) or not (columns := database.columns(source)):
            continue
        rows = f"FROM {source.table} WHERE {_NVTX_ROWS if source is schema.NVTX else 'true'}"
        found = database.query(f"SELECT {quoted(columns)} {rows}")
        _write(clean, source, columns, map(_without_paths, found) if source is schema.NVTX else found)
        for column in set(columns) & set(schema.STRING_IDS):
            ids = [key for (key,) in database.query(f"SELECT DISTINCT {column} {rows}") if isinstance(key, int)]
            for key, text in database.strings(ids).items():
                strings.setdefault(key, facts.overhead_name(text) if source in schema.OVERHEADS else text)
    _write(clean, schema.STRINGS, schema.STRINGS.columns, map(_without_paths, sorted(strings.items())))
    for source in _DESCRIPTIONS:
        _write_records(clean, source, database.records(source))
    for source in (*schema.EXPORTERS, schema.SYSTEM):
        _write_records(clean, source, facts.settings(database, source))
    _write_records(clean, schema.DIAGNOSTICS, facts.diagnostics(database))


def _without_paths(row: Sequence[Any]) -> list[Any]:
    """The program's own names may hold some."""
    return [without_paths(value) if isinstance(value, str) else value for value in row]


def _write_records(clean: sqlite3.Connection, source: Source, records: list[dict[str, Any]]) -> None:
    if records:
        _write(clean, source, source.columns, ([record[column] for column in source.columns] for record in records))


def _write(clean: sqlite3.Connection, source: Source, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    number = "INTEGER PRIMARY KEY" if source is schema.STRINGS else "INTEGER"
    declared = (f"[{column}] {'TEXT' if column in ('name', 'value', 'text') else number}" for column in columns)
    clean.execute(f"CREATE TABLE {source.table} ({', '.join(declared)})")
    clean.executemany(f"INSERT INTO {source.table} VALUES ({', '.join('?' * len(columns))})", rows)
