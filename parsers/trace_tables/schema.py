"""The tidy tables, their columns in order, and the columns' types. The manual gives their meaning.

A new column goes last, after the `|`. Saved tables may lack what follows the `|`, which then loads as unknown.
"""

from collections.abc import Iterable

import numpy as np

from trace_tables.arrays import NONE, Array
from trace_tables.columns import Labels, Table

GPU_FACTS = (
    "sm_count compute_major compute_minor memory_bytes memory_bytes_per_s l2_bytes clock_hz copy_engines warp_size "
    "max_warps_per_sm max_blocks_per_sm max_threads_per_block registers_per_sm shared_bytes_per_sm"
)
GPU_WORK = ("kernels", "memcpys", "memsets", "graphs")
GRID, BLOCK = ["grid_x", "grid_y", "grid_z"], ["block_x", "block_y", "block_z"]
LAUNCH_SHAPE = GRID + BLOCK
MEMORY_KINDS = ("pageable", "pinned", "device", "array", "managed")

_TIMES = "start_ns end_ns duration_ns"
_PLACE = "range location range_id range_inferred"
_ON_GPU = f"{_TIMES} pid tid device stream"
_LAUNCH = "grid_x grid_y grid_z block_x block_y block_z registers shared_bytes"
_TABLES = {
    "kernels": f"{_ON_GPU} name {_PLACE} call {_LAUNCH} full_name | rank",
    "memcpys": f"{_ON_GPU} {_PLACE} call bytes direction src_kind dst_kind unified | rank",
    "memsets": f"{_ON_GPU} {_PLACE} call bytes | rank",
    "graphs": f"{_ON_GPU} {_PLACE} call graph | rank",
    "calls": f"{_TIMES} pid tid name kind {_PLACE} device stream event record result blocking captured nested "
    "| frame operator rank",
    "syncs": f"{_TIMES} pid tid name {_PLACE} call waits_for device stream event | rank",
    "ranges": f"{_TIMES} pid tid domain name range depth parent closed | rank",
    "marks": "time_ns pid tid domain name | rank",
    "gaps": f"{_TIMES} device cause pid tid call range location range_id | rank",
    "devices": f"device name start_ns end_ns busy_ns idle_ns {GPU_FACTS} | rank",
    "streams": "pid device stream kind priority | rank",
    "overhead": f"{_TIMES} pid tid name kind | rank",
    "health": "check severity pid count message",
    "meta": "name value",
    "frames": "| parent file line function own exact",
    "stacks": "| time_ns pid tid frame rank",
    "operators": f"| {_TIMES} pid tid name parent shapes dtypes frame forward rank",
    "collectives": "| collective rank kernel name group start_ns end_ns transfer_ns waiting_ns sequence",
}
COLUMNS = {table: tuple(columns.replace("|", "").split()) for table, columns in _TABLES.items()}
ALWAYS_STORED = {table: columns.partition("|")[0].split() for table, columns in _TABLES.items()}

# The table whose rows a column counts. `parent` counts those of its own.
REFERENCES = {
    "call": "calls",
    "record": "calls",
    "range_id": "ranges",
    "frame": "frames",
    "operator": "operators",
    "forward": "operators",
    "kernel": "kernels",
}

_TEXT = (
    "name full_name range location direction src_kind dst_kind kind waits_for domain cause check severity message "
    "value file function shapes dtypes group"
)
_TYPES: dict[str, type] = {
    **dict.fromkeys(_TEXT.split(), str),
    **dict.fromkeys(("range_inferred", "unified", "blocking", "captured", "nested", "closed", "own", "exact"), bool),
    **dict.fromkeys(f"start end thread bytes count sequence {_LAUNCH} {GPU_FACTS}".split(), np.int64),
}


def type_of(column: str) -> type:
    return _TYPES.get(column, np.int64 if column.endswith("_ns") else np.int32)


def unknown(column: str, rows: int) -> Array | Labels:
    """A column that says nothing: -1, False or no text."""
    kind = type_of(column)
    return Labels(np.zeros(rows, np.int8), [""]) if kind is str else np.full(rows, kind is not bool and NONE, kind)


def empty(columns: Iterable[str]) -> Table:
    return {column: unknown(column, 0) for column in columns}
