"""The kernels in which ranks communicate."""

import re

import numpy as np

from trace_tables.arrays import Array
from trace_tables.columns import Labels, Table, select

# NCCL's and RCCL's kernels, then those of PyTorch's symmetric memory and of vLLM.
_KERNEL = re.compile(
    r"[nr]ccl\w*?Kernel_?(?P<nccl>[A-Za-z]*)|(?:multimem|one_shot|two_shot)_(?P<torch>all_reduce|all_gather|reduce_scatter)"
    r"|cross_device_reduce"
)
# The first that the name holds, less its underscores, is the operation.
_OPERATIONS = {
    "allreduce|crossdevicereduce": "all_reduce",
    "allgather": "all_gather",
    "reducescatter": "reduce_scatter",
    "alltoall": "all_to_all",
    "sendrecv": "send_recv",
    "generic|^$": "unknown",
}


def find(kernels: Table) -> Table:
    """A row for each such kernel, matched with no other rank's yet."""
    operations = kernels["name"].renamed(_in_kernel_name)
    stated = kernels.pop("collective_name", None)
    if stated is not None:
        codes = np.where(stated.among(""), operations.codes, stated.codes.astype(np.int32) + len(operations.names))
        operations = Labels(codes, [*operations.names, *map(_operation, stated.names)])
    rows: Array = np.flatnonzero(~operations.among(""))
    table = select({name: kernels[name] for name in ("start", "end", "group", "sequence") if name in kernels}, rows)
    return table | {"collective": np.arange(len(rows)), "kernel": rows, "name": operations[rows]}


def _in_kernel_name(name: str) -> str:
    match = _KERNEL.match(name)
    return _operation(match[match.lastgroup or 0]) if match else ""


def _operation(name: str) -> str:
    letters = name.replace("_", "").lower()
    return next((word for pattern, word in _OPERATIONS.items() if re.search(pattern, letters)), letters)
