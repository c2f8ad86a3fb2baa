"""The physical GPUs and the streams on them."""

from typing import Any

import numpy as np

from nsys_tidy import schema
from nsys_tidy.database import Database
from trace_tables import ids
from trace_tables.arrays import NONE, Array

_STREAM_KINDS = {1: "blocking", 2: "non_blocking", 3: "legacy"}


class Gpus:
    """Events name a GPU by their process's CUDA ordinal, which CUDA_VISIBLE_DEVICES can change for each process."""

    def __init__(self, database: Database) -> None:
        self.facts: dict[int, dict[str, Any]] = {}
        self._by_ordinal: dict[int, int] = {}
        for row in database.records(schema.OLD_GPUS):
            if row["deviceId"] is not None:
                self.facts[row["deviceId"]] = _facts(row, 1)
        # Windows also lists adapters that are not CUDA devices: they have no SMs, and yield to one that has.
        for row in sorted(database.records(schema.GPUS), key=lambda row: (bool(row["smCount"]), -(row["id"] or 0))):
            if _is_id(row["id"]):
                self.facts[row["id"]] = self.facts.get(row["id"], {}) | _facts(row, 0)
                if row["smCount"] != 0 and _is_id(row["cuDevice"]):
                    self._by_ordinal[row["cuDevice"]] = row["id"]
        self._by_process = {
            (row["pid"], row["cudaId"]): row["gpuId"]
            for row in database.records(schema.ORDINALS)
            if _is_id(row["gpuId"])
        }
        self._ordinals_of_contexts = {
            (row["processId"], row["contextId"]): row["deviceId"]
            for source in (schema.NULL_STREAMS, schema.CONTEXTS)
            for row in database.records(source)
            if _is_id(row["deviceId"])
        }

    def physical(self, pids: Array, ordinals: Array) -> Array:
        codes, pairs = ids.pairs(pids, ordinals)
        return np.array([self._physical(*pair) for pair in pairs], np.int32)[codes]

    def of_contexts(self, pids: Array, contexts: Array) -> Array:
        """A wait's own deviceId can be 0 whatever the device, so waits go by their context."""
        codes, pairs = ids.pairs(pids, contexts)
        found = [self._physical(pair[0], self._ordinals_of_contexts.get(pair, NONE)) for pair in pairs]
        return np.array(found, np.int32)[codes]

    def _physical(self, pid: int, ordinal: int) -> int:
        return self._by_process.get((pid, ordinal), self._by_ordinal.get(ordinal, ordinal))

    def may_be_confused(self, pids: set[int]) -> bool:
        """Whether processes that seem to share a GPU might each have had their own."""
        mapped = {pid for pid, _ in self._by_process}
        several = not self.facts or sum(facts.get("sm_count", 0) > 0 for facts in self.facts.values()) > 1
        return several and len(pids) > 1 and not mapped.issuperset(pids)


def _is_id(value: int | None) -> bool:
    return value is not None and 0 <= value < 1 << 31


def _facts(row: dict[str, Any], age: int) -> dict[str, Any]:
    facts = {"name": row["name"]} | {name: row[columns[age]] for name, columns in schema.GPU_FACTS.items()}
    return {name: value for name, value in facts.items() if value is not None}


def streams(database: Database) -> dict[tuple[int, int], tuple[str, int]]:
    """The kind and the priority of each (pid, stream)."""
    found = {
        # Stored unsigned, though the higher priorities are negative.
        (row["processId"], row["streamId"]): (
            _STREAM_KINDS.get(row["flag"], "unknown"),
            int(np.int64(row["priority"] or 0).astype(np.int32)),
        )
        for row in database.records(schema.STREAMS)
    }
    legacy = {(row["processId"], row["nullStreamId"]) for row in database.records(schema.CONTEXTS)}
    legacy |= {(row["processId"], row["streamId"]) for row in database.records(schema.NULL_STREAMS)}
    return found | {stream: ("legacy", found.get(stream, ("", 0))[1]) for stream in legacy}
