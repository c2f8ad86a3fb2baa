"""NVTX ranges and marks, with their names and domains."""

import numpy as np

from nsys_tidy import ids, schema
from nsys_tidy.bulk import UNNAMED, Loader
from nsys_tidy.database import damaged
from trace_tables.arrays import NONE, Array, factorize
from trace_tables.columns import NO_TIME, Labels, Table, select
from trace_tables.ids import scoped


def read(loader: Loader, session_end: int) -> tuple[Table, Table]:
    """The ranges and the marks."""
    events = loader.load(schema.NVTX)
    types = events.pop("eventType")
    events["name"] = _names(loader, events.pop("textId"))
    events["domain"] = _domains(events, types == schema.NVTX_DOMAIN)
    events["thread"] = ids.thread(events.pop("globalTid"))
    del events["domainId"]
    ranges, marks = (select(events, np.isin(types, kinds)) for kinds in (schema.NVTX_RANGES, schema.NVTX_MARKS))
    del marks["end"]
    # Newer versions of nsys end the ranges that were left open with the session.
    ranges["closed"] = (ranges["end"] != NO_TIME) & ((ranges["end"] != session_end) | (session_end == 0))
    return ranges, marks


def _names(loader: Loader, string_ids: Array) -> Labels:
    registered = string_ids != NONE
    known = loader.labels(string_ids[registered])
    names = [UNNAMED, *known.names]
    codes = np.zeros(len(string_ids), np.int32)
    if "text" in loader.database.columns(schema.NVTX) and not registered.all():
        rows = loader.database.query(f"SELECT CAST(text AS BLOB) FROM {schema.NVTX.table} NOT INDEXED")
        written = Labels.of(text.decode(errors="replace") if text else "" for (text,) in rows)
        if len(written) != len(codes):
            raise damaged(loader.database.name, f"{schema.NVTX.table} cannot be read to its end")
        codes = written.codes + len(names)
        names += written.names
    codes[registered] = known.codes + 1
    return Labels(codes, [name or UNNAMED for name in names])


def _domains(events: Table, creates: Array) -> Labels:
    keys = scoped(ids.pid(events["globalTid"]), events["domainId"])
    keys[events["domainId"] == 0] = NONE
    rows = np.flatnonzero(creates)
    rows = rows[np.argsort(events["start"][rows], kind="stable")]
    names = events["name"]
    created = {int(keys[row]): names.names[names.codes[row]] for row in rows} | {NONE: ""}
    codes, found = factorize(keys)
    return Labels(codes, [created.get(key, UNNAMED) for key in found])
