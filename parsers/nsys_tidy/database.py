"""Read-only access to an export, by column name."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from nsys_tidy import schema
from nsys_tidy.schema import Source
from trace_tables.errors import TraceError


def damaged(name: str, detail: object) -> TraceError:
    return TraceError(f"{name} is damaged ({detail}). Copy it again, or export it again from its report.")


class Database:
    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        # Immutable: SQLite then takes no lock and leaves no journal beside the file.
        self.uri = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
        self._connection = sqlite3.connect(self.uri, uri=True)
        self._connection.text_factory = lambda data: data.decode(errors="replace")
        self.columns, self.count = cache(self._columns), cache(self._count)

    def close(self) -> None:
        self._connection.close()

    def query(self, sql: str, *values: object) -> sqlite3.Cursor:
        return self._connection.execute(sql, values)

    def _has(self, table: str) -> bool:
        # A view does not count: it could run for ever.
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?", table).fetchone())

    def _columns(self, source: Source) -> list[str]:
        """Those of the source's columns that this export has."""
        if not self._has(source.table):
            return []
        found = {name for (name,) in self.query("SELECT lower(name) FROM pragma_table_info(?)", source.table)}
        return [column for column in source.columns if column.lower() in found]

    def _count(self, source: Source) -> int:
        return self.query(f"SELECT count(*) FROM {source.table}").fetchone()[0] if self._has(source.table) else 0

    def records(self, source: Source) -> list[dict[str, Any]]:
        """A small table's rows. A column that is absent, or holds a value of the wrong type, gives None."""
        if not (columns := self.columns(source)):
            return []
        types = [str if column in ("name", "value", "text") else int for column in columns]
        listed = ", ".join(f"[{column}]" for column in columns)
        return [
            dict.fromkeys(source.columns)
            | {column: value for column, kind, value in zip(columns, types, row, strict=True) if type(value) is kind}
            for row in self.query(f"SELECT {listed} FROM {source.table}")
        ]

    def strings(self, ids: Iterable[int]) -> dict[int, str]:
        sql = "SELECT id, CAST(value AS TEXT) FROM StringIds WHERE id IN (SELECT value FROM json_each(?))"
        return {key: text or "" for key, text in self.query(sql, json.dumps(list(ids)))}

    def check(self) -> None:
        """Refuses a database that is no export, or that lacks a column which the tables need."""
        if not self.columns(schema.STRINGS):
            raise self._no_export()
        if not any(map(self.count, (schema.STRINGS, schema.SESSION, *schema.EVENTS))):
            raise TraceError(
                f"{self.name} holds no events and no session, as is left by an export that failed. "
                "Export the report again with an nsys at least as new as the one that recorded it."
            )
        for source in (schema.STRINGS, *schema.EVENTS):
            present, rows = self.columns(source), self.count(source)
            missing = [column for column in source.needed if column not in present]
            if source is schema.NVTX and not {"text", "textId"} & set(present):
                missing.append("text")
            if missing and (rows or source is schema.STRINGS):
                raise TraceError(
                    f"{self.name} lacks the column {', '.join(missing)} in {source.table}. "
                    "Export it again from its report; if nsys has renamed the column, upgrade gapline."
                )

    def _no_export(self) -> TraceError:
        if self._has("StringTable"):
            return TraceError(f"{self.name} is from nvprof, not Nsight Systems. Record the program with nsys profile.")
        return TraceError(
            f"{self.name} is a SQLite database but not a whole Nsight Systems export: it has no StringIds table. "
            "Give the .nsys-rep, or the file that `nsys export --type sqlite` makes of it."
        )


@contextmanager
def connect(path: Path, name: str) -> Iterator[Database]:
    """The checked export at `path`, which messages call `name`. SQLite's errors within become TraceError."""
    try:
        with closing(Database(path, name)) as database:
            database.check()
            yield database
    except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite's message may quote bytes of a broken schema
        raise damaged(name, error if isinstance(error, sqlite3.Error) else "its schema is not text") from None
